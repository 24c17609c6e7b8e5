"""Where a series of times moves to a new level."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .interval import checked

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

LEAST_STEP = 0.03
LEAST_STAY = 3  # values at a level; one or two may be a disturbance

_LEAST_NOISE = 0.002
_SPIKE = 2.5  # deviations from the neighbours' median
_CLEAN = 4.0  # times the range of the values on either side of a step
_PENALTY = 3.0  # per step, in variances times log n
_SHORT_SERIES = 20  # the noise of a short series is poorly known, so at this length the penalty is doubled


def change_points(values: Sequence[float]) -> list[int]:
    """The index of the first value at each new level, by PELT on the logarithms."""
    if len(values) < 2 * LEAST_STAY:
        return []
    import numpy as np
    from ruptures import KernelCPD

    logs = np.log(checked(values))
    noise = _noise(logs)
    around = np.median(np.lib.stride_tricks.sliding_window_view(logs, 2 * LEAST_STAY - 1), axis=1)
    around = np.pad(around, LEAST_STAY - 1, mode="edge")
    tamed = np.clip(logs, around - _SPIKE * noise, around + _SPIKE * noise)
    penalty = _PENALTY * (1 + _SHORT_SERIES / len(logs)) * math.log(len(logs))
    ends = KernelCPD("linear", min_size=LEAST_STAY).fit_predict((tamed - tamed.mean()) / noise, pen=penalty)
    return _large_steps(logs, [int(end) for end in ends[:-1]])


def _noise(logs: "NDArray[float64]") -> float:
    """A deviation, from the differences of neighbours.

    Clean steps are left out. The largest fifth of the rest may be steps too, and are capped.
    """
    import numpy as np

    gaps = np.abs(np.diff(logs))
    ranges = np.ptp(np.lib.stride_tricks.sliding_window_view(logs, LEAST_STAY), axis=1)
    beside = np.maximum(ranges[:-LEAST_STAY], ranges[LEAST_STAY:])  # of the values before a gap, and after
    gaps = np.sort(gaps[gaps <= _CLEAN * np.pad(beside, LEAST_STAY - 1, constant_values=np.inf)])
    capped = np.minimum(gaps, gaps[-1 - max(1, len(gaps) // 5)])
    return max(_LEAST_NOISE, float(np.sqrt(np.mean(capped**2))) * 0.87)  # which is 1 for unit normal noise


def _large_steps(logs: "NDArray[float64]", starts: list[int]) -> list[int]:
    """Join the levels around the smallest step, until each is worth a look."""
    import numpy as np

    levels = [np.median(level) for level in np.split(logs, starts)]
    while starts:
        steps = np.abs(np.diff(levels))
        smallest = int(steps.argmin())
        if steps[smallest] >= math.log1p(LEAST_STEP):
            break
        del starts[smallest]
        bounds = [0, *starts, len(logs)]
        levels[smallest : smallest + 2] = [np.median(logs[bounds[smallest] : bounds[smallest + 1]])]
    return starts
