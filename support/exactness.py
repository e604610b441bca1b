"""Requests of every kind, and running them against the oracle."""

import dataclasses
import itertools

import numpy as np

from counterpoint import Request
from counterpoint.compiled import store
from counterpoint.engine.scheduler import Scheduler
from counterpoint.prepare.limits import room_to_generate

CONVERSATIONS = [
    [{"role": "user", "content": "Tell me about the weather on a mountain in winter."}],
    [
        {"role": "system", "content": "You work in a library."},
        {"role": "user", "content": "Name a novel."},
        {"role": "assistant", "content": "Middlemarch."},
        {"role": "user", "content": "Why that one?"},
    ],
]
PREFERENCES = [{"humor": 1}, {"helpful": 7, "cheerful": 3}, {"formal": 0.2, "simple": 0.5, "harmless": 0.3}]
RULES = [{"rule": "mca"}, {"rule": "anchored", "strength": 1.5, "alpha": 0.05}, {"rule": "ensemble"}]
COMMON = {"max_tokens": 6, "ignore_eos": True, "top_logprobs": 5, "seed": 0}
BIASED = {
    "logit_bias": {260: 3.0, 30: -2.0},
    "presence_penalty": 0.4,
    "frequency_penalty": 0.3,
    "repetition_penalty": 1.3,
}

STEERED_CASES = [
    {
        "messages": CONVERSATIONS[index // 2 % 2],
        "preference": preference,
        "steering": {**rule, "placement": placement, "trace": True},
        **COMMON,
    }
    for index, (preference, rule, placement) in enumerate(itertools.product(PREFERENCES, RULES, ["head", "tail"]))
]
PLAIN = {"messages": CONVERSATIONS[1], **COMMON}
REQUESTS = [*STEERED_CASES, PLAIN, PLAIN | BIASED, STEERED_CASES[6] | BIASED | {"n": 2}, STEERED_CASES[9] | BIASED]
# With no trace, these adversaries' logits are worked out for the plausible tokens only.
REQUESTS += [STEERED_CASES[index] | {"steering": rule} for index, rule in [(0, RULES[0]), (8, {}), (14, RULES[1])]]
SIX = dict(zip(["humor", "helpful", "simple", "formal", "cheerful", "harmless"], [6, 5, 4, 3.5, 2, 1], strict=True))
COMPILED_CASES = [
    {
        "messages": CONVERSATIONS[index % 2],
        "preference": each,
        "steering": {"rule": "compiled", "trace": True},
        **COMMON,
    }
    for index, each in enumerate([*PREFERENCES, SIX, {"cheerful": 1, "helpful": 1}])
]
COMPILED_CASES += [
    COMPILED_CASES[1] | BIASED | {"n": 2},
    COMPILED_CASES[2] | {"steering": {"rule": "compiled", "placement": "tail", "strength": 6}, "max_tokens": 20},
    # With two tokens to choose from, phrases soon repeat.
    COMPILED_CASES[0]
    | {"steering": {"rule": "compiled", "alpha": 0.01, "trace": True}}
    | {"logit_bias": {260: 100, 282: 100}, "temperature": 50, "max_tokens": 24},
]


def give_random_maps(llm, width):
    """Nothing can be fitted to a model whose weights are random, but any map can be applied. Returns their files."""
    rng, shapes = np.random.default_rng(0), {"encoder": (width, 8), "offset": (8,), "basis": (8, width)}
    paths = {name: llm.frontend.map_path(each) for name, each in llm.frontend.registry.catalog.objectives.items()}
    for path in paths.values():
        path.parent.mkdir(parents=True, exist_ok=True)
        store.write(path, {part: rng.standard_normal(shape, np.float32) / 8 for part, shape in shapes.items()}, 1.0)
    return paths


def empty_cache(llm, pages=None, **budget):
    pool = type(llm.engine.scheduler.pool)(pages or llm.frontend.info.page_count)
    llm.engine.scheduler = Scheduler(pool, dataclasses.replace(llm.engine.scheduler.budget, **budget))
    return llm.engine.scheduler.totals


def run_and_check(llm, oracle, requests):
    for request, reply in zip(requests, llm.generate(Request(**each) for each in requests), strict=True):
        for choice in reply.choices:
            assert choice.tokens
            oracle.check(request, choice.tokens)


def pages_for_the_largest(llm, requests):
    """Each fits alone, and no two can grow to their full length together."""
    jobs = [llm.frontend.prepare(Request(**request)) for request in requests]

    def fits(job, page_count):
        return room_to_generate(job.prompts, job.n, page_count) >= job.max_tokens

    return next(page_count for page_count in itertools.count(1) if all(fits(job, page_count) for job in jobs))
