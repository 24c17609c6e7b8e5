"""Winograd's inner product adds inputs to weights, so it must keep its digits whatever their sizes."""

import numpy as np
import pytest

from orchestrator.compiler.schedules.backend import Backend
from tests.compiler.cases import Cases, can_run, rules

ZEN = "llvm -mcpu=x86-64-v4 -model=zen"
pytestmark = can_run("avx512f", "avx512vl", "avx512bw")


def products(tmp_path, pairs):
    """Each pair's product, which must not have come from another rule."""
    c = Cases()
    for left, right in pairs:
        c.expect(c.op("MatMul", c.given(left.astype(np.float32)), c.constant(right.astype(np.float32))))
    kernels, results = c.run(tmp_path, ZEN)
    assert rules(kernels) == {"inner_product"}
    return results


@pytest.mark.parametrize("drawn", [False, True])
def test_products_of_any_size_are_right(drawn, tmp_path, monkeypatch):
    c, default = Cases(seed=drawn), Backend.select

    def select(backend, spec, machine):
        rule, _ = default(backend, spec, machine)
        return rule, c.pick(*rule.candidates(spec, machine))

    if drawn:
        monkeypatch.setattr(Backend, "select", select)
    for rows, depth, columns in [(16, 48, 64), (17, 49, 65), (197, 50, 70), (49, 383, 334), (300, 770, 97)]:
        x = c.op("Transpose", c.input(depth, rows)) if rows == 197 else c.input(rows, depth)
        y = c.op("Add", c.op("MatMul", x, c.weights(depth, columns)), c.input(rows, columns))
        c.expect(c.op("Relu", y), note=f"{rows=}")
    c.expect(c.op("Conv", c.image(2, 96, 7, 5), c.weights(80, 96, 1, 1), c.weights(80)))
    assert rules(c.check(tmp_path, ZEN, tolerance=5e-6)) == {"inner_product", "elementwise"}


def test_each_result_keeps_its_digits_beside_far_larger_rows_columns_and_channels(tmp_path):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((40, 1024)), rng.standard_normal((1024, 96))
    rows, channels, columns = (10 ** rng.uniform(-8, 8, size) for size in ((40, 1), 1024, 96))
    first = np.arange(1024) == 0
    pairs = [
        (x, w),
        (np.maximum(x, 0), w),
        (x + 100, np.abs(w)),
        (x * rows, w * columns),
        (x * channels, w),
        (x, w * channels[:, None]),
        (x * channels * rows, w / channels[:, None] * columns),
        (x * 1e30, w * 1e-30),
        (x * 1e-30, w * 1e30),
        (x * 1e30, w),
        (x * 1e-30, w),
        (x * 1e-39, w),
        (x * 1e-10, w * 5e37),
        (np.where(first, -3e38, x * 1e-7), np.where(first[:, None], 0.5 * np.eye(1, 96), w)),
        (np.where(first, -3e38, x), w * np.where(first, 0.06, 0.02)[:, None]),
    ]
    pairs = [tuple(each.astype(np.float32).astype(float) for each in pair) for pair in pairs]
    for number, ((x, w), found) in enumerate(zip(pairs, products(tmp_path, pairs), strict=True)):
        assert (np.abs(found - x @ w) <= 3e-6 * (np.abs(x) @ np.abs(w))).all(), number


def test_a_row_with_outliers_keeps_five_digits_of_its_largest_result(tmp_path):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((40, 1024)), rng.standard_normal((1024, 96))
    x *= np.where(rng.random(x.shape) < 0.003, 1e4, 1)
    (found,) = products(tmp_path, [(x, w)])
    assert (np.abs(found - x @ w).max(1) <= 1e-5 * np.abs(x @ w).max(1)).all()


def test_sparse_weights_keep_small_terms_apart_from_large_ones(tmp_path):
    """As a mel filter bank must, whose logarithm is taken."""
    rng = np.random.default_rng(0)
    power = 10 ** rng.uniform(-10, 6, (30, 201))
    bank = np.maximum(0, 1 - np.abs(np.arange(201)[:, None] - np.linspace(2, 198, 80)) / 3)
    picks = np.hstack([rng.standard_normal((201, 79)), np.eye(201)[:, :1]])
    bands, picked = products(tmp_path, [(power, bank), (power, picks)])
    assert bands == pytest.approx(power @ bank, rel=1e-6, abs=0)
    assert np.array_equal(picked[:, -1], power[:, 0].astype(np.float32))


def test_zeros_stay_zeros_and_what_is_not_finite_stays_in_its_row_or_column(tmp_path):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((20, 100)), rng.standard_normal((100, 64))
    x[3], w[:, 5], w[7], x[:, 7] = 0, 0, 0, 1e20
    broken, masked = x.copy(), w.copy()
    broken[1, 2], broken[8, 90], masked[0, 9] = np.nan, np.inf, -np.inf
    plain, by_row, by_column = products(tmp_path, [(x, w), (broken, w), (x, masked)])
    assert not plain[3].any()
    assert not plain[:, 5].any()
    assert plain == pytest.approx(x @ w, abs=1e-4)
    with np.errstate(invalid="ignore"):
        assert by_row == pytest.approx(broken @ w, abs=1e-4, nan_ok=True)
        assert by_column == pytest.approx(x @ masked, abs=1e-4, nan_ok=True)


def test_lookups_and_sums_of_whole_numbers_are_exact(tmp_path):
    rng = np.random.default_rng(0)
    one_hot, table = np.eye(1000)[rng.integers(1000, size=19)], rng.random((1000, 64), np.float32)
    counts, whole = rng.integers(256, size=(19, 200)), rng.integers(-200, 200, (200, 64))
    looked_up, summed = products(tmp_path, [(one_hot, table), (counts, whole)])
    assert np.array_equal(looked_up, one_hot @ table)
    assert np.array_equal(summed, counts @ whole)


def test_large_features_leave_alone_the_columns_that_ignore_them(tmp_path):
    rng, pairs = np.random.default_rng(0), []
    for features, ignoring, weight in [(1, 60, 0), (1, 1, 0), (7, 30, 1e-6), (50, 1, 0), (90, 30, 0)]:
        x, w = rng.standard_normal((21, 96), np.float32), rng.standard_normal((96, 64), np.float32)
        x[::5, :features], w[:features, :ignoring] = 1.7e9, weight
        pairs.append((x.astype(float), w.astype(float)))
    for (x, w), found in zip(pairs, products(tmp_path, pairs), strict=True):
        assert (np.abs(found - x @ w) <= 3e-6 * (np.abs(x) @ np.abs(w))).all()


def test_columns_that_nearly_ignore_loud_features_keep_their_digits(tmp_path):
    """As after soft pruning, or behind two groups of features that are joined."""
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((24, 768)), rng.standard_normal((768, 128))
    blocks = np.kron(np.eye(2), np.ones((384, 64)))
    pairs = [
        (x * np.repeat([1, quiet], 384), np.where(blocks, w, weak * others))
        for quiet in (1e-2, 1e-4)
        for weak in (0.002, 0.01, 0.02)
        for others in (w, np.sign(w))
    ]
    for number, ((x, w), found) in enumerate(zip(pairs, products(tmp_path, pairs), strict=True)):
        assert (np.abs(found - x @ w) <= 3e-6 * (np.abs(x) @ np.abs(w))).all(), number


def test_even_rows_are_paired_and_others_round_as_the_plain_rule_does(tmp_path):
    c = Cases()
    x, w = c.random(16, 96), c.weights(96, 64)
    c.expect(*(c.op("MatMul", c.given(each), w) for each in (x, x + 1e9 * np.eye(16, 96, dtype=np.float32))))
    (other := tmp_path / "plain").mkdir()
    (even, uneven), plain = c.run(tmp_path, ZEN)[1], c.run(other, "llvm -mcpu=x86-64-v4")[1]
    assert not np.array_equal(even, plain[0])
    assert np.array_equal(uneven, plain[1])


@pytest.mark.parametrize("target", ["llvm -mcpu=x86-64-v4", "llvm -mcpu=x86-64-v3 -model=zen"])
def test_other_cores_multiply_as_usual(target, tmp_path):
    c = Cases()
    c.expect(c.op("MatMul", c.input(32, 96), c.weights(96, 64)))
    assert rules(c.check(tmp_path, target)) == {"matmul"}
