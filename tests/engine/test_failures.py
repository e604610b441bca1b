"""What fails in a step fails the jobs that caused it."""

from concurrent.futures import Future
from dataclasses import replace

import pytest
import torch

from counterpoint import LLM, Request
from counterpoint.engine.generation import Generation
from counterpoint.engine.recovery import STEPS_BEFORE_GROWING
from counterpoint.protocol.events import Failure
from counterpoint.protocol.job import Prompt
from counterpoint.text.grammar import compile_grammar
from support.calls import QUESTION, STEERED
from support.exactness import PLAIN, STEERED_CASES, empty_cache
from support.oracle import Oracle

JSON = {"type": "json_schema", "json_schema": {"schema": {"type": "string", "minLength": 200}}}


@pytest.mark.parametrize("method", ["allowed_tokens", "accept"])
def test_a_fault_in_one_requests_grammar_or_sampling_fails_it_alone(llm, monkeypatch, method):
    requests = [
        Request(messages=QUESTION, seed=seed, max_tokens=8, n=2, response_format=JSON, **STEERED) for seed in range(3)
    ]
    expected, jobs = llm.generate(requests), [llm.frontend.prepare(request) for request in requests]
    original, events = getattr(Generation, method), []

    def faulty(generation, *arguments):
        if generation.job is jobs[1] and generation.token_counts.total() == 3:
            raise RuntimeError("injected")
        return original(generation, *arguments)

    monkeypatch.setattr(Generation, method, faulty)
    for job in jobs:
        llm.engine.add(job)
    while llm.engine.busy:
        events += llm.engine.step()
    assert [event.job_id for event in events if isinstance(event, Failure)] == [jobs[1].id]
    for index in (0, 2):
        own = [event.text for event in events if event.job_id == jobs[index].id and event.choice == 0]
        assert "".join(own) == expected[index].text
    assert llm.engine.scheduler.pool.available == llm.engine.scheduler.pool.page_count


@pytest.fixture(scope="module")
def pair(tiny_model):
    name = tiny_model("mistral")
    return LLM(name, dtype="float32", device="cpu", kernels="reference", kv_cache_gib=0.1), Oracle(name)


@pytest.mark.parametrize("overlap", [False, True])
def test_out_of_memory_shrinks_the_step_and_fails_only_what_can_never_fit(pair, monkeypatch, overlap):
    llm, oracle = pair
    engine, run = llm.engine, llm.engine.runner.run

    def run_in_little_memory(step, previous):
        if step.row_count > 4 or step.prefill_len > 60:
            raise torch.OutOfMemoryError
        return run(step, previous)

    monkeypatch.setattr(engine.runner, "run", run_in_little_memory)
    monkeypatch.setattr(engine, "overlap", overlap)
    empty_cache(llm, contexts=256)
    budget, requests = (
        engine.scheduler.budget,
        [STEERED_CASES[0], STEERED_CASES[12], STEERED_CASES[6], PLAIN],
    )  # 2, 6, 4 and 1 contexts
    jobs, events = [llm.frontend.prepare(Request(**request)) for request in requests], []
    for job in jobs:
        engine.add(job)
    while engine.busy:
        events += engine.step()
    assert [event.job_id for event in events if isinstance(event, Failure)] == [jobs[1].id]
    for index in (0, 2, 3):
        tokens = [token for event in events if event.job_id == jobs[index].id for token in event.tokens]
        assert len(tokens) == 6
        oracle.check(requests[index], tokens)
    assert engine.scheduler.budget == budget


def drive(engine, jobs):
    """Each job's events."""
    events = {job.id: [] for job in jobs}
    for job in jobs:
        engine.add(job)
    while engine.busy:
        for event in engine.step():
            events[event.job_id].append(event)
    return list(events.values())


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("fault", ["a token with no embedding", "a bias past the vocabulary"])
def test_a_job_that_breaks_a_whole_step_fails_alone(pair, monkeypatch, overlap, fault):
    llm, oracle = pair
    monkeypatch.setattr(llm.engine, "overlap", overlap)
    empty_cache(llm)
    requests = [*STEERED_CASES[:4], PLAIN]
    jobs = [llm.frontend.prepare(Request(**request)) for request in requests]
    if fault == "a token with no embedding":
        jobs[1] = replace(jobs[1], prompts=[Prompt([*each.token_ids, 10**6]) for each in jobs[1].prompts])
    else:
        jobs[1] = replace(jobs[1], sampling=replace(jobs[1].sampling, logit_bias={10**7: 1.0}))
    outcomes = drive(llm.engine, jobs)
    assert [type(event) for event in outcomes.pop(1)] == [Failure]
    for request, events in zip([requests[0], *requests[2:]], outcomes, strict=True):
        assert len(events) == 6
        oracle.check(request, [token for event in events for token in event.tokens])
    assert llm.engine.scheduler.pool.available == llm.engine.scheduler.pool.page_count


def test_a_model_that_fails_for_everybody_ends_the_engine(pair, monkeypatch):
    def broken(*_):
        raise RuntimeError("the device is lost")

    monkeypatch.setattr(pair[0].engine.runner, "run", broken)
    with pytest.raises(RuntimeError, match="the device is lost"):
        pair[0].generate([Request(**PLAIN)] * 2)


def test_after_one_shortage_of_memory_the_budget_grows_back_under_a_backlog(pair, monkeypatch):
    llm = pair[0]
    empty_cache(llm, contexts=8)
    engine, run, budgets = llm.engine, llm.engine.runner.run, []
    full = engine.scheduler.budget

    def run_short_once(step, previous):
        budgets.append((engine.scheduler.budget, len(engine.scheduler.waiting)))
        if len(budgets) == 3:
            raise torch.OutOfMemoryError
        return run(step, previous)

    monkeypatch.setattr(engine.runner, "run", run_short_once)
    llm.generate([Request(**PLAIN | {"max_tokens": 20})] * 40)
    assert budgets[3][0].contexts == 4
    budget, waiting = budgets[4 + STEPS_BEFORE_GROWING]
    assert (budget, waiting > 0) == (full, True)


def test_a_slow_grammar_holds_up_no_other_request_and_changes_no_reply(llm, monkeypatch):
    slow_request = Request(messages=QUESTION, seed=0, max_tokens=5, response_format=JSON, **STEERED)
    (expected,) = llm.generate([slow_request])
    compiled, vocabulary = Future(), llm.engine.vocabulary
    monkeypatch.setattr(vocabulary, "_compiled", lambda grammar: compiled)
    replies = llm.as_completed([slow_request, Request(messages=QUESTION, max_tokens=10, ignore_eos=True)])
    index, other = next(replies)
    assert (index, other.completion_tokens) == (1, 10)
    compiled.set_result(compile_grammar(vocabulary.trie, llm.frontend.prepare(slow_request).grammar))
    assert next(replies) == (0, expected)
