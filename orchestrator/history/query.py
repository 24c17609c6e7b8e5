"""The read API. Each call opens the database, and only then is SQLAlchemy imported."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from orchestrator.errors import InputError, suggestion
from orchestrator.history import refs
from orchestrator.history.dates import When, moment
from orchestrator.values import Run, Status

if TYPE_CHECKING:
    from orchestrator.store import Filter, Store


def history(
    *,
    model: str | None = None,
    device: str | None = None,
    runtime: str | None = None,
    tags: Mapping[str, str] | None = None,
    status: str | None = None,
    since: When | None = None,
    until: When | None = None,
    job: int | None = None,
    batch: int | None = None,
    limit: int | None = None,
    db: str | Path | None = None,
) -> list[Run]:
    """The runs that match every filter, newest first, without their raw samples.

    `model` is a name, or the path that it was submitted as. A whole day as `until` is included.
    """
    if limit is not None and limit < 0:
        raise InputError(f"the limit cannot be {limit}; give a number of runs")
    with _open(db) as store:
        wanted = as_filter(
            store,
            model=model,
            device=device,
            runtime=runtime,
            tags=tags,
            status=status,
            since=since,
            until=until,
            job=job,
            batch=batch,
        )
        return store.runs(wanted, limit)


def get_run(ref: int | str, *, db: str | Path | None = None) -> Run:
    """One run with its raw samples. `ref` is a run id, `latest`, or a job, tag or file of one run."""
    with _open(db) as store:
        return refs.one_run(store, ref)


def _open(db: str | Path | None) -> "Store":
    from orchestrator.store import Store

    return Store.open(db, create=False)


def as_filter(
    store: "Store",
    *,
    model: str | None = None,
    device: str | None = None,
    runtime: str | None = None,
    tags: Mapping[str, str] | None = None,
    status: str | None = None,
    since: When | None = None,
    until: When | None = None,
    job: int | None = None,
    batch: int | None = None,
) -> "Filter":
    from orchestrator.store import Filter

    if status is not None and (status := status.lower()) not in (known := get_args(Status)):
        raise InputError(f'no status "{status}"{suggestion(status, known)}; use one of {", ".join(known)}')
    start = None if since is None else moment(since)
    end = None if until is None else moment(until, end=True)
    if start and end and start > end:
        raise InputError(f'"since" ({since}) is later than "until" ({until}); swap them')
    return Filter(
        model=model and refs.model_name(store, model),
        device=device and refs.spelled_as(device, store.names("device")),
        runtime=runtime and runtime.lower(),
        tags=tags or {},
        status=status,
        since=start,
        until=end,
        job=job,
        batch=batch,
    )
