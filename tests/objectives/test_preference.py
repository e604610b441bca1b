"""From weights to shares."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterpoint import RequestError
from counterpoint.objectives.preference import MIN_SHARE, parse_weights, shares_of


@given(st.dictionaries(st.sampled_from("abcd"), st.floats(0, allow_infinity=False)).filter(lambda w: any(w.values())))
def test_shares_sum_to_one_in_proportion(weights):
    shares, largest = shares_of(weights, "abcd", ()), max(weights, key=weights.get)
    assert math.fsum(shares.values()) == pytest.approx(1)
    for name, weight in weights.items():
        ratio = weight / weights[largest]
        assert shares[name] / shares[largest] == pytest.approx(ratio) if name in shares else ratio < 4 * MIN_SHARE
    assert min(shares.values()) >= MIN_SHARE


def test_weights_as_people_type_them():
    assert parse_weights(" a = 1,  b=.5 c=2e0, ") == {"a": 1, "b": 0.5, "c": 2}
    for text in ("", "a", "a=x", "a=1,a=2", "a=0,5"):
        with pytest.raises(RequestError):
            parse_weights(text)
