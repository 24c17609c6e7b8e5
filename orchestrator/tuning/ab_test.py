"""Which challengers won inside the model."""

import math
from collections.abc import Collection

import numpy as np

from orchestrator.compiler.graph.ir import Array
from orchestrator.measure.values import Side
from orchestrator.tuning.search import MIN_GAIN
from orchestrator.tuning.values import WORTHWHILE

_SHORTEST_MS = 1e-5
_SURE = 1.64  # standard deviations of a sign test: chance gives as many wins once in twenty


def winners(present: Side, challenger: Side, changed: Collection[str]) -> list[str]:
    """The changed kernels that are surely faster; or none, if the model is slower for them all the same.

    That can happen when a kernel leaves the caches worse for those after it.
    """
    losses = {key: np.subtract(challenger.kernels_ms[key], present.kernels_ms[key]) for key in changed}
    won = [
        key
        for key, loss in losses.items()
        if _surely_positive(-loss) and -np.median(loss) >= MIN_GAIN * np.median(present.kernels_ms[key])
    ]
    whole = np.subtract(challenger.whole_ms, present.whole_ms)
    whole -= sum(loss for key, loss in losses.items() if key not in won)
    return [] if _surely_positive(whole) else won


def whole_ratio(present: Side, challenger: Side) -> tuple[float, bool]:
    """The challenger's time over the present model's, and whether it is surely faster by enough to keep.

    Two copies of one library can differ by a percent, so a whole model must gain more than a kernel.
    """
    ratios = np.divide(challenger.whole_ms, present.whole_ms)
    return (ratio := float(np.median(ratios))), ratio <= 1 - WORTHWHILE and _surely_positive(1 - ratios)


def times(present: Side, challenger: Side, key: str) -> tuple[float, float]:
    """A kernel's milliseconds before and after. They differ by the median of the turns' differences."""
    before = float(np.median(present.kernels_ms[key]))
    saved = float(np.median(np.subtract(present.kernels_ms[key], challenger.kernels_ms[key])))
    return max(before, _SHORTEST_MS), max(before - saved, _SHORTEST_MS)


def _surely_positive(differences: Array) -> bool:
    turns = len(differences)
    return bool((differences > 0).sum() >= (turns + _SURE * math.sqrt(turns)) / 2)
