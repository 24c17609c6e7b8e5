"""The statements about runs, on rows as plain mappings. No read's cost grows with the number of runs."""

import hashlib
import importlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from orch_db.plain import plain
from orch_db.schema import artifacts, jobs, rounds, runs, tags, workers, workloads

Row = Mapping[Any, Any]

UNENDED = ("queued", "running")
_NEWEST_FIRST = (runs.c.created_at.desc(), runs.c.id.desc())
_CHUNK = 500  # values in one IN (...)


@dataclass(frozen=True)
class Filter:
    """Which runs to list. Every field that is given must match."""

    model: str | None = None
    device: str | None = None
    runtime: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    status: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # exclusive
    job: int | None = None
    batch: int | None = None


@dataclass(frozen=True)
class RunRows:
    """A run's row, with those that it refers to."""

    run: Row
    job: Row
    workload: Row
    artifact: Row | None
    worker: Row | None
    tags: Mapping[str, str]


def insert(connection: sa.Connection, table: sa.Table, row: Row) -> int:
    return int(connection.execute(table.insert().returning(table.c.id), row).scalar_one())


def insert_all(connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    if rows:
        connection.execute(table.insert(), rows)


def intern(connection: sa.Connection, table: sa.Table, row: Row, known: Collection[str] = ()) -> str:
    """Store a row that is named by its content, unless it is there or `known` to be. Returns its digest."""
    digest = hashlib.sha256(json.dumps(plain(row), sort_keys=True).encode()).hexdigest()[:32]
    if digest in known:
        return digest
    dialect = importlib.import_module(f"sqlalchemy.dialects.{connection.dialect.name}")
    connection.execute(dialect.insert(table).on_conflict_do_nothing(), {**row, "digest": digest})
    return digest


def update_unended(connection: sa.Connection, values: Row, *, run: int) -> bool:
    """Change a run unless it has ended. Says whether it did."""
    statement = runs.update().where(runs.c.id == run, runs.c.status.in_(UNENDED))
    return connection.execute(statement.values(values)).rowcount > 0


def by_id(connection: sa.Connection, table: sa.Table, id: int) -> Row | None:
    if not is_id(id):
        return None
    return connection.execute(table.select().where(table.c.id == id)).mappings().first()


def rounds_of(connection: sa.Connection, run: int) -> Sequence[Row]:
    statement = rounds.select().where(rounds.c.run_id == run).order_by(rounds.c.number)
    return connection.execute(statement).mappings().all()


def list_runs(connection: sa.Connection, wanted: Filter, limit: int | None) -> Sequence[Row]:
    """The runs that match, newest first."""
    if wanted.job is not None and not is_id(wanted.job):
        return []
    statement, time, id = runs.select(), runs.c.created_at, runs.c.id
    for position, (key, value) in enumerate(wanted.tags.items()):
        tag = tags.alias()
        statement = statement.join(tag, (tag.c.run_id == runs.c.id) & (tag.c.key == key))
        statement = statement.where(tag.c.value == value)
        if position == 0 and wanted.job is None:  # walk the tag's index, be the tag rare or on every run
            time, id = tag.c.created_at, tag.c.run_id
    equal = {
        "job_id": wanted.job,
        "status": wanted.status,
        "model": wanted.model,
        "device": wanted.device,
        "runtime": wanted.runtime,
    }
    given: dict[str, Any] = {name: value for name, value in equal.items() if value is not None}
    indexed = _most_selective(given) if time is runs.c.created_at else ()
    for name, value in given.items():
        # SQLite has no statistics to choose an index by; an expression keeps it from the others.
        statement = statement.where((runs.c[name] if name in indexed else runs.c[name] + "") == value)
    if wanted.batch is not None:
        statement = statement.where(has_batch(wanted.batch))
    if wanted.since:
        statement = statement.where(time >= wanted.since)
    if wanted.until:
        statement = statement.where(time < wanted.until)
    if limit is not None and is_id(limit):
        statement = statement.limit(limit)
    return connection.execute(statement.order_by(time.desc(), id.desc())).mappings().all()


def has_batch(batch: int) -> sa.ColumnElement[bool]:
    sized = workloads.c.batch.in_(filter(is_id, [batch]))
    return sa.exists().where(workloads.c.digest == runs.c.workload, sized)


def latest_per_cell(connection: sa.Connection, model: str, status: str) -> Iterator[Row]:
    """The newest run with this status in each of a model's cells: one seek of an index for each."""
    statement = runs.select().where(runs.c.model == model, runs.c.status == status)
    statement = statement.order_by(runs.c.cell_key.desc(), *_NEWEST_FIRST).limit(1)
    row = connection.execute(statement).mappings().first()
    while row:
        yield row
        row = connection.execute(statement.where(runs.c.cell_key < row["cell_key"])).mappings().first()


def repeats(connection: sa.Connection, repeat_key: str, limit: int) -> Sequence[Row]:
    statement = sa.select(runs.c.created_at, runs.c.median_ms, runs.c.warnings)
    statement = statement.where(runs.c.repeat_key == repeat_key)
    return connection.execute(statement.order_by(*_NEWEST_FIRST).limit(limit)).mappings().all()


def distinct(connection: sa.Connection, name: str) -> Iterator[str]:
    """The values of an indexed column of runs. DISTINCT would read the whole index."""
    column = runs.c[name]
    value = connection.scalar(sa.select(sa.func.min(column)))
    while value is not None:
        yield value
        value = connection.scalar(sa.select(sa.func.min(column)).where(column > value))


def models_from(connection: sa.Connection, source: str) -> Sequence[str]:
    statement = sa.select(workloads.c.model).where(workloads.c.source == source).distinct()
    return connection.scalars(statement.order_by(workloads.c.model)).all()


def with_related(connection: sa.Connection, rows: Sequence[Row]) -> list[RunRows]:
    def fetch(column: sa.Column[Any], reference: str, *only: sa.Column[Any]) -> dict[Any, Row]:
        found = among(connection, column, {row[reference] for row in rows}, *only)
        return {row[column.name]: row for row in found}

    job = fetch(jobs.c.id, "job_id", jobs.c.username, jobs.c.command)  # its request grows with its runs
    workload = fetch(workloads.c.digest, "workload")
    artifact, worker = fetch(artifacts.c.digest, "artifact"), fetch(workers.c.digest, "worker")
    tagged: dict[int, dict[str, str]] = {row["id"]: {} for row in rows}
    for tag in among(connection, tags.c.run_id, tagged):
        tagged[tag["run_id"]][tag["key"]] = tag["value"]
    return [
        RunRows(
            row,
            job[row["job_id"]],
            workload[row["workload"]],
            artifact.get(row["artifact"]),
            worker.get(row["worker"]),
            dict(sorted(tagged[row["id"]].items())),
        )
        for row in rows
    ]


def among(
    connection: sa.Connection, column: sa.Column[Any], wanted: Collection[Any], *only: sa.Column[Any]
) -> Iterator[Row]:
    """The rows whose `column` has a wanted value: whole, or that column and `only` these others."""
    values = [value for value in wanted if value is not None]
    statement = sa.select(column, *only) if only else column.table.select()
    for start in range(0, len(values), _CHUNK):
        yield from connection.execute(statement.where(column.in_(values[start : start + _CHUNK]))).mappings()


def _most_selective(given: Mapping[str, Any]) -> tuple[str, ...]:
    """The columns whose index should leave the fewest rows to look at."""
    if "job_id" in given:
        return ("job_id",)
    if given.get("status", "ok") != "ok":
        return ("status",)
    if "model" in given or "device" in given:
        return ("model", "device")
    return ("runtime",) if "runtime" in given else ("status",)


def is_id(number: int) -> bool:
    return 0 <= number < 2**31  # a driver raises on a number that its column cannot hold
