"""Two sets of runs, cell by cell."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from orchestrator.errors import NoAnswerError
from orchestrator.history.facts import cell_of, place, series_of, work
from orchestrator.history.pairing import Pair, Repeats, overall, pair, rankable
from orchestrator.history.refs import Selection
from orchestrator.values import Comparison, Run, RunWarning

Key = Callable[[Run], object]

# A cell's counterpart is the same cell; or else that of a renamed model; or else that of a new graph under
# the same name, which is paired with a warning.
SAME_CELL: tuple[Key, ...] = (cell_of, lambda run: (work(run), place(run)), series_of)
# For sets with no cell in common, such as one job on each of two devices.
_SAME_WORK: tuple[Key, ...] = (
    lambda run: (work(run), run.cell.runtime, run.cell.schedule),
    lambda run: (work(run), run.cell.device),
    work,
)


@dataclass(frozen=True)
class Matching:
    label_a: str
    label_b: str
    pairs: tuple[Pair, ...]
    overall: Comparison
    only_a: tuple[Run, ...]  # with no counterpart, or no time
    only_b: tuple[Run, ...]
    warnings: tuple[RunWarning, ...]


def matching(a: Selection, b: Selection, repeats: Repeats) -> Matching:
    """B against A, by the newest `ok` run of each cell."""
    of_a, of_b = newest(a.runs, rankable), newest(b.runs, rankable)
    timed = [run for run in of_a if rankable(run)], [run for run in of_b if rankable(run)]
    matched = match(*timed, SAME_CELL) or match(*timed, _SAME_WORK)
    if not matched:
        raise NoAnswerError(
            f"{a.label} and {b.label} have no ok runs that pair up (the model, batch, shapes, precision and "
            "--cold-cache must match); to compare two runs anyway, give their ids from: orch history"
        )
    pairs = tuple(pair(*runs, repeats) for runs in matched)
    warnings = (*a.warnings, *b.warnings, *(warning for each in pairs for warning in each.warnings))
    return Matching(
        a.label,
        b.label,
        pairs,
        overall([each.comparison for each in pairs]),
        without(of_a, (each.a for each in pairs)),
        without(of_b, (each.b for each in pairs)),
        tuple(dict.fromkeys(warnings)),
    )


def newest(newest_first: Iterable[Run], *wishes: Callable[[Run], bool]) -> list[Run]:
    """Each cell's newest run among those that best meet the `wishes`, in the order of submission."""
    cells: dict[object, list[Run]] = {}
    for run in newest_first:
        cells.setdefault(cell_of(run), []).append(run)
    chosen = (max(runs, key=lambda run: [wish(run) for wish in wishes]) for runs in cells.values())
    return sorted(chosen, key=lambda run: (run.created_at, run.id))


def match(a: Sequence[Run], b: Sequence[Run], keys: Iterable[Key]) -> list[tuple[Run, Run]]:
    """Pair runs by each key in turn, in B's order. Runs that a key cannot tell apart are left to the next."""
    found: dict[int, tuple[Run, Run]] = {}
    left_a, left_b = a, b
    for key in keys:
        sides: dict[object, tuple[list[Run], list[Run]]] = {}
        for side, runs in enumerate((left_a, left_b)):
            for run in runs:
                sides.setdefault(key(run), ([], []))[side].append(run)
        found |= {id(y[0]): (x[0], y[0]) for x, y in sides.values() if len(x) == len(y) == 1}
        left_a = without(a, (x for x, _ in found.values()))
        left_b = without(b, (y for _, y in found.values()))
    return [found[id(run)] for run in b if id(run) in found]


def without(runs: Iterable[Run], others: Iterable[Run]) -> tuple[Run, ...]:
    gone = set(map(id, others))
    return tuple(run for run in runs if id(run) not in gone)
