import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import stats


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], []),
        ([10, 10, 20, 20, 20], []),
        ([10] * 30, []),
        ([10] * 3 + [12] * 3, [3]),
        ([10] * 8 + [13] * 5 + [10] * 8, [8, 13]),
        ([10] * 3 + [12] * 3 + [14.4] * 4, [3, 6]),
        ([10] * 3 + [12] * 3 + [10] * 3, [3, 6]),
        ([10, 10.1, 9.9, 12, 12.1, 11.9, 14.5, 14.3, 14.4, 17.2, 17.4, 17.3], [3, 6, 9]),
        ([10] * 8 + [10.2] * 8, []),
        ([10] * 8 + [50, 50] + [10] * 8, []),
        ([50] + [10] * 12 + [50], []),
    ],
)
def test_a_change_is_a_level_that_is_large_enough_and_lasts(values, expected):
    assert stats.change_points(values) == expected


@pytest.mark.parametrize("length", [10, 60])
def test_skewed_noise_is_no_change_and_a_step_in_it_is_placed_exactly(length):
    noise = np.random.default_rng(0).exponential(size=(200, length))
    step = np.where(np.arange(length) < length // 2, 1, 1.2)
    assert np.mean([bool(stats.change_points(np.exp(0.05 * row))) for row in noise]) <= 0.05
    assert np.mean([stats.change_points(np.exp(0.02 * row) * step) == [length // 2] for row in noise]) >= 0.9


@given(st.lists(st.floats(1e-4, 1e5), min_size=6, max_size=60))
def test_every_level_has_three_values(values):
    bounds = [0, *stats.change_points(values), len(values)]
    assert all(end - start >= 3 for start, end in itertools.pairwise(bounds))
