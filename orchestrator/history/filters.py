"""From history's filters, as people type them, to what the store takes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, get_args

from orchestrator.errors import InputError, suggestion
from orchestrator.history import refs
from orchestrator.history.dates import When, moment
from orchestrator.values import Status

if TYPE_CHECKING:
    from orchestrator.store import Filter, Store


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
    )
