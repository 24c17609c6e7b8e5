"""Where a cell's latency moved to a new level, and what else changed there."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from orchestrator import stats
from orchestrator.history.facts import Difference, differences, series_of
from orchestrator.history.pairing import median_ms, rankable
from orchestrator.values import Run


@dataclass(frozen=True)
class ChangePoint:
    before: Run  # the last at the old level
    after: Run  # the first at the new
    before_ms: float  # the median of all the runs at the old level
    after_ms: float
    differences: tuple[Difference, ...]

    @property
    def ratio(self) -> float:
        return self.after_ms / self.before_ms


def series(runs: Iterable[Run]) -> list[list[Run]]:
    """The `ok` runs of each cell, oldest first. A series follows the model's name through a new graph."""
    cells: dict[object, list[Run]] = {}
    for run in sorted(filter(rankable, runs), key=lambda run: (run.created_at, run.id)):
        cells.setdefault(series_of(run), []).append(run)
    return list(cells.values())


def find_changes(runs: Iterable[Run]) -> list[ChangePoint]:
    """The changes in every series of these runs, newest first."""
    found = [change for each in series(runs) for change in _changes(each)]
    return sorted(found, key=lambda change: (change.after.created_at, change.after.id), reverse=True)


def _changes(timed: Sequence[Run]) -> list[ChangePoint]:
    times = [median_ms(run) for run in timed]
    bounds = [0, *stats.change_points(times), len(times)]
    return [
        ChangePoint(
            timed[at - 1],
            timed[at],
            statistics.median(times[start:at]),
            statistics.median(times[at:end]),
            differences(timed[at - 1], timed[at]),
        )
        for start, at, end in zip(bounds, bounds[1:], bounds[2:], strict=False)
    ]
