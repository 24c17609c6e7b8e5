"""The interval of a run's median, and when to stop adding rounds."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

MIN_ROUNDS = 5
PRECISION = 0.02
CONFIDENCE = 0.95

# Stopping at the first narrow interval favours those that are narrow by luck, and five rounds span the
# median only 93.75% of the time. So both ends move out by this many median absolute deviations over √n.
_MARGIN = 1.0


@dataclass(frozen=True)
class Interval:
    center: float
    low: float
    high: float


def median_interval(round_medians: Sequence[float]) -> Interval:
    """The median of the rounds' medians, with its 95% interval.

    The ends are order statistics, so noise may have any shape. Below MIN_ROUNDS they cover less than 95%.
    """
    times = sorted(checked(round_medians))
    center = statistics.median(times)
    rank, inward = _rank(len(times))
    low, high = times[rank], times[-1 - rank]
    if inward:
        low += inward * (times[rank + 1] - low)
        high -= inward * (high - times[-2 - rank])
    spread = statistics.median(abs(math.log(time / center)) for time in times)
    margin = math.exp(_MARGIN * spread / math.sqrt(len(times)))
    return Interval(center, low / margin, high * margin)


def stop_reason(
    round_medians: Sequence[float], spent_s: float, budget_s: float
) -> Literal["precise", "budget"] | None:
    """Why to stop measuring, or None to take another round. The budget never cuts the minimum."""
    if len(round_medians) < MIN_ROUNDS:
        return None
    interval = median_interval(round_medians)
    if max(interval.high - interval.center, interval.center - interval.low) <= PRECISION * interval.center:
        return "precise"
    return "budget" if spent_s >= budget_s else None


def checked(times: Sequence[float]) -> list[float]:
    """`times` as plain floats. Anything that no clock could have given is a ValueError."""
    values = [float(time) for time in times]
    if not values or not all(0 < value < math.inf for value in values):
        raise ValueError("statistics need at least one time, and every time positive and finite")
    return values


def _rank(n: int) -> tuple[int, float]:
    """How many of n sorted values to skip at each end, and the share of the next gap to skip too.

    The ranks are the sign test's, with Hettmansperger and Sheather's interpolation between them.
    """
    from scipy.special import bdtr

    def coverage(skipped: int) -> float:
        return 1 - 2 * float(bdtr(skipped, n, 0.5))

    if coverage(0) < CONFIDENCE:
        return 0, 0.0
    rank = max(0, int(n / 2 - math.sqrt(n)) - 2)
    while coverage(rank + 1) >= CONFIDENCE:
        rank += 1
    excess = (coverage(rank) - CONFIDENCE) / (coverage(rank) - coverage(rank + 1))
    k = rank + 1
    return rank, (n - k) * excess / (k + (n - 2 * k) * excess)
