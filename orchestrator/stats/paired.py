"""The ratio of two runs that took turns in bursts, and when it settles a threshold."""

import math
import statistics
from collections.abc import Sequence

from .interval import CONFIDENCE, MIN_ROUNDS, checked
from .ratio import Ratio, trimmed_mean, verdict

_EARLY_ERRORS = 0.02  # the chance that any look of a comparison stops it with an interval that is wrong
_INTERRUPTED_SAMPLE = 1.1  # times the fastest of its burst
_INTERRUPTED_BURST = 1.5  # times the fastest of its side's in the round


def round_ratio(a: Sequence[float], b: Sequence[float], bursts: int, busy: bool = False) -> float:
    """B over A in one round: the median over the pairs of bursts. Each side's bursts are equally long.

    On `busy` cores the scheduler interrupts about every other sample, so that a burst's median is a toss-up.
    Then the samples that were interrupted are left out, and so are the pairs that have no others.
    """
    of_a, of_b = (_burst_medians(checked(samples), bursts, busy) for samples in (a, b))
    pairs = list(zip(of_a, of_b, strict=True))
    calm = [(x, y) for x, y in pairs if busy and max(x / min(of_a), y / min(of_b)) <= _INTERRUPTED_BURST]
    return math.exp(statistics.median(math.log(y / x) for x, y in calm or pairs))


def paired_ratio(round_ratios: Sequence[float], confidence: float = CONFIDENCE) -> Ratio:
    """The median of the rounds' ratios. The interval is across rounds, as each has its own memory layout."""
    from scipy.special import stdtrit

    ratios = checked(round_ratios)
    center, error = trimmed_mean(ratios)
    reach = float(stdtrit(error.freedom, (1 + confidence) / 2)) * math.sqrt(error.variance)
    value = math.exp(statistics.median(map(math.log, ratios)))
    low, high = min(value, math.exp(center - reach)), max(value, math.exp(center + reach))
    return Ratio(value, low, high, verdict(low, high))


def clears(round_ratios: Sequence[float], limit: float) -> bool:
    """Whether the ratio is surely on one side of `limit`, even though this is asked after every round.

    The look at round n may err with a chance in proportion to 1/n(n-1). Those add up to _EARLY_ERRORS.
    """
    if (n := len(round_ratios)) < MIN_ROUNDS:
        return False
    found = paired_ratio(round_ratios, 1 - _EARLY_ERRORS * (MIN_ROUNDS - 1) / (n * (n - 1)))
    return not found.ci_low <= limit <= found.ci_high


def _burst_medians(samples: Sequence[float], bursts: int, busy: bool) -> list[float]:
    size, most = len(samples) // bursts, _INTERRUPTED_SAMPLE if busy else math.inf
    split = (samples[start : start + size] for start in range(0, size * bursts, size))
    return [statistics.median(each for each in burst if each <= most * min(burst)) for burst in split]
