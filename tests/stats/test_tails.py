"""Percentiles of requests that wait in a queue."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from orch_worker.scenarios.arrivals import is_surely_rare
from orchestrator import stats


def _queue(draw, count, load):
    """The latencies of Poisson arrivals at one server, which takes 1 for each."""
    walk = np.cumsum(1 - draw.exponential(1 / load, count))
    return 1 + walk - np.minimum.accumulate(np.minimum(walk, 0))


def test_interval_of_a_queues_p99_covers_the_truth():
    draw = np.random.default_rng(0)
    truth = np.quantile(_queue(draw, 2_000_000, 0.7), 0.99)
    found = [stats.quantile_interval([_queue(draw, 2000, 0.7) for _ in range(5)], 0.99) for _ in range(300)]
    assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.92


@given(st.lists(st.integers(1, 200), min_size=2, max_size=6), st.sampled_from([0.5, 0.99]))
def test_percentile_is_known_only_with_enough_samples(sizes, share):
    found = stats.quantile_interval([np.random.default_rng(n).exponential(1, n) for n in sizes], share)
    assert (found is None) == (sum(sizes) < {0.5: 7, 0.99: 459}[share])
    assert found is None or found.low <= found.center <= found.high


@given(st.integers(0, 60), st.integers(1, 8000))
def test_verdict_without_loadgen_is_the_binomial_test(late, count):
    assert is_surely_rare(late, count) == (binom.cdf(late, count, 0.01) < 0.01)
