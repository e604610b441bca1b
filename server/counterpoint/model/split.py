"""A transformers model in two halves: from tokens to hidden states, and from those to logits."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from counterpoint.errors import StartupError
from counterpoint.kernels.linears import is_plain_linear

IMPOSSIBLE_LOGIT = -30_000.0  # finite, even in float16, so that a difference of two logits stays a number
_TINY, _HUGE = 2.0**-10, 2.0**60


class _Intercept(nn.Module):
    """Stands where the output layer did. It keeps what that would have been given, and hands back no logits."""

    def __init__(self, output_layer: nn.Module) -> None:
        super().__init__()
        self.output_layer = output_layer  # still a part of the model, so kernels can swap it
        self.hidden_states = torch.empty(0)
        self.stand_in: Tensor | None = None

    @property
    def weight(self) -> Any:
        """Some models read its dtype."""
        return self.output_layer.weight

    def forward(self, hidden_states: Tensor) -> Tensor:
        self.hidden_states = hidden_states
        return hidden_states[..., :0] if self.stand_in is None else self.stand_in


class SplitModel:
    """Families differ in what they do around the output layer, so that is observed rather than read from a config."""

    def __init__(self, transformer: Any, unused_ids: Sequence[int] = ()) -> None:
        """It changes `transformer`, which must still have an attention of its own."""
        self.transformer = transformer
        output_layer = transformer.get_output_embeddings()
        name = next(name for name, module in transformer.named_modules() if module is output_layer)
        self._intercept = _Intercept(output_layer)
        transformer.set_submodule(name, self._intercept)
        self._scale, self._soft_cap = 1.0, 0.0
        self._observe_scale_and_cap(len(output_layer.weight))
        self._unused_ids = torch.tensor(unused_ids, device=transformer.device) if unused_ids else None

    def forward(self, **inputs: Any) -> tuple[Tensor, Any]:
        """The hidden states that would yield logits, [rows, width], and the rest of the model's output."""
        output = self.transformer(**inputs)
        return self._intercept.hidden_states[0], output

    def logits(self, hidden_states: Tensor) -> Tensor:
        logits = self._scaled_and_capped(self._intercept.output_layer(hidden_states).to(hidden_states.device))
        return logits if self._unused_ids is None else logits.index_fill_(-1, self._unused_ids, IMPOSSIBLE_LOGIT)

    def logits_at(self, hidden_states: Tensor, token_ids: Tensor) -> Tensor:
        """[rows, tokens], from no more of the output layer than these tokens take, where its kind allows that."""
        layer: Any = self._intercept.output_layer
        if some_outputs := getattr(layer, "some_outputs", None):
            logits = some_outputs(hidden_states, token_ids)
        elif is_plain_linear(layer):
            bias = None if layer.bias is None else layer.bias[token_ids]
            logits = nn.functional.linear(hidden_states, layer.weight[token_ids], bias)
        else:
            logits = layer(hidden_states)[:, token_ids]
        return self._scaled_and_capped(logits)

    def _scaled_and_capped(self, logits: Tensor) -> Tensor:
        if self._scale != 1:
            logits = logits * self._scale
        return torch.tanh(logits / self._soft_cap) * self._soft_cap if self._soft_cap else logits

    def _observe_scale_and_cap(self, vocab_size: int) -> None:
        given = torch.linspace(-50, 50, vocab_size, device=self.transformer.device)
        given[0], given[1] = _TINY, _HUGE
        self._intercept.stand_in = given[None, None].clone()
        _, output = self.forward(input_ids=torch.zeros(1, 1, dtype=torch.long, device=given.device), use_cache=False)
        self._intercept.stand_in = None
        found = output.logits[0, 0].float()
        self._scale = float(f"{found[0] / _TINY:.6g}")  # without float32's noise, so that 1 stays 1
        self._soft_cap = float(found[1]) if found[1] < self._scale * _HUGE / 2 else 0.0
        if not torch.allclose(found, self._scaled_and_capped(given[: len(found)]), rtol=1e-2, atol=1e-3):
            kind = self.transformer.config.model_type
            raise StartupError(
                f"Models of type '{kind}' are not supported: they do more than scale or cap their logits."
            )
