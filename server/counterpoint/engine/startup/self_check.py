"""Compares a runner with the stock model, and with a plainer runner, before anything is served from it."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from counterpoint.engine.budget import Budget
from counterpoint.engine.kv_cache import PagePool
from counterpoint.engine.replay import replay
from counterpoint.engine.scheduler import Scheduler
from counterpoint.model.split import IMPOSSIBLE_LOGIT
from counterpoint.protocol.job import Job, Prompt
from counterpoint.runner.interface import Runner

PAGES = 16
# As a share of the log-probabilities' spread. Rounding stays far below; a wrong kernel lands near 1.
_TOLERANCES = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.25}
_TOKENS = [(37 * index) % 250 + 3 for index in range(90)]
# Just past a page's end. It is short because the stock model can be slow on a CPU.
_SHORT_PROMPT, _SHORT_REPLY = _TOKENS[:15], _TOKENS[15:18]


def stock_logits(transformer: Any) -> Tensor:
    """Before each token of the short reply, from a model that is still as transformers loaded it."""
    token_ids = torch.tensor([_SHORT_PROMPT + _SHORT_REPLY[:-1]], device=transformer.device)
    logits: Tensor = transformer(input_ids=token_ids, use_cache=False).logits[0, -len(_SHORT_REPLY) :]
    return logits.float().cpu()


def require_stock_logits(runner: Runner, scheduler: Scheduler, stock: Tensor, precision: torch.dtype) -> None:
    found = replay(runner, scheduler, Job("check", [Prompt(_SHORT_PROMPT)], [], 1), _SHORT_REPLY)[:, 0]
    is_used = ~(found[0] < IMPOSSIBLE_LOGIT / 2)
    require_agreement(found[:, is_used], stock[:, is_used].log_softmax(dim=-1), precision, "transformers'")


def probe(runner: Runner, budget: Budget, pool_type: type[PagePool] = PagePool) -> Tensor:
    """Log-probabilities from chunked prefill and then decoding, on three contexts, two of which begin alike."""
    prompts = [Prompt(_TOKENS), Prompt(_TOKENS[:40] + _TOKENS[:9]), Prompt(_TOKENS[5:20])]
    budget = replace(budget, contexts=3, busy_tokens=70, idle_tokens=70, doubling_depth=10**6)
    scheduler = Scheduler(pool_type(PAGES), budget)
    log_probs = replay(runner, scheduler, Job("probe", prompts, [], 3), _TOKENS[1:4]).flatten(0, 1)
    is_unused = log_probs[0] < IMPOSSIBLE_LOGIT / 2  # they would swamp the spread
    return log_probs[:, ~is_unused]


def require_agreement(found: Tensor, expected: Tensor, dtype: torch.dtype, whose: str = "the reference's") -> None:
    error = float(((found - expected).square().mean(dim=1).sqrt() / expected.std(dim=1)).max())
    if not error <= _TOLERANCES[dtype]:
        raise ArithmeticError(f"its log-probabilities differ from {whose} by {error:.2g} of their spread")
