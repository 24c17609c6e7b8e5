"""Workloads against devices, with a geometric mean."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.history.facts import Place, place
from orchestrator.history.pairing import Pair, Ranking, Repeats, overall, pair
from orchestrator.values import Comparison, Run


@dataclass(frozen=True)
class Column:
    """One device, runtime and schedule. Its tuples have an entry for each row."""

    place: Place
    runs: tuple[Run | None, ...]
    pairs: tuple[Pair | None, ...]  # against the first column
    mean: Comparison | None  # of those pairs


@dataclass(frozen=True)
class Matrix:
    rows: tuple[Run, ...]  # a run of each workload
    columns: tuple[Column, ...]  # the first is the reference


def matrix(rankings: Sequence[Ranking], devices: Sequence[str], repeats: Repeats) -> Matrix:
    """The reference is on the first of `devices`; or else it is the place with the most workloads."""
    rows = [{place(run): run for run in each.ranked} for each in rankings if each.ranked]

    def order(where: Place) -> tuple[object, ...]:
        device, runtime, schedule = where
        filled = sum(where in row for row in rows)
        asked = devices.index(device) if devices else 0
        return asked, -filled, runtime != "tvm", device, runtime, schedule or ""

    places = sorted({where for row in rows for where in row}, key=order)
    columns = []
    for where in places:
        pairs = tuple(
            pair(row[places[0]], row[where], repeats)
            if where != places[0] and where in row and places[0] in row
            else None
            for row in rows
        )
        ratios = [each.comparison for each in pairs if each]
        mean = overall(ratios) if ratios else None
        columns.append(Column(where, tuple(row.get(where) for row in rows), pairs, mean))
    return Matrix(tuple(next(iter(row.values())) for row in rows), tuple(columns))
