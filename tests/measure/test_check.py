import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from orchestrator.measure.check import TOLERANCE, bounds_of, check_outputs, rounding_of

SCALES = st.integers(-20, 20).map(lambda power: 10.0**power)
SEEDS = st.integers(0, 1000)


def status(actual, expected):
    return check_outputs([np.asarray(actual)], [np.asarray(expected)], "fp32", "reference").status


def outputs(seed, scale):
    return (np.random.default_rng(seed).standard_normal(100) * scale).astype("float32")


@given(SEEDS, SCALES)
@example(0, 1e9)
@example(1, 1e10)
@example(2, 1e12)
def test_rounding_passes_at_any_scale(seed, scale):
    expected = outputs(seed, scale)
    assert status(expected + outputs(seed + 1, scale * 2e-5), expected) == "passed"


@given(SEEDS, SCALES)
def test_zeros_nan_and_one_bad_value_fail_at_any_scale(seed, scale):
    expected = outputs(seed, scale)
    nudged = expected.copy()
    nudged[seed % 100] += 0.02 * scale
    for actual in (np.zeros_like(expected), np.full_like(expected, np.nan), nudged, expected * 1.01):
        assert status(actual, expected) == "failed"


def test_a_constant_cannot_pass_for_values_that_barely_vary():
    assert status(np.full(100, 1000.0), 1000 + outputs(0, 0.1)) == "failed"


def test_a_mask_value_excuses_nothing():
    assert status([-1e9, 0.0, 0.0], [-1e9, 1.0, 2.0]) == "failed"
    assert status([-1e9, -3e38, 0.0, 0.0], [-1e9, -3e38, 1.0, 2.0]) == "failed"


def test_one_small_value_does_not_make_a_large_tensor_a_mask():
    expected = np.append(outputs(0, 1e12), np.float32(1))
    assert status(expected + 1e7, expected) == "passed"


@pytest.mark.parametrize("values", [[0.0, 0.0], [np.nan, 1.0], []])
def test_a_reference_that_proves_nothing_is_never_a_pass(values):
    assert status(values, values) == "skipped"


@pytest.mark.parametrize(
    ("actual", "expected", "verdict"),
    [
        ([1.0, -np.inf], [1.0, -np.inf], "passed"),
        ([1.0, np.inf], [1.0, -np.inf], "failed"),
        ([1.0, 1.0], [0.0, 0.0], "failed"),
        ([[1.0, 2.0]], [1.0, 2.0], "failed"),
        ([100000, 2], [100001, 2], "failed"),
        ([True, False], [True, False], "passed"),
        (3.0, 3.0, "passed"),
    ],
)
def test_infinities_shapes_and_integers_must_be_exact(actual, expected, verdict):
    assert status(actual, expected) == verdict


def test_every_output_counts():
    good = outputs(0, 1)
    assert check_outputs([good, good], [good, -good], "fp32", "x").reason.startswith("output 1")
    assert check_outputs([good], [good, good], "fp32", "x").status == "failed"


def head(seed, across):
    """Four coordinates and ten scores for each of 200 anchors, and which of those values are scores."""
    rng = np.random.default_rng(seed)
    table = np.c_[rng.uniform(0, 640, (200, 4)), rng.random((200, 10)) ** 4].astype("float32")
    scores = np.broadcast_to(np.arange(14) >= 4, table.shape)
    return (table.T[None], scores.T[None]) if across else (table, scores)


@given(SEEDS, st.booleans(), st.sampled_from(["fp32", "tf32", "fp16"]))
def test_coordinates_excuse_no_error_in_the_scores_beside_them(seed, across, precision):
    (expected, scores), tolerance = head(seed, across), TOLERANCE[precision]
    for by, verdict in ((1 + tolerance / 2, "passed"), (1 + 2.5 * tolerance, "failed")):
        actual = np.where(scores, by, 1) * expected + ~scores * 100 * tolerance
        assert check_outputs([actual], [expected], precision, "").status == verdict


@pytest.mark.parametrize("across", [False, True])
def test_each_column_is_allowed_its_own_rounding_and_a_quantized_step(across):
    expected, scores = head(0, across)
    rounding = rounding_of([expected, expected + np.where(scores, 0.002, 2)])

    def passes(error, rounding):
        bounds = [bounds_of(expected, TOLERANCE["fp32"], rounding)]
        return check_outputs([expected + error * scores], [expected], "fp32", "", bounds).status == "passed"

    assert passes(0.004, rounding) and not passes(0.02, rounding) and passes(1, rounding.in_steps_of(1))


@given(SEEDS, st.integers(1, 64), st.integers(2, 300), st.sampled_from([0.1, 20, 1000]))
def test_logits_that_are_small_by_chance_have_the_bounds_of_the_rest(seed, batch, classes, scale):
    logits = np.tile(np.random.default_rng(seed).normal(0, scale, classes), (batch, 1)).astype("float32")
    assert not bounds_of(logits, TOLERANCE["fp16"]).columns
