"""Several ratios taken together."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from .interval import CONFIDENCE

FALSE_ALARMS = 0.05


def slowdowns(intervals: Sequence[tuple[float, float]]) -> list[bool]:
    """Which of these 95% intervals of ratios lie above 1 by more than chance explains in so many.

    Benjamini and Hochberg's rule: when nothing has changed it is as strict as Bonferroni's, and when much
    has, it does not lose that to the number of comparisons.
    """
    from scipy.stats import false_discovery_control

    if not intervals:
        return []
    return [bool(p <= FALSE_ALARMS) for p in false_discovery_control([_p(*each) for each in intervals])]


def _p(low: float, high: float) -> float:
    """The one-sided chance of an interval this far above 1, when the ratio is 1."""
    middle, reach = math.log(low * high) / 2, math.log(high / low) / 2
    if reach <= 0:
        return float(middle <= 0)
    return NormalDist().cdf(-middle / reach * NormalDist().inv_cdf((1 + CONFIDENCE) / 2))
