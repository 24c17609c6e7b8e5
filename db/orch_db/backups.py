"""Copying a database, of either kind and any revision, to an SQLite file."""

import contextlib
import itertools
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from orch_db import schema

_BATCH = 500


def unused_path(folder: Path, stem: str) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    return next(path for each in suffixes if not (path := folder / f"{stem}.{stamp}{each}.bak").exists())


@contextlib.contextmanager
def whole_or_absent(path: Path) -> Iterator[Path]:
    """A scratch file, for its owner alone, that takes this name once it is complete and on the disk."""
    with tempfile.TemporaryDirectory(prefix=".orch-backup-", dir=path.parent) as folder:
        scratch = Path(folder, "copy.db")
        scratch.touch(0o600)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)


def copy_file(source: sqlite3.Connection, path: Path) -> None:
    with contextlib.closing(sqlite3.connect(path)) as copy:
        source.backup(copy)


def copy_server(source: sa.Connection, revision: str, path: Path) -> None:
    from orch_db.migrations import upgrade

    stored = sa.MetaData()
    stored.reflect(source)
    engine = sa.create_engine("sqlite://", creator=lambda: sqlite3.connect(path), poolclass=sa.NullPool)
    with engine.begin() as copy:
        copy.exec_driver_sql("PRAGMA journal_mode = WAL")
        upgrade(copy, revision)
        ours = set(sa.inspect(copy).get_table_names()) - {schema.VERSION_TABLE}
        for table in (table for table in stored.sorted_tables if table.name in ours):
            target = sa.table(table.name, *(sa.column(each.name, _generic(each.type)) for each in table.c))
            found = source.execute(table.select(), execution_options={"yield_per": _BATCH})
            for rows in found.mappings().partitions(_BATCH):
                copy.execute(target.insert(), [dict(row) for row in rows])


def _generic(kind: sa.types.TypeEngine[Any]) -> sa.types.TypeEngine[Any]:
    if isinstance(kind, sa.JSON):
        return sa.JSON(none_as_null=True)
    return sa.Uuid() if isinstance(kind, sa.Uuid) else kind.as_generic()
