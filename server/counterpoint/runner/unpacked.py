"""The runner for models whose contexts cannot share a forward pass: one context at a time, on transformers' cache."""

import inspect
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from counterpoint.engine.generation import Spelling
from counterpoint.engine.groups import Context, Step
from counterpoint.engine.kv_cache import PrivatePages
from counterpoint.engine.loop import Engine
from counterpoint.engine.scheduler import Budget, Scheduler
from counterpoint.engine.startup import self_check
from counterpoint.engine.startup.sizing import count_pages, useful_pages
from counterpoint.errors import StartupError, first_line
from counterpoint.model.devices import free_memory
from counterpoint.protocol.paging import PAGE_SIZE
from counterpoint.steering.predictions import Predictions

_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")  # by family, and by transformers' version
_ROWS = 16  # more would only slow every stream, since no work is shared
_STEP_TOKENS = 512


class UnpackedRunner:
    """Feeds a context its whole prompt, then single tokens: not every recurrent layer can resume with several."""

    def __init__(self, model: Any, use_cache: bool = True) -> None:
        self._model, self._use_cache = model, use_cache
        self._arguments = inspect.signature(model.forward).parameters
        self._cache_argument = next((name for name in _CACHE_ARGUMENTS if name in self._arguments), "past_key_values")
        self._caches: dict[Context, Any] = {}

    def run(self, step: Step, previous_samples: Tensor | None) -> Predictions:
        self._caches = {context: cache for context, cache in self._caches.items() if context.pages}
        for context, start, end in step.chunks:
            if start == 0:  # perhaps again, after preemption
                self._caches.pop(context, None)
            if end == len(context.tokens) - 1 and self._use_cache:
                self._forward(context, end)
        rows = [self._forward(context, len(context.tokens)) for context in step.rows]
        logits = torch.stack(rows).float() if rows else torch.empty(0, 1)
        return Predictions(logits, logits.logsumexp(dim=-1))

    def commit_one(self, untouched: range) -> bool:
        return False

    def _forward(self, context: Context, end: int) -> Tensor:
        cache, device = self._caches.pop(context, None), self._model.device
        start = 0 if cache is None else end - 1
        optional = {"position_ids": torch.arange(start, end, device=device)[None], "logits_to_keep": 1}
        output = self._model(
            input_ids=torch.tensor([context.tokens[start:end]], device=device),
            use_cache=self._use_cache,
            **{self._cache_argument: cache},
            **{name: value for name, value in optional.items() if name in self._arguments},
        )
        if self._use_cache:
            self._caches[context] = next(output[name] for name in _CACHE_ARGUMENTS if name in output)
        logits: Tensor = output.logits[0, -1]
        return logits


@torch.inference_mode()
def unpacked_engine(
    model: Any, spelling: Spelling, context_length: int, kv_cache_gib: float | None, max_contexts: int | None
) -> Engine:
    config, runner = model.config.get_text_config(), UnpackedRunner(model)
    try:  # a model that keeps its state anywhere but in the cache would mix up its contexts
        expected = self_check.probe(UnpackedRunner(model, use_cache=False))
        self_check.require_agreement(self_check.probe(UnpackedRunner(model)), expected, model.dtype)
    except Exception as error:
        cause = f"decoding from its cache fails ({first_line(error)})"
        raise StartupError(f"Models of type '{config.model_type}' are not supported: {cause}.") from error

    # As if every layer kept full keys and values, which leaves room for recurrent states.
    token_bytes = 2 * config.num_hidden_layers * config.hidden_size * model.dtype.itemsize
    rows, room = max_contexts or _ROWS, {model.device: free_memory(model.device) // 2}
    useful = useful_pages(rows, context_length)
    page_count = count_pages(Counter({model.device: token_bytes * PAGE_SIZE}), room, kv_cache_gib, useful)
    scheduler = Scheduler(PrivatePages(page_count), Budget(rows, _STEP_TOKENS, _STEP_TOKENS, context_length))
    return Engine(runner, scheduler, spelling, overlap=False)
