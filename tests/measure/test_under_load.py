"""The search for the highest rate."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.measure.under_load import Search


def found(search, in_trials, in_runs):
    """The rate that a search ends on, given the highest that holds in a trial and in a whole run."""
    while (rate := search.rate) and not (search.confirming and rate <= in_runs):
        search = search.after(rate, rate <= (in_runs if search.confirming else in_trials))
    return rate


@given(st.floats(1, 1e5), st.floats(0, 1), st.floats(0.3, 1))
def test_search_ends_on_a_confirmed_rate_near_the_highest(capacity, share, stricter):
    highest = capacity * share * stricter
    if (rate := found(Search.up_to(capacity, 1, 2), capacity * share, highest)) is None:
        assert highest < 0.2 * capacity
    else:
        assert 0.83 * highest <= rate <= highest


@pytest.mark.parametrize(
    ("capacity", "streams", "highest"),
    [(8 * 100, 8, 70), (500_000, 1, 20_000)],
    ids=["streams take turns on a card", "the sender is the limit"],
)
def test_search_finds_a_rate_far_under_what_batches_alone_suggest(capacity, streams, highest):
    assert 0.83 * highest <= found(Search.up_to(capacity, streams, 2), highest, highest) <= highest
