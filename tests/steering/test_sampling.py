"""Temperature and truncation against transformers' own processors, and the draw against its distribution."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from counterpoint.steering import sampling

SIZE = 200


def column(value):
    return torch.tensor([[float(value)]])


@given(
    st.integers(0, 999), st.floats(0.3, 2), st.sampled_from([1, 5, 50, SIZE]), st.sampled_from([0.1, 0.6, 0.95, 1.0])
)
def test_truncation_keeps_what_transformers_keeps(seed, temperature, top_k, top_p):
    logits = 2 * torch.randn(1, SIZE, generator=torch.Generator().manual_seed(seed))
    expected = logits
    for warper in (TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k), TopPLogitsWarper(top_p)):
        expected = warper(None, expected)
    probs, limits = sampling.temper(logits, column(temperature)), (column(top_k), column(top_p))
    for width in (SIZE, sampling.truncation_width(probs, *limits)):
        kept = probs * (probs >= sampling.truncation_floor(probs, *limits, width))
        torch.testing.assert_close(kept / kept.sum(), expected.softmax(-1))


def test_draws_follow_the_distribution_and_skip_what_is_cut():
    probs = torch.tensor([[0.0, 0.05, 0.45, 0.0, 0.3, 0.15, 0.05]]).expand(9001, -1)
    drawn = sampling.draw(probs, column(0.1), torch.linspace(0, 1, 9001)[:, None])
    counts = drawn.flatten().bincount(minlength=7)
    torch.testing.assert_close(counts, torch.tensor([0, 0, 4500, 0, 3000, 1500, 0]), atol=2, rtol=0)
    assert counts[[0, 1, 3, 6]].sum() == 0
