"""A detector's rows in the reference's order, where near-ties of their scores explain the difference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orch_worker.sampling import Array

_MAX_ROWS = 4096
_SORTED = 2 / 3  # of the steps down a column of scores go one way; each class may start again
_CUT_SHARE = 1 / 20
# Under a tolerance this coarse, rounding also takes boxes across the thresholds of score and overlap.
_COARSE, _COARSE_SHARE = 1e-2, 1 / 10

Limits = Sequence[tuple[float, float] | None]  # (absolute, relative) of each output that a ranking orders


@dataclass(frozen=True)
class Aligned:
    outputs: list[Array]  # a row that has no match is the reference's own
    unmatched: int


def aligned(actual: Sequence[Array], expected: Sequence[Array], limits: Limits) -> Aligned | None:
    """The rows run along the first axis of all the ranked outputs that agree in it, or along the second."""
    ranked = [i for i, each in enumerate(limits) if each and actual[i].ndim == expected[i].ndim]
    for lead in dict.fromkeys(expected[i].shape[:depth] for i in ranked for depth in (1, 2)):
        depth, group = len(lead), [i for i in ranked if expected[i].shape[: len(lead)] == lead]
        if not (lead and all(lead) and 1 < lead[-1] <= _MAX_ROWS):
            continue
        own = actual[group[0]].shape[:depth]
        if own[:-1] != lead[:-1] or any(actual[i].shape != own + expected[i].shape[depth:] for i in group):
            continue
        widths = [math.prod(expected[i].shape[depth:]) for i in group]
        mine, theirs = (
            np.dstack(
                [side[i].reshape(math.prod(lead[:-1]), rows, n) for i, n in zip(group, widths, strict=True)]
            )
            for side, rows in ((actual, own[-1]), (expected, lead[-1]))
        )
        absolute, relative = np.repeat([limits[i] or (0, 0) for i in group], widths, axis=0).T
        pairs = zip(mine.astype(np.float64), theirs.astype(np.float64), strict=True)
        found = [each for a, b in pairs if (each := _matched(a, b, absolute, relative))]
        if len(found) == len(theirs):
            tables, unmatched = zip(*found, strict=True)
            outputs = list(actual)
            for i, part in zip(group, np.split(np.stack(tables), np.cumsum(widths)[:-1], 2), strict=True):
                outputs[i] = part.reshape(expected[i].shape).astype(actual[i].dtype)
            return Aligned(outputs, sum(unmatched))
    return None


def _matched(mine: Array, theirs: Array, absolute: Array, relative: Array) -> tuple[Array, int] | None:
    """One sample's rows in the reference's order, and how many have no match."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    if not (0 < len(mine) <= _MAX_ROWS and np.isfinite(mine).all() and np.isfinite(theirs).all()):
        return None
    gaps = np.array([(abs(mine - row) / (absolute + relative * abs(row) + 1e-30)).max(1) for row in theirs])
    apart = abs(np.arange(len(theirs))[:, None] - np.arange(len(mine)))  # so that equal rows keep their order
    wanted, given = linear_sum_assignment(np.where(gaps > 1, _MAX_ROWS, gaps + 1e-12 * apart**2))
    wanted, given = (each[gaps[wanted, given] <= 1] for each in (wanted, given))
    order, unmatched = wanted[np.argsort(given)], max(len(mine), len(theirs)) - len(wanted)
    real = theirs.any(1)  # some exports pad their rows with zeros
    for column in np.flatnonzero((theirs != np.round(theirs)).any(0)):
        scores, steps = theirs[:, column], np.diff(theirs[real, column])
        if not (steps.size and wanted.size) or max((steps <= 0).mean(), (steps >= 0).mean()) < _SORTED:
            continue
        # Two scores can change places only if they are no further apart than their errors.
        largest, error = abs(scores).max(), abs(mine[given, column] - scores[wanted]).max()
        near = min(4 * error + 1e-6 * largest, 2 * relative[column] * largest)
        lost = np.concatenate([np.delete(scores, wanted), np.delete(mine[:, column], given)])
        at_cut = (abs(lost - scores[real][-1]) <= near).all() and (abs(steps) <= near).any()
        at_cut &= len(mine) == len(theirs)
        share = _COARSE_SHARE if relative[column] >= _COARSE else _CUT_SHARE * at_cut
        if unmatched <= share * real.sum() and (abs(scores[order] - scores[wanted]) <= near).all():
            table = theirs.copy()
            table[wanted] = mine[given]
            return table, unmatched
    return None
