"""Compares a fast runner with a plain one on a small batch, before anything is served from it."""

from dataclasses import replace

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


def probe(runner: Runner, budget: Budget, pool_type: type[PagePool] = PagePool) -> Tensor:
    """Log-probabilities from chunked prefill and then decoding, on three contexts, two of which begin alike."""
    tokens = [(37 * index) % 250 + 3 for index in range(90)]
    prompts = [Prompt(tokens), Prompt(tokens[:40] + tokens[:9]), Prompt(tokens[5:20])]
    budget = replace(budget, contexts=3, busy_tokens=70, idle_tokens=70, doubling_depth=10**6)
    scheduler = Scheduler(pool_type(PAGES), budget)
    log_probs = replay(runner, scheduler, Job("probe", prompts, [], 3), tokens[1:4]).flatten(0, 1)
    is_unused = log_probs[0] < IMPOSSIBLE_LOGIT / 2  # they would swamp the spread
    return log_probs[:, ~is_unused]


def require_agreement(found: Tensor, expected: Tensor, dtype: torch.dtype) -> None:
    error = float(((found - expected).square().mean(dim=1).sqrt() / expected.std(dim=1)).max())
    if not error <= _TOLERANCES[dtype]:
        raise ArithmeticError(f"its log-probabilities differ from the reference's by {error:.2g} of their spread")
