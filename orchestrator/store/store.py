"""The history of jobs and runs."""

import contextlib
import os
import socket
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import Connection

from orch_db import queries, schema
from orch_db.database import Database
from orch_db.errors import DatabaseError
from orch_db.queries import UNENDED, Filter, Row
from orchestrator.errors import InputError
from orchestrator.home import home
from orchestrator.store import controller, rows
from orchestrator.values import Cell, Job, JobStatus, Outcome, Run, Status

_INTERRUPTED = {
    "status": "cancelled",
    "error": "its job was interrupted before this run ended; submit it again",
    "error_code": "interrupted",
}
_CANCELLED = {"status": "cancelled", "error": "its job ended before this run did", "error_code": "cancelled"}


class Store:
    """Threads may share one. Each write is one transaction; a fault of the database is an InputError.

    A job whose controller has died is only shown as interrupted: its rows stay as they were, so a read never
    writes, and a controller that was wrongly taken for dead loses nothing.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.name = database.name

    @classmethod
    def open(cls, db: str | Path | None = None, *, create: bool = True) -> "Store":
        """Open a path or URL: by default ORCH_DB, then the home's. Readers pass `create=False`."""
        with _as_input_error():
            return cls(Database.open(db or os.environ.get("ORCH_DB") or home() / "orch.db", create=create))

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def create_job(
        self,
        cells: Sequence[Cell],
        *,
        tags: Mapping[str, str],
        user: str,
        command: str,
        request: Mapping[str, Any],
    ) -> Job:
        """Store a job of this process, with each cell as a queued run."""
        job = {
            "uuid": uuid.uuid4(),
            "status": "running",
            "username": user,
            "host": socket.gethostname(),
            "controller": controller.this_process(),
            "command": command,
            "request": request,
        }
        with self._write() as connection:
            now = datetime.now(UTC)  # under the lock, so that times rise with ids
            job_id = queries.insert(connection, schema.jobs, {**job, "created_at": now})
            queued = {**rows.outcome_row(Outcome("queued")), "job_id": job_id, "created_at": now}
            for cell in cells:
                workload = queries.intern(connection, schema.workloads, rows.workload_row(cell.workload))
                run = {**queued, **rows.cell_row(cell), "uuid": uuid.uuid4(), "workload": workload}
                of_run = {"run_id": queries.insert(connection, schema.runs, run), "created_at": now}
                pairs = [{**of_run, "key": key, "value": value} for key, value in tags.items()]
                queries.insert_all(connection, schema.tags, pairs)
            return rows.job_from(self._row(connection, "job", job_id))

    def mark_running(self, run_ids: Iterable[int]) -> None:
        """Runs that have ended stay as they are."""
        started = {"status": "running", "started_at": datetime.now(UTC)}
        with self._write() as connection:
            for run_id in run_ids:
                queries.update_unended(connection, started, run=run_id)

    def finish_run(self, run_id: int, outcome: Outcome) -> Run:
        """Store a run's outcome, unless it has one. Returns the run as stored, with its rounds."""
        if outcome.status in UNENDED:
            raise ValueError(f"a run cannot end as {outcome.status}")
        with self._write() as connection:
            run = self._run(connection, run_id)
            if run.ended_at:
                return run
            row = rows.outcome_row(outcome)
            row |= {"ended_at": datetime.now(UTC), "repeat_key": rows.repeat_key(run.cell, outcome)}
            if artifact := outcome.artifact:
                row["artifact"] = queries.intern(connection, schema.artifacts, rows.artifact_row(artifact))
            if worker := outcome.worker:
                row["worker"] = queries.intern(connection, schema.workers, rows.worker_row(worker))
            if queries.update_unended(connection, row, run=run_id):
                rounds = [
                    {**rows.round_row(round_), "run_id": run_id, "number": number}
                    for number, round_ in enumerate(outcome.rounds, 1)
                ]
                queries.insert_all(connection, schema.rounds, rounds)
            return self._run(connection, run_id)

    def finish_job(self, job_id: int, status: JobStatus) -> None:
        """End a job, unless it has ended, and cancel its runs that have not."""
        if status == "running":
            raise ValueError("a job cannot end as running")
        ended = {"ended_at": datetime.now(UTC)}
        unended_runs = _INTERRUPTED if status == "interrupted" else _CANCELLED
        with self._write() as connection:
            self._row(connection, "job", job_id)
            queries.end_job(connection, job_id, {"status": status, **ended}, {**unended_runs, **ended})

    def job(self, job_id: int) -> Job:
        abandoned = self._abandoned_jobs()
        with self._read() as connection:
            job = rows.job_from(self._row(connection, "job", job_id))
        return replace(job, status="interrupted") if job.id in abandoned and not job.ended_at else job

    def run(self, run_id: int) -> Run:
        """One run, with its rounds."""
        abandoned = self._abandoned_jobs()
        with self._read() as connection:
            return self._run(connection, run_id, abandoned)

    def runs_of(self, job_id: int) -> list[Run]:
        """A job's runs in the order of its cells, without their rounds."""
        return self.runs(Filter(job=job_id))[::-1]

    def runs(self, wanted: Filter, limit: int | None = None) -> list[Run]:
        """The runs that match, newest first, without their rounds."""
        abandoned = self._abandoned_jobs()
        with self._read() as connection:
            if not abandoned or wanted.status not in ("cancelled", *UNENDED):
                return _runs(connection, queries.list_runs(connection, wanted, limit), abandoned)
            # Abandoned runs are stored under one status and shown under another.
            found = [] if wanted.status in UNENDED else list(queries.list_runs(connection, wanted, limit))
            for status in UNENDED:
                stored = queries.list_runs(connection, replace(wanted, status=status), None)
                found += [row for row in stored if _as_shown(row, abandoned)["status"] == wanted.status]
            found.sort(key=lambda row: (row["created_at"], row["id"]), reverse=True)
            return _runs(connection, found[:limit], abandoned)

    def latest_per_cell(self, model: str, status: Status) -> list[Run]:
        """A model's newest run with this status, for each workload, device, runtime and schedule."""
        with self._read() as connection:
            return _runs(connection, list(queries.latest_per_cell(connection, model, status)))

    def repeats(self, run: Run, limit: int) -> dict[int, float]:
        """The median in each job, among the latest `limit` runs of the same code on the same worker."""
        key = rows.repeat_key(run.cell, run.outcome)
        with self._read() as connection:
            found = queries.repeats(connection, key, limit) if key else []
        return {row["job_id"]: row["median_ms"] for row in found}

    def names(self, of: Literal["model", "device", "runtime"]) -> list[str]:
        with self._read() as connection:
            return list(queries.distinct(connection, of))

    def models_from(self, source: str) -> list[str]:
        """The names under which a file or a built-in has run."""
        with self._read() as connection:
            return list(queries.models_from(connection, source))

    def _abandoned_jobs(self) -> set[int]:
        """Call this before the read that it corrects: a job may end well between the two."""
        with self._read() as connection:
            running = queries.running_jobs(connection, socket.gethostname())
        return {job["id"] for job in running if controller.is_gone(job["controller"])}

    def _row(self, connection: Connection, kind: Literal["job", "run"], id: int) -> Row:
        row = queries.by_id(connection, schema.jobs if kind == "job" else schema.runs, id)
        if row is None:
            raise InputError(f"no {kind} {id} in {self.name}; see what is there with: orch history")
        return row

    def _run(self, connection: Connection, run_id: int, abandoned: Collection[int] = ()) -> Run:
        row = _as_shown(self._row(connection, "run", run_id), abandoned)
        return rows.run_from(
            queries.with_related(connection, [row])[0], queries.rounds_of(connection, run_id)
        )

    @contextlib.contextmanager
    def _read(self) -> Iterator[Connection]:
        with _as_input_error(), self._database.read() as connection:
            yield connection

    @contextlib.contextmanager
    def _write(self) -> Iterator[Connection]:
        with _as_input_error(), self._database.write() as connection:
            yield connection


def _runs(connection: Connection, found: Sequence[Row], abandoned: Collection[int] = ()) -> list[Run]:
    shown = [_as_shown(row, abandoned) for row in found]
    return [rows.run_from(related) for related in queries.with_related(connection, shown)]


def _as_shown(run: Row, abandoned: Collection[int]) -> Row:
    return {**run, **_INTERRUPTED} if run["job_id"] in abandoned and run["status"] in UNENDED else run


@contextlib.contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise InputError(str(error)) from error
