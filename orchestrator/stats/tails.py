"""Percentiles of the latencies of requests that share a queue."""

import math
from collections.abc import Sequence

from .interval import CONFIDENCE, Interval


def fewest_samples(share: float) -> int:
    """With fewer, even the largest sample is under this quantile more than once in 100 times."""
    return math.ceil(math.log(0.01) / math.log(share))


def quantile_interval(rounds: Sequence[Sequence[float]], share: float) -> Interval | None:
    """A quantile of all samples with its 95% interval, or None if they are too few.

    Requests wait in runs, so they are not independent, but rounds are. The error of the share of samples over
    the quantile is thus taken across rounds, and never as less than that of independent samples. That share's
    interval, in log odds, is then read back as times (Woodruff's method).
    """
    import numpy as np
    from scipy.special import expit, logit, stdtrit

    samples, count = np.concatenate([np.asarray(each, float) for each in rounds]), len(rounds)
    if samples.size < fewest_samples(share) or count < 2:
        return None
    center = float(np.quantile(samples, share))
    over = np.array([np.count_nonzero(np.asarray(each) > center) for each in rounds])
    excess = over - over.sum() / samples.size * np.array(list(map(len, rounds)))
    variance = max(count / (count - 1) * float(excess @ excess), samples.size * share * (1 - share))
    reach = (
        stdtrit(count - 1, (1 + CONFIDENCE) / 2) * math.sqrt(variance) / samples.size / (share * (1 - share))
    )
    low = np.quantile(samples, expit(logit(share) - reach), method="lower")
    high = np.quantile(samples, expit(logit(share) + reach), method="higher")
    return Interval(center, float(low), float(high))
