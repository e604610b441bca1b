"""Hidden states, and the output layer apart from them."""

import pytest
import torch

from counterpoint.model.split import SplitModel
from support.models import random_model


@pytest.mark.parametrize(
    ("family", "overrides"),
    [
        ("llama", {}),
        ("phi", {}),
        ("gemma2", {}),
        ("granite", {"logits_scaling": 6.0}),
        ("cohere", {"logit_scale": 0.07}),
    ],
)
def test_the_two_halves_give_the_models_logits(family, overrides):
    transformer, token_ids = random_model(family, vocab_size=300, **overrides), torch.arange(9)[None]
    expected = transformer(token_ids).logits[0]
    model = SplitModel(transformer)
    hidden_states, output = model.forward(input_ids=token_ids)
    assert (hidden_states.shape, output.logits.numel()) == ((9, transformer.config.hidden_size), 0)
    torch.testing.assert_close(model.logits(hidden_states), expected, atol=1e-4, rtol=1e-4)
    some = torch.tensor([7, 3])
    torch.testing.assert_close(model.logits_at(hidden_states, some), expected[:, some], atol=1e-4, rtol=1e-4)
