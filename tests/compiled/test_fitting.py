"""Fitting a map, on made-up states whose true map is known."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from counterpoint.compiled.fitting import States, fit
from counterpoint.protocol.job import LEAST_FIDELITY

WIDTH, VOCABULARY = 24, 300


def fitted(seed, difference_of):
    torch.manual_seed(seed)
    output_layer = torch.nn.Linear(WIDTH, VOCABULARY).requires_grad_(False)

    def states(count):
        experts = 1 + 3 * torch.randn(count, WIDTH)
        return States(experts, experts - difference_of(experts), experts.clone(), torch.arange(count) % 32)

    factors, fidelity = fit(states(2000), held_out := states(200), output_layer)
    predicted = factors.to_map(output_layer, held_out.experts).contrasts(held_out.experts, None)
    return fidelity, predicted, output_layer(held_out.experts) - output_layer(held_out.adversaries)


@settings(max_examples=5)
@given(st.integers(0, 999))
def test_a_linear_contrast_is_recovered_at_its_full_size(seed):
    matrix = torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(seed)) / WIDTH
    fidelity, predicted, true = fitted(seed, lambda experts: experts @ matrix + 0.5)
    assert 0.95 < fidelity < 1.05
    assert (predicted - true).norm() < 0.15 * true.norm()


@settings(max_examples=5)
@given(st.integers(0, 999))
def test_a_contrast_that_the_state_does_not_foretell_is_rejected(seed):
    assert fitted(seed, torch.randn_like)[0] < LEAST_FIDELITY


def test_no_contrast_at_all_gives_a_map_that_predicts_none():
    assert not fitted(0, torch.zeros_like)[1].any()
