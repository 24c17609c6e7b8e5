"""The read API. Each call opens the database, and only then is SQLAlchemy imported."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from orchestrator.errors import InputError, NoAnswerError, suggestion
from orchestrator.history.dates import When, moment
from orchestrator.history.latest import Standings, standings
from orchestrator.history.pairing import Pair, pair
from orchestrator.values import Comparison, Run, Status

if TYPE_CHECKING:
    from orchestrator.store import Store

_RECENT_REPEATS = 50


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
    limit: int | None = None,
    db: str | Path | None = None,
) -> list[Run]:
    """The runs that match every filter, newest first, without their raw samples.

    `model` is a name, or the path that it was submitted as. A whole day as `until` is included.
    """
    from orchestrator.history import refs
    from orchestrator.store import Filter

    if status is not None and (status := status.lower()) not in (known := get_args(Status)):
        raise InputError(f'no status "{status}"{suggestion(status, known)}; use one of {", ".join(known)}')
    if limit is not None and limit < 0:
        raise InputError(f"the limit cannot be {limit}; give a number of runs")
    start = None if since is None else moment(since)
    end = None if until is None else moment(until, end=True)
    if start and end and start > end:
        raise InputError(f'"since" ({since}) is later than "until" ({until}); swap them')
    with _open(db) as store:
        wanted = Filter(
            model=model and refs.model_name(store, model),
            device=device and refs.spelled_as(device, store.names("device")),
            runtime=runtime and runtime.lower(),
            tags=tags or {},
            status=status,
            since=start,
            until=end,
            job=job,
        )
        return store.runs(wanted, limit)


def get_run(ref: int | str, *, db: str | Path | None = None) -> Run:
    """One run with its raw samples. `ref` is a run id, `latest`, or a `job:5` or `tag:K=V` of one run."""
    from orchestrator.history import refs

    with _open(db) as store:
        return refs.one_run(store, ref)


def compare(a: int | str, b: int | str, *, db: str | Path | None = None) -> Comparison:
    """B's latency over A's. NoAnswerError unless both are `ok`; a UserWarning if their workloads differ."""
    result = compare_runs(a, b, db=db)
    for warning in result.warnings:
        if warning.code == "different_workloads":
            warnings.warn(warning.message, stacklevel=2)
    return result.comparison


def compare_runs(a: int | str, b: int | str, *, db: str | Path | None = None) -> Pair:
    """`compare`, with the runs, what differs between them, and every warning."""
    from orchestrator.history import refs

    with _open(db) as store:
        return pair(refs.one_run(store, a), refs.one_run(store, b), functools.partial(_repeats, store))


def compare_model(model: str, *, devices: Sequence[str] = (), db: str | Path | None = None) -> Standings:
    """Rank the latest comparable runs of a model, on these devices or on all."""
    from orchestrator.history import refs

    with _open(db) as store:
        name = refs.model_name(store, model)
        if name not in (models := store.names("model")):
            raise NoAnswerError(
                f'no runs of a model "{model}"{suggestion(model, models)}; name a model from orch history, '
                "or two runs: orch compare 17 18"
            )
        known = store.names("device")
        wanted = list(dict.fromkeys(refs.spelled_as(device, known) for device in devices))
        for device in wanted:
            if device not in known:
                raise NoAnswerError(
                    f'no runs on a device "{device}"{suggestion(device, known)}; make one with: '
                    f"orch submit {name} --devices {device}"
                )
        ended: tuple[Status, ...] = ("ok", "wrong", "failed")
        latest = [run for status in ended for run in store.latest_per_cell(name, status)]
        return standings(name, latest, wanted, functools.partial(_repeats, store))


def _open(db: str | Path | None) -> "Store":
    from orchestrator.store import Store

    return Store.open(db, create=False)


def _repeats(store: "Store", a: Run, b: Run) -> list[list[float]]:
    """The two runs' own jobs are left out: a real change between them must not widen its own interval."""
    of_a, of_b = store.repeats(a, _RECENT_REPEATS), store.repeats(b, _RECENT_REPEATS)
    return [
        [median for job, median in series.items() if job not in (a.job, b.job)]
        for series in ([of_a] if of_a == of_b else [of_a, of_b])
    ]
