import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.compiler.records import META, Choice, Trial
from orchestrator.compiler.search.values import DesignSpace, TuningTask
from orchestrator.measure.values import CandidateBatch, Side
from orchestrator.tuning import ab_test
from orchestrator.tuning.cost_model import CostModel
from orchestrator.tuning.search import KernelSearch, little_to_gain, next_batches
from orchestrator.values import Kernel

SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
GRID = [Choice.of("rule", {"a": a, "b": b, "c": c}) for a, b, c in itertools.product(SIZES, repeat=3)]


def search(key="k", share=1.0, choices=GRID, meta=False):
    space = DesignSpace(TuningTask(key), choices[0] if choices else None, [choices] if choices else [], meta)
    return KernelSearch(Kernel(key, "ruled", (), "", 1, 0, key), space, share)


def run_heat(ask, ratio=lambda choice: 1.1, seconds=1.0):
    ask.search.note([Trial("k", choice, "timed", ratio(choice), 1.0) for choice in ask.choices])
    ask.search.settle(ask, CandidateBatch("k", None, dict.fromkeys(ask.choices)), seconds)


def test_the_first_heat_has_promising_candidates_of_every_rule():
    other = [Choice.of("other", {"n": n}) for n in range(50)]
    first = CostModel([GRID, other]).next({GRID[0]: 1.0}, (), 6)
    assert other[0] in first
    assert any(choice in GRID[1:20] for choice in first)


def test_the_search_finds_a_best_that_the_rule_ranked_low():
    def ratio(choice):
        logs = np.log2(list(json.loads(choice.params).values()))
        return 0.7 * math.exp(0.012 * np.square(logs - (4, 3, 2)).sum())

    one = search()
    for _ in range(10):
        run_heat(one.ask(6), ratio)
    best = min(GRID, key=ratio)
    assert GRID.index(best) > 250
    assert ratio(one.finalists()[0]) <= 1.015 * ratio(best)


@given(st.integers(1, 40), st.integers(1, 6), st.integers(1, 4))
def test_every_candidate_is_asked_for_once_whatever_is_in_flight(size, count, at_once):
    one, asked = search(choices=GRID[:size]), []
    while asks := next_batches([one], at_once, count * at_once):
        asked += [choice for ask in asks for choice in ask.choices]
        for ask in asks:
            run_heat(ask)
    assert sorted(asked) == sorted(GRID[1:size])


def test_seconds_go_where_the_time_is_and_every_kernel_gets_some():
    searches = [search("big", 0.75), search("small", 0.249), search("tiny", 0.001)]
    batches = dict.fromkeys(("big", "small", "tiny"), 0)
    for _ in range(41):
        (ask,) = next_batches(searches, 1, math.inf)
        batches[ask.search.kernel.key] += 1
        run_heat(ask)
    assert batches == {"big": 30, "small": 10, "tiny": 1}


def test_metaschedule_takes_over_once_the_rules_are_exhausted():
    one = search(choices=GRID[:4], meta=True)
    rules, meta = next_batches([one], 5, math.inf)
    assert (len(rules.choices), meta.choices, meta.count) == (3, (), 6)


def test_candidates_lost_in_flight_are_asked_for_again_but_not_for_ever():
    one, asked = search(), []
    while asks := next_batches([one], 1, math.inf):
        asked.append(asks[0].choices)
        one.settle(asks[0], None, 1.0)
    assert asked == [asked[0]] * 3


def test_a_resumed_search_repeats_nothing_and_drops_what_is_no_candidate():
    one, earlier = search(choices=GRID[:8]), [*GRID[1:5], Choice.of("gone", {}), Choice.of(META, {})]
    one.resume([Trial("k", choice, "timed", 0.5, 1.0) for choice in earlier])
    assert sorted(one.ask(6).choices) == sorted(GRID[5:8])
    assert Choice.of("gone", {}) not in one.trials


@pytest.mark.parametrize(
    ("status", "ratio", "wins"),
    [("checked", 0.9, True), ("checked", 0.995, False), ("timed", 0.5, False), ("wrong", 0.5, False)],
)
def test_only_a_checked_and_faster_finalist_challenges(status, ratio, wins):
    one = search()
    one.note([Trial("k", GRID[1], status, ratio, 1.0)])
    assert one.challenger([GRID[1]]) == (GRID[1] if wins else None)


def test_the_default_challenges_a_record_that_has_fallen_behind_it():
    one = search()
    one.present = GRID[1]
    one.note([Trial("k", GRID[1], "checked", 1.5, 1.0), Trial("k", GRID[2], "checked", 1.2, 1.0)])
    assert one.challenger([GRID[2]]) is None


def side(rng, rest=10.0, **kernels):
    times = {key: ms * rng.normal(1, 0.01, 20) for key, ms in kernels.items()}
    return Side(list(rest + sum(times.values())), {key: list(ms) for key, ms in times.items()}, [])


def test_only_kernels_that_win_inside_the_model_are_kept():
    rng = np.random.default_rng(0)
    present, challenger = side(rng, a=1, b=1, c=1), side(rng, a=0.9, b=1, c=3)
    assert ab_test.winners(present, challenger, "abc") == ["a"]


def test_no_kernel_is_kept_if_the_rest_of_the_model_pays_for_it():
    rng = np.random.default_rng(0)
    assert ab_test.winners(side(rng, a=1), side(rng, rest=10.5, a=0.9), "a") == []


def test_an_equal_kernel_seldom_wins_by_chance():
    rng = np.random.default_rng(0)
    assert sum(bool(ab_test.winners(side(rng, a=1), side(rng, a=1), "a")) for _ in range(300)) <= 6


@pytest.mark.parametrize(("ratio", "little"), [(1.1, True), (0.985, True), (0.9, False)])
def test_there_is_little_to_gain_only_after_a_fair_trial_finds_little(ratio, little):
    large, small = search(share=0.95), search(share=0.05)
    for _ in range(3):
        assert not little_to_gain([large, small])
        run_heat(large.ask(6), lambda choice: ratio)
    assert little_to_gain([large, small]) == little

    again = search(share=0.95)
    again.resume(large.trials.values())
    assert not little_to_gain([again, small])


@pytest.mark.parametrize(("status", "again"), [("checked", 1.0), ("dropped", 0.95)])
def test_a_lead_no_greater_than_those_that_proved_to_be_luck_is_no_reason_to_go_on(status, again):
    one, noise = search(), itertools.cycle(np.linspace(0.94, 1.06, 18))
    for _ in range(6):
        run_heat(one.ask(6), lambda choice: next(noise))
    assert not little_to_gain([one])
    one.note([Trial("k", choice, status, again, 1.0) for choice in one.finalists()])
    assert one.finalists() and little_to_gain([one])
    run_heat(one.ask(1), lambda choice: 0.85)
    assert not little_to_gain([one])


def test_a_kernel_without_a_rule_is_never_given_up_early():
    one = search(choices=[], meta=True)
    one.note([Trial("k", Choice.of(META, n), "timed", 1.1, 1.0) for n in range(50)])
    assert not little_to_gain([one])
