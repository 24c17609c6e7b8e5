import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import stats

STEADY = [10.0, 10.02, 9.99, 10.01, 9.98]
series = st.lists(st.floats(1e-4, 1e5), min_size=2, max_size=40)


@given(series, st.floats(0.01, 100))
def test_interval_holds_its_center_and_follows_the_unit_but_not_the_order(times, unit):
    interval = stats.median_interval(times)
    assert 0 < interval.low <= interval.center <= interval.high
    assert interval.center == pytest.approx(np.median(times))
    scaled = stats.median_interval([unit * time for time in reversed(times)])
    assert (scaled.low, scaled.high) == pytest.approx((unit * interval.low, unit * interval.high))


@given(series, series)
def test_swapping_runs_inverts_the_ratio(a, b):
    forth, back = stats.ratio(a, b, None), stats.ratio(b, a, None)
    assert forth.ci_low <= forth.ratio <= forth.ci_high
    assert (forth.ratio * back.ratio, forth.ci_low * back.ci_high) == pytest.approx((1, 1))
    assert {"faster": "slower", "slower": "faster"}.get(forth.verdict, forth.verdict) == back.verdict


def test_budget_never_cuts_the_minimum():
    assert stats.stop_reason(STEADY[:4], 1e9, 0) is None
    assert stats.stop_reason(STEADY, 1e9, 0) == "precise"
    assert stats.stop_reason([10, 12, 9, 11, 13], 9, 10) is None
    assert stats.stop_reason([10, 12, 9, 11, 13], 10, 10) == "budget"


def test_one_disturbed_round_moves_only_its_own_end_and_is_shed_by_nine():
    interval = stats.median_interval([*STEADY[:4], 30])
    assert interval.center == 10.01
    assert interval.low > 9.97 and interval.high < 30.1
    nine = [*STEADY, 30, *STEADY[:3]]
    assert stats.stop_reason(nine, 0, 10) == "precise"
    assert stats.ratio(STEADY, nine, None).verdict == "same"


@pytest.mark.parametrize("times", [[], [1, math.nan], [1, math.inf], [1, 0], [1, -1]])
def test_times_that_no_clock_gives_are_refused(times):
    with pytest.raises(ValueError, match="positive and finite"):
        stats.median_interval(times)


def test_outliers_are_counted_and_kept():
    rounds = [[time] * 20 for time in STEADY]
    rounds[0][3] = 50.0
    summary, samples = stats.describe(rounds), np.ravel(rounds)
    assert (summary.median, summary.samples, summary.outliers, summary.max) == (10, 100, 1, 50)
    assert (summary.mean, summary.std) == pytest.approx((samples.mean(), samples.std(ddof=1)))
    assert summary.p99 == pytest.approx(np.percentile(samples, 99))


def test_a_long_round_weighs_no_more_than_a_short_one():
    assert stats.describe([[1.0] * 1000, [2.0], [2.0], [2.0], [3.0]]).median == 2


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (1.03, 1.5, "slower"),
        (0.5, 0.97, "faster"),
        (1.01, 1.04, "same"),
        (1.01, 1.06, "inconclusive"),
        (0.9, 1.1, "inconclusive"),
    ],
)
def test_verdict_needs_the_whole_interval(low, high, expected):
    assert stats.verdict(low, high) == expected


def test_history_narrows_or_widens_the_allowance():
    def verdict(change, repeats):
        return stats.ratio(STEADY, [change * t for t in STEADY], stats.job_allowance(repeats)).verdict

    assert verdict(1.07, []) == "inconclusive"
    assert verdict(1.07, [STEADY * 4]) == "slower"
    assert verdict(1.2, []) == "slower"
    assert verdict(1.2, [[8, 10, 12, 9, 13]]) == "inconclusive"


@pytest.mark.parametrize("rounds", [5, 12, 1000])
def test_drift_is_the_change_from_first_to_last(rounds):
    assert stats.drift(np.geomspace(10, 11, rounds)) == pytest.approx(0.1, abs=0.005)
    assert stats.drift(np.geomspace(10, 9, rounds)) == pytest.approx(-0.1, abs=0.005)
    assert stats.drift(np.geomspace(10, 10.1, rounds)) is None


def test_one_slow_round_is_no_drift():
    assert stats.drift([*STEADY, 20]) is None
    assert stats.drift([10] * 8) is None


def test_warming_needs_the_rounds_to_agree():
    settling, flat = [12, 12, 11, 10, 10, 10], [10] * 6
    assert stats.warming([settling] * 5) == pytest.approx(10 / 12 - 1)
    assert stats.warming([settling, flat, flat, flat, flat]) is None
    assert stats.warming([[12, 10]] * 5) is None
