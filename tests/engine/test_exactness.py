"""The engine against the oracle."""

import dataclasses
import functools
import itertools

import pytest
import torch

from counterpoint import LLM
from support.exactness import (
    CONVERSATIONS,
    PLAIN,
    REQUESTS,
    STEERED_CASES,
    empty_cache,
    pages_for_the_largest,
    run_and_check,
)
from support.models import FAMILIES, GPT2, SMOL
from support.oracle import Oracle

CASES = [(SMOL, "auto"), (GPT2, "auto"), *itertools.product(FAMILIES, ["auto", "reference"])]


class CachedOracle(Oracle):
    """Seeded requests repeat their tokens from test to test, and the oracle is slow."""

    def __init__(self, name):
        super().__init__(name)
        self._logits, self._steered = {}, {}

    def logits(self, context, generated):
        key = tuple(context), tuple(generated)
        if key not in self._logits:
            self._logits[key] = super().logits(context, generated)
        return self._logits[key]

    def steer(self, request, generated):
        key = repr(request), tuple(generated)
        if key not in self._steered:
            self._steered[key] = super().steer(request, generated)
        return self._steered[key]


latest_oracle = functools.lru_cache(1)(CachedOracle)


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def pair(request, tiny_model):
    name, kernels = request.param
    name = tiny_model(name) if name in FAMILIES else name
    return LLM(name, dtype="float32", kernels=kernels, kv_cache_gib=0.5, guard="off"), latest_oracle(name)


def test_alone(pair):
    for request in REQUESTS:
        empty_cache(pair[0])
        run_and_check(*pair, [request])


def test_once_the_contrast_is_at_full_strength(pair):
    run_and_check(*pair, [PLAIN | {"preference": {"humor": 1}, "max_tokens": 20}])


def test_in_a_mixed_batch_with_chunked_prompts(pair):
    empty_cache(pair[0], busy_tokens=37, idle_tokens=53)
    run_and_check(*pair, REQUESTS)


def test_after_a_prefix_hit(pair):
    totals = empty_cache(pair[0])
    run_and_check(*pair, REQUESTS[12:16])
    before = dataclasses.replace(totals)
    run_and_check(*pair, REQUESTS[12:16])
    assert totals.prefix_hits - before.prefix_hits > 0.8 * (totals.prefix_queries - before.prefix_queries)


def test_after_preemption(pair):
    # Without its line breaks, GPT-2 can't end a transcript's turn before the pages run out.
    long = {"max_tokens": 60, "logit_bias": {198: -100, 628: -100}}
    requests = [request | long for request in (STEERED_CASES[0], STEERED_CASES[3], PLAIN)]
    totals = empty_cache(pair[0], pages=pages_for_the_largest(pair[0], requests))
    run_and_check(*pair, requests)
    assert totals.preemptions


def test_with_host_work_overlapping_the_next_step(pair, monkeypatch):
    monkeypatch.setattr(pair[0].engine, "overlap", True)
    empty_cache(pair[0], pages=60)
    run_and_check(*pair, REQUESTS[-6:])


def test_anchored_ends_at_least_as_readily_as_its_experts(pair):
    """A bias puts EOS among the plausible tokens, at several heights."""
    request = STEERED_CASES[8] | {"top_logprobs": 20, "max_tokens": 4}
    run_and_check(*pair, [request | {"logit_bias": {pair[1].tokenizer.eos_token_id: bias}} for bias in (10, 18, 24)])


def test_swapping_two_contexts_fails_the_check(pair, monkeypatch):
    llm, oracle = pair
    prepare = llm.frontend.prepare

    def swap_experts(request):
        job = prepare(request)
        return dataclasses.replace(job, prompts=[job.prompts[1], job.prompts[0], *job.prompts[2:]])

    monkeypatch.setattr(llm.frontend, "prepare", swap_experts)
    with pytest.raises(AssertionError):
        run_and_check(llm, oracle, [STEERED_CASES[7]])


@pytest.mark.parametrize("repetition_penalty", [1.0, 1.3])
def test_plain_greedy_equals_generate(pair, repetition_penalty):
    llm, oracle = pair
    empty_cache(llm)
    (reply,) = llm.chat(CONVERSATIONS[0], temperature=0, max_tokens=16, repetition_penalty=repetition_penalty)
    prompt = torch.tensor([oracle.context(CONVERSATIONS[0])])
    expected = oracle.model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        max_new_tokens=reply.completion_tokens,
        repetition_penalty=repetition_penalty,
    )[0, prompt.shape[1] :].tolist()
    ids = [token.id for token in reply.choices[0].tokens]
    assert len(ids) >= 4
    assert ids == expected[: len(ids)]
    assert reply.prompt_tokens == prompt.shape[1]
