"""The operator's floors."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterpoint.objectives.preference import MIN_SHARE, shares_of
from counterpoint.prepare.policy import raise_to_floors


@given(
    st.dictionaries(st.sampled_from("abcd"), st.floats(0.001, 1), min_size=1),
    st.dictionaries(st.sampled_from("abc"), st.floats(0.001, 1 / 3), min_size=1),
)
def test_floors_hold_and_the_other_shares_keep_their_proportions(weights, floors):
    shares = shares_of(weights, "abcd", ())
    lifted = raise_to_floors(shares, floors)
    assert math.fsum(lifted.values()) == pytest.approx(1, abs=4 * MIN_SHARE)
    assert all(lifted[name] >= floor for name, floor in floors.items())
    scales = [share / shares[name] for name, share in lifted.items() if share > floors.get(name, 0)]
    assert not scales or min(scales) == pytest.approx(max(scales))
