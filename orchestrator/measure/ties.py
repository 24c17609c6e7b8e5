"""A detector's rows in the reference's order, where near-ties of their scores explain the difference.

Rows may change places if their scores differ by no more than four times the largest error in any score. Each
must still match one of the reference's, across all outputs. Where scores are that close and the output is
full, up to 5% of the rows may be others that tie with the last score. In tf32, fp16 and bf16 the best score
must be present, and up to 10% of the rows may differ, but only two plus 2% away from the lowest score.
"""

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
_OVERLAPS, _OVERLAP_SHARE = 2, 1 / 50  # of those rows, the ones whose scores are not at the cut

Limits = Sequence[tuple[Array, Array] | None]  # each element's (absolute, relative), in a ranked output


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
        samples, widths = math.prod(lead[:-1]), [math.prod(expected[i].shape[depth:]) for i in group]
        sides = zip(*((actual[i], expected[i], *(limits[i] or ())) for i in group), strict=True)
        joined = (
            np.dstack([x.reshape(samples, x.shape[depth - 1], n) for x, n in zip(side, widths, strict=True)])
            for side in sides
        )
        found = [each for one in zip(*joined, strict=True) if (each := _matched(*one))]
        if len(found) == samples:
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
    mine, theirs = mine.astype(np.float64), theirs.astype(np.float64)
    allowed = absolute + relative * abs(theirs) + 1e-30
    gaps = np.array([(abs(mine - row) / each).max(1) for row, each in zip(theirs, allowed, strict=True)])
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
        tolerance, last = relative[:, column].max(), scores[real][-1]
        near = min(4 * error + 1e-6 * largest, 2 * tolerance * largest)
        lost = [
            rows[rows.any(1), column] for rows in (np.delete(theirs, wanted, 0), np.delete(mine, given, 0))
        ]
        if tolerance >= _COARSE:
            far = max(((abs(x - last) > near) & (x > scores[real].min() + near)).sum() for x in lost)
            best = np.max if scores[0] >= last else np.min  # which nothing suppresses or cuts off
            has_best = abs(best(mine[:, column]) - best(scores)) <= allowed[:, column].max()
            share = _COARSE_SHARE * (has_best and far <= _OVERLAPS + _OVERLAP_SHARE * real.sum())
        else:  # a table with room to spare has cut no row off
            full = len(mine) == len(theirs) and real.all() and (abs(steps) <= near).any()
            share = _CUT_SHARE * (full and all((abs(x - last) <= near).all() for x in lost))
        if unmatched <= share * real.sum() and (abs(scores[order] - scores[wanted]) <= near).all():
            table = theirs.copy()
            table[wanted] = mine[given]
            return table, unmatched
    return None
