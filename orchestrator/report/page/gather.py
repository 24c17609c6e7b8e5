"""Reading a page's runs: from the history, or from REFs."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.history import refs
from orchestrator.history.comparing import repeats_in
from orchestrator.history.facts import cell_of
from orchestrator.history.query import as_filter
from orchestrator.report.page.data import Source
from orchestrator.store import Filter, Store
from orchestrator.values import Profile, Run

MOST_RUNS = 20_000
MOST_OLDER = 500  # cells whose last result came before the newest runs


@contextlib.contextmanager
def gather(
    named: Sequence[str], filters: Mapping[str, Any], limit: int, db: str | Path | None
) -> Iterator[Source]:
    """The runs of these REFs, or of the whole history, that match the filters. A limit of 0 is the most."""
    if not 0 <= limit <= MOST_RUNS:
        raise InputError(f"a page cannot hold {limit} runs; give a --limit of at most {MOST_RUNS}")
    limit = limit or MOST_RUNS
    with Store.open(db, create=False) as store:
        wanted = as_filter(store, **filters)
        matches = functools.partial(_matches, wanted)
        selections = [refs.select(store, ref, MOST_RUNS, with_profiles=True) for ref in named]
        if named:
            runs = _newest_first(run for each in selections for run in each.runs if matches(run))
        else:
            runs = store.runs(wanted, limit + 1)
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
        profiles = sorted(
            (its for each in selections for its in each.profiles), key=lambda its: its.created_at
        )
        filed = {(each.artifact.key, each.cell.device): each for each in profiles}

        def profile(run: Run) -> Profile | None:
            artifact = run.outcome.artifact
            return filed.get((artifact.key if artifact else "", run.cell.device)) or store.profiles.like(run)

        yield Source(
            runs,
            rounds=lambda run: (run if id(run) in exported else store.run(run.id)).outcome.rounds,
            repeats=repeats_in(store, *selections),
            left_out=left_out,
            profile=profile,
        )


def _newest_first(runs: Iterable[Run]) -> list[Run]:
    """Each run once, even if one REF finds it in the database and another in a file."""
    unique = {(run.created_at, cell_of(run), run.ended_at): run for run in runs}
    return sorted(unique.values(), key=lambda run: (run.created_at, run.id), reverse=True)


def _last_results(store: Store) -> Iterator[Run]:
    for model in store.names("model"):
        yield from store.latest_per_cell(model, "ok")


def _of_other_cells(kept: Sequence[Run], rest: Iterable[Run]) -> Iterator[Run]:
    """The newest `ok` run of each cell not in `kept`, so that nightly runs do not crowd out a rare card."""
    seen = {cell_of(run) for run in kept if run.outcome.status == "ok"}
    for run in rest:
        if run.outcome.status == "ok" and cell_of(run) not in seen:
            seen.add(cell_of(run))
            yield run


def _matches(wanted: Filter, run: Run) -> bool:
    """The filters, for runs that no query chose."""
    names = (wanted.model, wanted.device, wanted.runtime, wanted.status)
    own = (run.cell.workload.model.name, run.cell.device, run.cell.runtime, run.outcome.status)
    return (
        all(name is None or name.casefold() == its.casefold() for name, its in zip(names, own, strict=True))
        and wanted.tags.items() <= run.tags.items()
        and wanted.batch in (None, run.cell.workload.batch)
        and wanted.job in (None, run.job)
        and (wanted.since is None or run.created_at >= wanted.since)
        and (wanted.until is None or run.created_at < wanted.until)
    )
