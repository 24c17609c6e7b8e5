"""Reading a page's runs: from the history, or from REFs."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.history import refs
from orchestrator.history.api import history
from orchestrator.history.comparing import repeats_in
from orchestrator.history.dates import moment
from orchestrator.history.facts import cell_of
from orchestrator.report.page.data import Source
from orchestrator.store import Store
from orchestrator.values import Run

MOST_RUNS = 20_000
MOST_OLDER = 500  # cells whose last result came before the newest runs


@dataclass(frozen=True)
class Filters:
    """Those of `orch history`, as typed."""

    model: str | None = None
    device: str | None = None
    runtime: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    status: str | None = None
    since: str | None = None
    until: str | None = None
    job: int | None = None


@contextlib.contextmanager
def gather(named: Sequence[str], filters: Filters, limit: int, db: str | Path | None) -> Iterator[Source]:
    """The runs of these REFs, or of the whole history, that match the filters. A limit of 0 is the most."""
    if not 0 <= limit <= MOST_RUNS:
        raise InputError(f"a page cannot hold {limit} runs; give a --limit of at most {MOST_RUNS}")
    limit = limit or MOST_RUNS
    runs = history(**asdict(filters), limit=0 if named else limit + 1, db=db)  # which checks the filters
    with Store.open(db, create=False) as store:
        matches = _matcher(store, filters)
        selections = [refs.select(store, ref, MOST_RUNS) for ref in named]
        if named:
            runs = _newest_first(run for each in selections for run in each.runs if matches(run))
        left_out = [f"Left out: {warning.message}." for each in selections for warning in each.warnings]
        if len(runs) > limit:
            rest = runs[limit:] if named else _newest_first(filter(matches, _last_results(store)))
            older = list(itertools.islice(_of_other_cells(runs[:limit], rest), MOST_OLDER))
            runs = runs[:limit] + older
            also = f", and the last ok run of {len(older):,} other cells" if older else ""
            left_out.append(
                f"Older runs are left out: this page has the newest {limit:,}{also}. "
                "Choose others with --model, --device, --until or --limit."
            )
        # A file's runs have their rounds with them, and ids that mean nothing in this database.
        exported = {id(run) for each in selections if each.kind == "file" for run in each.runs}
        yield Source(
            runs,
            rounds=lambda run: (run if id(run) in exported else store.run(run.id)).outcome.rounds,
            repeats=repeats_in(store, *selections),
            left_out=left_out,
        )


def _newest_first(runs: Iterable[Run]) -> list[Run]:
    """Each run once, even if one REF finds it in the database and another in a file."""
    unique = {(run.created_at, cell_of(run), run.ended_at): run for run in runs}
    return sorted(unique.values(), key=lambda run: (run.created_at, run.id), reverse=True)


def _last_results(store: Store) -> Iterator[Run]:
    for model in store.names("model"):
        yield from store.latest_per_cell(model, "ok")


def _of_other_cells(kept: Sequence[Run], rest: Iterable[Run]) -> Iterator[Run]:
    """A card that was measured once must not drop out because another is measured every night."""
    seen = {cell_of(run) for run in kept if run.outcome.status == "ok"}
    for run in rest:
        if run.outcome.status == "ok" and cell_of(run) not in seen:
            seen.add(cell_of(run))
            yield run


def _matcher(store: Store, filters: Filters) -> Callable[[Run], bool]:
    """The filters, for runs that no query chose."""
    model = filters.model and refs.model_name(store, filters.model)
    names = (model, filters.device, filters.runtime, filters.status)
    since = None if filters.since is None else moment(filters.since)
    until = None if filters.until is None else moment(filters.until, end=True)

    def matches(run: Run) -> bool:
        own = (run.cell.workload.model.name, run.cell.device, run.cell.runtime, run.outcome.status)
        return (
            all(
                name is None or name.casefold() == its.casefold()
                for name, its in zip(names, own, strict=True)
            )
            and filters.tags.items() <= run.tags.items()
            and filters.job in (None, run.job)
            and (since is None or run.created_at >= since)
            and (until is None or run.created_at < until)
        )

    return matches
