"""What the intervals promise, in seeded simulations under the real stopping rule."""

import functools
import itertools
import math

import numpy as np
import pytest

from orchestrator import stats

TRIALS = 2000
BUDGET_ROUNDS = 20

# Each has median 0 and a deviation near 1.
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.exponential(size=size) - math.log(2),
    "heavy": lambda rng, size: (rng.lognormal(0, 0.8, size) - 1) / 1.3,
}
NOISES = [("skewed", 0.01), ("skewed", 0.03), ("heavy", 0.02), ("normal", 0.01), ("normal", 0.02)]


@functools.cache
def runs(shape, noise):
    """The round medians of runs whose true median is 1, with skewed noise within rounds too."""
    rng = np.random.default_rng(0)
    between = noise * SHAPES[shape](rng, (TRIALS, BUDGET_ROUNDS, 1))
    within = noise * SHAPES["skewed"](rng, (TRIALS, BUDGET_ROUNDS, 15))
    return [stopped(medians) for medians in np.median(np.exp(between + within), axis=2).tolist()]


def stopped(medians):
    return next(medians[:n] for n in itertools.count(1) if stats.stop_reason(medians[:n], n, BUDGET_ROUNDS))


def ratios(shape, noise, change):
    pairs = itertools.pairwise(runs(shape, noise))
    return [stats.ratio(a, [change * time for time in b], None) for a, b in pairs]


@pytest.mark.parametrize(("shape", "noise"), NOISES)
def test_interval_covers_the_true_median(shape, noise):
    intervals = map(stats.median_interval, runs(shape, noise))
    assert np.mean([each.low <= 1 <= each.high for each in intervals]) >= 0.93


@pytest.mark.parametrize(("shape", "noise"), NOISES)
def test_ratio_covers_the_truth_and_rarely_finds_a_change_that_is_not_there(shape, noise):
    found = ratios(shape, noise, 1.0)
    assert np.mean([each.ci_low <= 1 <= each.ci_high for each in found]) >= 0.93
    assert np.mean([each.verdict in ("faster", "slower") for each in found]) <= 0.01


@pytest.mark.parametrize("shape", ["skewed", "normal"])
def test_five_percent_change_under_one_percent_noise_is_found(shape):
    assert np.mean([each.verdict == "slower" for each in ratios(shape, 0.01, 1.05)]) >= 0.95


@pytest.mark.parametrize(("job_noise", "repeats"), [(0.03, 0), (0.08, 10)])
def test_variation_between_jobs_is_not_called_a_change(job_noise, repeats):
    rng = np.random.default_rng(1)
    fooled, fooled_without = [], []
    for a, b in itertools.pairwise(runs("skewed", 0.01)[:500]):
        of_a, of_b, *others = np.exp(job_noise * SHAPES["skewed"](rng, 2 + repeats))
        a, b = np.multiply(a, of_a), np.multiply(b, of_b)
        fooled.append(stats.ratio(a, b, stats.job_allowance([others])).verdict in ("faster", "slower"))
        fooled_without.append(stats.ratio(a, b, None).verdict in ("faster", "slower"))
    assert np.mean(fooled) <= 0.07
    assert np.mean(fooled_without) > 0.2


def test_steady_runs_are_rarely_said_to_drift():
    assert np.mean([stats.drift(run) is not None for run in runs("skewed", 0.03)]) <= 0.03


def apart(job_noise, round_noise, cells, seed):
    """One job's cells against another's, with no history. Half the variance is common to a job."""
    rng = np.random.default_rng(seed)
    pool = runs("skewed", round_noise)
    shifts = job_noise * (rng.normal(size=(2, 1)) + rng.normal(size=(2, cells))) / math.sqrt(2)
    sides = [[np.multiply(pool[rng.integers(TRIALS)], math.exp(x)) for x in side] for side in shifts]
    return [stats.ratio(a, b, stats.job_allowance((), (a, b))) for a, b in zip(*sides, strict=True)]


def test_restless_rounds_widen_the_allowance_of_a_host_with_no_history():
    rng = np.random.default_rng(2)
    fooled, fooled_by_guess = [], []
    for _ in range(500):
        a, b = np.exp(rng.normal(0, 0.07, (2, 1)) + rng.normal(0, 0.07, (2, BUDGET_ROUNDS)))
        fooled.append(stats.ratio(a, b, stats.job_allowance((), (a, b))).verdict in ("faster", "slower"))
        fooled_by_guess.append(stats.ratio(a, b, stats.job_allowance()).verdict in ("faster", "slower"))
    assert np.mean(fooled) <= 0.05 < np.mean(fooled_by_guess)


def test_slow_spells_of_a_steady_host_are_learnt_from_history():
    history = [1.27 if job % 12 == 0 else 1 + job % 5 / 1000 for job in range(48)]
    run = runs("skewed", 0.01)[0]
    assert stats.ratio(run, np.multiply(run, 1.27), stats.job_allowance([history])).verdict == "inconclusive"


@pytest.mark.parametrize("cells", [1, 20])
def test_gate_rarely_cries_wolf_and_finds_a_fifth_in_one_cell(cells):
    alarms, finds = [], []
    for seed in range(200):
        (low, high), *others = [(each.ci_low, each.ci_high) for each in apart(0.02, 0.01, cells, seed)]
        alarms.append(any(stats.slowdowns([(low, high), *others])))
        finds.append(stats.slowdowns([(1.2 * low, 1.2 * high), *others])[0])
    assert np.mean(alarms) <= 0.05
    assert np.mean(finds) >= (0.95 if cells == 1 else 0.6)
