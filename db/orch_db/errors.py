"""What can be wrong with a database, each as one line with its fix."""

import sqlite3

_ELSEWHERE = "name another with --db or ORCH_DB"
FOREIGN = f"is not an orch database, and was left as it is; {_ELSEWHERE}"
READ_ONLY = f"is read-only; make it and its folder writable, or {_ELSEWHERE}"
DAMAGED = f"is damaged, and was left as it is; restore a backup, or {_ELSEWHERE}"
ONLY_SELECT = "it would do more than read"
_LOCKED = "is locked by another program; close that program's transaction and try again"
_FULL = "cannot grow because the disk is full; free some space (stored runs are unharmed)"

_BY_SQLITE_CODE = {
    sqlite3.SQLITE_NOTADB: FOREIGN,
    sqlite3.SQLITE_CORRUPT: DAMAGED,
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: "cannot be read or written (disk I/O error); check the disk's free space and quota",
    sqlite3.SQLITE_CANTOPEN: f"cannot be opened; check its permissions and its disk's space, or {_ELSEWHERE}",
}
_BY_SQLSTATE = {
    "55P03": _LOCKED,
    "53100": _FULL,
    "25006": f"is read-only; connect to the primary server, or {_ELSEWHERE}",
}


class QueryError(Exception):
    """Why a user's own statement failed."""


class DatabaseError(Exception):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"the database {name} {problem}")


def sqlite_code(error: BaseException | None) -> int:
    """SQLite's primary result code, or 0 for another driver's error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def explain(error: BaseException | None) -> str:
    """The problem behind a driver's error."""
    cause = str(error).strip().partition("\n")[0]
    if hasattr(error, "sqlstate"):  # PostgreSQL's
        if error.sqlstate is None:  # type: ignore[union-attr]
            cause = " ".join(cause.rpartition("failed:")[2].replace("FATAL:", "").split())
            return f"cannot be reached ({cause}); check its URL, its password and that its server is up"
        if error.sqlstate == "42501":  # type: ignore[union-attr]
            return f"does not allow this ({cause}); ask its owner to grant it"
    known = _BY_SQLITE_CODE.get(sqlite_code(error)) or _BY_SQLSTATE.get(getattr(error, "sqlstate", ""))
    return known or f"cannot be used ({cause}); repair it, or {_ELSEWHERE}"
