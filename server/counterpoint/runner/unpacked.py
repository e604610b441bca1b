"""The runner for models whose contexts cannot share a forward pass: one context at a time, on transformers' cache."""

import inspect
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from counterpoint.kernels.reference import log_normalizers
from counterpoint.model.split import SplitModel
from counterpoint.protocol.step import Span, Step
from counterpoint.steering.predictions import OutputLayer

_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")  # by family, and by transformers' version


@dataclass
class _History:
    token_ids: list[int] = field(default_factory=list)
    cache: Any = None  # of all those tokens
    last_hidden_state: Tensor | None = None


class UnpackedRunner:
    """Feeds a context its whole prompt, then single tokens: not every recurrent layer can resume with several."""

    def __init__(self, model: SplitModel, use_cache: bool = True) -> None:
        self._model, self._use_cache = model, use_cache
        self.output_layer = OutputLayer(model.logits, model.logits_at, log_normalizers)
        self._arguments = inspect.signature(model.transformer.forward).parameters
        self._cache_argument = next((name for name in _CACHE_ARGUMENTS if name in self._arguments), "past_key_values")
        self._histories: defaultdict[int, _History] = defaultdict(_History)

    def run(self, step: Step, previous_samples: Tensor | None) -> Tensor:
        for context_id in step.released:
            self._histories.pop(context_id, None)
        rows = [row for span in step.spans for row in self._run_span(span)]
        return torch.stack(rows) if rows else torch.empty(0, 1)

    def touch_next_page(self, untouched: range) -> bool:
        return False

    def _run_span(self, span: Span) -> list[Tensor]:
        history = self._histories[span.context_id]
        token_ids = [*history.token_ids[: span.start], *span.token_ids]
        if not span.logit_count:
            self._advance(history, token_ids)
        ends = range(span.end - span.logit_count + 1, span.end + 1)
        return [self._advance(history, token_ids[:end]) for end in ends]

    def _advance(self, history: _History, token_ids: list[int]) -> Tensor:
        if token_ids == history.token_ids and history.last_hidden_state is not None:  # its choice sat a step out
            return history.last_hidden_state
        # A recurrent state cannot be rolled back, and a pass that fails may leave it half updated.
        cache = history.cache if token_ids[:-1] == history.token_ids else None
        history.token_ids, history.cache, history.last_hidden_state = token_ids, None, None
        start, device = 0 if cache is None else len(token_ids) - 1, self._model.transformer.device
        optional = {"position_ids": torch.arange(start, len(token_ids), device=device)[None], "logits_to_keep": 1}
        hidden_states, output = self._model.forward(
            input_ids=torch.tensor([token_ids[start:]], device=device),
            use_cache=self._use_cache,
            **{self._cache_argument: cache},
            **{name: value for name, value in optional.items() if name in self._arguments},
        )
        if self._use_cache:
            history.cache = next(output[name] for name in _CACHE_ARGUMENTS if name in output)
        history.last_hidden_state = hidden_states[-1].clone()
        return history.last_hidden_state
