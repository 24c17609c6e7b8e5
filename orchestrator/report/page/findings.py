"""The statistics that the page shows, worked out here so that its scripts do none.

Runs are given newest first, and named by their index, since ids from different files may be equal.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from orchestrator import text
from orchestrator.history.changes import find_changes, series
from orchestrator.history.facts import is_cold, place, series_of, work
from orchestrator.history.pairing import median_ms, rankable
from orchestrator.report.page.labels import clip
from orchestrator.values import Round, Run

DOTS = 120  # drawn for a run's samples
_MOST_DIFFERENCES = 12

Key = Callable[[Run], object]


def workload_key(run: Run) -> tuple[object, ...]:
    return run.cell.workload.model.name, work(run)


def standings(runs: Sequence[Run]) -> list[list[int]]:
    """The rankings, fastest first, that the page's filters can show whole or in part.

    A ranking holds the newest `ok` run of each place for one workload: among all runs, which come first,
    or among those with one tag.
    """
    views = _views(runs, workload_key, place)
    return [sorted(view.values(), key=lambda i: (median_ms(runs[i]), i)) for view in views]


def _views(runs: Sequence[Run], group: Key, member: Key) -> list[dict[object, int]]:
    """The newest back-to-back run of each member of each group: among all runs, and then for each tag."""
    newest: dict[tuple[object, object], dict[object, int]] = {}
    for index, run in enumerate(runs):
        if rankable(run) and not run.cell.workload.traffic:
            its_group, its_member = group(run), member(run)
            for tag in (None, *run.tags.items()):
                newest.setdefault((tag, its_group), {}).setdefault(its_member, index)
    return [newest[view] for view in sorted(newest, key=lambda view: view[0] is not None)]


def wanted_pairs(runs: Sequence[Run], rankings: Sequence[Sequence[int]]) -> Iterator[tuple[int, int]]:
    """Each (A, B) that a filter can show, once. Those that show without a choice of devices come first."""
    with_fastest = ((ranking[0], other) for ranking in rankings for other in ranking[1:])
    others = (pair for ranking in rankings for pair in itertools.combinations(ranking[1:], 2))
    seen = set()
    for pair in itertools.chain(with_fastest, float_twins(runs), others):
        if pair not in seen:
            seen.add(pair)
            yield pair


def served_key(run: Run) -> tuple[object, ...]:
    """A key that is equal where requests are alike, whatever their rate, batches and streams."""
    workload = run.cell.workload
    shapes = tuple(spec.shape[1:] for spec in workload.inputs)
    return workload.model.name, workload.model.graph_hash, workload.precision, shapes


def lineage_key(run: Run) -> tuple[object, ...]:
    """A key that is equal for series that differ in their place alone."""
    return tuple(part for part in series_of(run) if part != place(run))


def twin_key(run: Run) -> tuple[object, ...]:
    """A key that is equal for workloads that differ in their precision alone."""
    workload = run.cell.workload
    shapes = tuple(spec.shape for spec in workload.inputs)
    return workload.model.name, workload.model.graph_hash, workload.batch, shapes, is_cold(run)


def float_twins(runs: Sequence[Run]) -> Iterator[tuple[int, int]]:
    """Each (other precision, fp32) in one place that a filter can show together."""
    for view in _views(
        runs, lambda run: (twin_key(run), place(run)), lambda run: run.cell.workload.precision
    ):
        if (fp32 := view.pop("fp32", None)) is not None:
            yield from ((other, fp32) for other in view.values())


def histories(runs: Sequence[Run]) -> dict[int, dict[str, Any]]:
    """Each timed run's series, and each change point at its first run: those of `orch history`."""
    indexes = {id(run): index for index, run in enumerate(runs)}
    found: dict[int, dict[str, Any]] = {
        indexes[id(run)]: {"series": number} for number, each in enumerate(series(runs)) for run in each
    }
    for change in find_changes(runs):
        what = [
            clip(f"{each.what} {text.fact(each.what, each.a)} → {text.fact(each.what, each.b)}")
            for each in change.differences
        ]
        if len(what) > _MOST_DIFFERENCES:
            what[_MOST_DIFFERENCES:] = [f"{len(what) - _MOST_DIFFERENCES} more"]
        size = f"{change.ratio - 1:+.0%}"
        found[indexes[id(change.after)]]["change"] = {"size": size, "slower": change.ratio > 1, "what": what}
    return found


def spread(rounds: Sequence[Round]) -> dict[str, list[float]] | None:
    """A box from all the samples, and real samples at even steps of rank from the least to the greatest."""
    samples = np.array([sample for each in rounds for sample in each.samples_ms], dtype=np.float64)
    samples = np.sort(samples[np.isfinite(samples)])
    if not samples.size:
        return None
    dots = samples[np.linspace(0, samples.size - 1, min(DOTS, samples.size)).round().astype(int)]
    box = np.percentile(samples, [1, 25, 50, 75, 99])
    return {name: [float(f"{ms:.6g}") for ms in times] for name, times in (("box", box), ("dots", dots))}
