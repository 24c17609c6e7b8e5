"""Pure functions on samples. docs/method.md explains the method."""

from .interval import MIN_ROUNDS, PRECISION, Interval, median_interval, stop_reason
from .many import slowdowns
from .paired import clears, paired_ratio, round_ratio
from .ratio import Allowance, Ratio, job_allowance, ratio, verdict
from .steps import change_points
from .summary import Summary, describe, round_medians
from .tails import fewest_samples, quantile_interval
from .trend import drift, two_levels, warming

__all__ = [
    "MIN_ROUNDS",
    "PRECISION",
    "Allowance",
    "Interval",
    "Ratio",
    "Summary",
    "change_points",
    "clears",
    "describe",
    "drift",
    "fewest_samples",
    "job_allowance",
    "median_interval",
    "paired_ratio",
    "quantile_interval",
    "ratio",
    "round_medians",
    "round_ratio",
    "slowdowns",
    "stop_reason",
    "two_levels",
    "verdict",
    "warming",
]
