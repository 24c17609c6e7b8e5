"""The search for the highest rate."""

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.measure.under_load import Search


@given(st.floats(1, 1e5), st.floats(0, 1), st.floats(0.3, 1))
def test_search_ends_on_a_confirmed_rate_near_the_highest(capacity, share, stricter):
    search, highest = Search(capacity, 0, capacity), capacity * share * stricter
    for _ in range(25):
        rate = search.rate
        if rate is None or (search.confirming and rate <= highest):
            break
        search = search.after(rate, rate <= (highest if search.confirming else capacity * share))
    if rate is None:
        assert highest < 0.15 * capacity
    else:
        assert min(0.84 * highest, 0.89 * highest - capacity / 30) <= rate <= highest
