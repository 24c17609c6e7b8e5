"""Opening a database, and its transactions."""

import contextlib
import json
import os
import re
import sqlite3
import struct
import time
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from orch_db import errors, schema
from orch_db.errors import DatabaseError

LOCK_WAIT_S = 20.0


class Database:
    """A database at the current schema. Threads and processes may use it at once."""

    def __init__(self, engine: sa.Engine, name: str) -> None:
        self._engine = engine
        self.name = name  # for messages: it holds no password

    @classmethod
    def open(cls, location: str | Path, *, create: bool = True) -> "Database":
        """Open a path or an SQLAlchemy URL. Without `create`, one that does not exist yet reads as empty."""
        name, where = _locate(location)
        if isinstance(where, Path):
            if not _prepare_file(where, create):
                return cls._empty(name)
            database = cls(_file_engine(where), name)
        else:
            database = cls(_server_engine(where, name), name)
        try:
            with database.read() as connection:
                revision = database._revision(connection)
            if revision is None and not create:
                database.close()
                return cls._empty(name)
            if revision != schema.REVISION:
                database._migrate()
        except BaseException:
            database.close()
            raise
        return database

    def read(self) -> contextlib.AbstractContextManager[sa.Connection]:
        """A transaction that waits for no writer."""
        return self._transaction("BEGIN")

    def write(self) -> contextlib.AbstractContextManager[sa.Connection]:
        """A transaction that writes. It locks first, as SQLite will not wait to upgrade a read's lock."""
        return self._transaction("BEGIN IMMEDIATE")

    def close(self) -> None:
        self._engine.dispose()

    @classmethod
    def _empty(cls, name: str) -> "Database":
        engine = sa.create_engine("sqlite://", creator=lambda: _connect(":memory:"), poolclass=sa.StaticPool)
        schema.metadata.create_all(engine)
        return cls(engine, name)

    @contextlib.contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                if connection.dialect.name == "sqlite":
                    connection.exec_driver_sql(sqlite_begin)
                yield connection
        except sa.exc.DBAPIError as error:
            raise DatabaseError(self.name, errors.explain(error.orig)) from error
        except (json.JSONDecodeError, struct.error) as error:  # SQLite does not check what is inside a value
            raise DatabaseError(self.name, errors.DAMAGED) from error

    def _revision(self, connection: sa.Connection) -> str | None:
        """The schema's revision, or None for a blank database. Any that we must not touch is refused."""
        tables = sa.inspect(connection).get_table_names()
        if not tables:
            return None
        if schema.VERSION_TABLE not in tables:
            raise DatabaseError(self.name, errors.FOREIGN)
        revision = connection.scalar(sa.text(f"SELECT version_num FROM {schema.VERSION_TABLE}"))
        if revision is None:
            raise DatabaseError(self.name, errors.DAMAGED)
        if not re.fullmatch("[0-9]{4}", revision) or revision > schema.REVISION:
            raise DatabaseError(self.name, "is from a newer release, and was left as it is; upgrade orch")
        return str(revision)

    def _migrate(self) -> None:
        from orch_db.migrations import upgrade  # Alembic is slow to import

        if self._engine.dialect.name == "sqlite":
            self._enable_wal()
        with self.write() as connection:
            if self._revision(connection) != schema.REVISION:  # another process may have been first
                upgrade(connection)

    def _enable_wal(self) -> None:
        """SQLite does not wait for the lock that this needs, so the waiting is done here."""
        deadline = time.monotonic() + LOCK_WAIT_S
        while True:
            try:
                with self._engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL").all()
                return
            except sa.exc.DBAPIError as error:
                if errors.sqlite_code(error.orig) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise DatabaseError(self.name, errors.explain(error.orig)) from error
                time.sleep(0.02)


def _locate(location: str | Path) -> tuple[str, Path | sa.URL]:
    """A name to show, and the SQLite file or the server's URL."""
    if isinstance(location, str) and "://" in location:
        try:
            url = sa.make_url(location)
        except (sa.exc.ArgumentError, ValueError):
            raise DatabaseError("URL", "is malformed; give a path, or a URL like sqlite:///orch.db") from None
        if url.get_backend_name() != "sqlite":
            return url.set(query={}).render_as_string(hide_password=True), url
        if url.database in (None, "", ":memory:") or url.host or url.query:
            raise DatabaseError("URL", "must name a file and nothing more, like sqlite:///orch.db")
        location = str(url.database)
    path = Path(os.path.expanduser(location)).absolute()  # noqa: PTH111 - Path's raises on an unknown user
    return str(path), path


def _prepare_file(path: Path, create: bool) -> bool:
    """Whether there is a file to open, or a folder to create it in."""
    try:
        if path.exists():
            if not path.is_file():
                raise DatabaseError(str(path), f"is not a file; name one, such as {path / 'orch.db'}")
            if path.stat().st_size == 1 and path.read_bytes() != b"S":  # SQLite takes one byte for none
                raise DatabaseError(str(path), errors.FOREIGN)
            if create and not _writable(path):
                raise DatabaseError(str(path), errors.READ_ONLY)
            return True
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        return create
    except OSError as error:
        problem = f"cannot be opened ({error.strerror}); name another with --db or ORCH_DB"
        raise DatabaseError(str(path), problem) from error


def _writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)


def _file_engine(path: Path) -> sa.Engine:
    uri = path.as_uri()
    if path.exists() and not _writable(path) and not Path(f"{path.resolve()}-wal").exists():
        # A reader of a WAL database makes two files beside it. Here it either cannot, or would leave ones
        # that lock the owner out.
        uri += "?immutable=1"
    return sa.create_engine(
        "sqlite://", creator=lambda: _connect(uri), poolclass=sa.QueuePool, max_overflow=-1
    )


def _connect(uri: str) -> sqlite3.Connection:
    # isolation_level=None: the driver's own BEGIN would leave reads and migrations outside the transaction.
    connection = sqlite3.connect(
        uri, uri=True, timeout=LOCK_WAIT_S, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


def _server_engine(url: sa.URL, name: str) -> sa.Engine:
    if url.get_backend_name() != "postgresql":
        raise DatabaseError(name, "is of a kind that orch cannot use; give the path of an SQLite file")
    try:
        return sa.create_engine(url, pool_pre_ping=True)
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise DatabaseError(name, f"needs a driver ({error}); install it, or give a file's path") from error
