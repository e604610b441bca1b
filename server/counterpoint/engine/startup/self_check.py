"""Compares a fast runner with the reference on a small batch, before anything is served from it."""

import torch
from torch import Tensor

from counterpoint.engine.groups import Group
from counterpoint.engine.kv_cache import PagePool
from counterpoint.engine.scheduler import Budget, Scheduler
from counterpoint.protocol.job import Job, Prompt
from counterpoint.runner.paged import Runner

PAGES = 16
# As a share of the log-probabilities' spread. Rounding stays far below; a wrong kernel lands near 1.
_TOLERANCES = {torch.float32: 0.01, torch.float16: 0.1, torch.bfloat16: 0.25}


def probe(runner: Runner) -> Tensor:
    """Log-probabilities from chunked prefill and then decoding, on three contexts, two of which begin alike."""
    tokens = [(37 * index) % 250 + 3 for index in range(90)]
    prompts = [Prompt(tokens), Prompt(tokens[:40] + tokens[:9]), Prompt(tokens[5:20])]
    scheduler = Scheduler(PagePool(PAGES), Budget(rows=3, busy_tokens=70, idle_tokens=70, doubling_depth=10**6))
    scheduler.add(Group(Job("probe", prompts, [], 3)))
    results: list[Tensor] = []
    while len(results) < 3:
        step = scheduler.schedule()
        logits, normalizers = runner.run(step, None)
        if step.rows:
            results.append((logits - normalizers[:, None]).cpu())
        for context in step.rows:
            context.tokens.append(tokens[len(results)])
    return torch.cat(results)


def require_agreement(found: Tensor, expected: Tensor, dtype: torch.dtype) -> None:
    error = float(((found - expected).square().mean(dim=1).sqrt() / expected.std(dim=1)).max())
    if not error <= _TOLERANCES[dtype]:
        raise ArithmeticError(f"its log-probabilities differ from the reference's by {error:.2g} of their spread")
