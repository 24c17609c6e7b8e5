"""From what `--db` was given to a file or a server."""

import os
import re
from pathlib import Path

import sqlalchemy as sa

from orch_db.errors import DatabaseError

_EXAMPLE = "postgresql://USER@HOST/DATABASE"
_NOT_A_PATH = re.compile(r"(?i)^postgres[\w+]*:|(^|\s)(password|host|dbname)\s*=")


def locate(location: str | Path) -> tuple[str, Path | sa.URL]:
    """A name to show, which holds no password, and the SQLite file or the server's URL."""
    text = str(location)
    if "://" in text:
        url = _parse(text.strip())
        if url.get_backend_name() != "sqlite":
            return _server(url, text)
        if url.database in (None, "", ":memory:") or url.host or url.query:
            raise DatabaseError("URL", "must name a file and nothing more, like sqlite:///orch.db")
        text = str(url.database)
    elif _NOT_A_PATH.search(text):  # or a file would be made, with the password in its name
        raise DatabaseError("URL", f"is malformed; write it as {_EXAMPLE}")
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path's raises on an unknown user
    return str(path), path


def _parse(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise DatabaseError("URL", f"is malformed; give a path, or a URL like {_EXAMPLE}") from None
    return url.set(drivername=url.drivername.lower())


def _server(url: sa.URL, text: str) -> tuple[str, sa.URL]:
    if text.count("@") > 1 or re.search(r"\?.*@", text):  # part of the password would be taken for the host
        raise DatabaseError("URL", "is ambiguous; in its user and password, write @ as %40 and ? as %3F")
    name = url.set(query={}).render_as_string(hide_password=True)
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise DatabaseError(name, f"is of a kind that orch cannot use; give a file's path, or {_EXAMPLE}")
    return name, url.set(drivername="postgresql+psycopg")
