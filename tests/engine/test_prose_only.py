"""Steering shapes a reply's prose. Its thought and its calls are the plain model's."""

from pathlib import Path

import pytest

from counterpoint import LLM, Request
from counterpoint.protocol.reply import Reply
from support.calls import QUESTION
from support.exactness import empty_cache, give_random_maps
from support.models import save_tiny_model
from support.oracle import TOLERANCE, Oracle
from support.tools import WEATHER

TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}{# <think> #}"
THINK, END_THINK, CALL = 3, 4, 5
MARKERS = {"<repo_name>": "<think>", "<reponame>": "</think>", "<file_sep>": "<tool_call>"}
# A few words and the markers are all that is likely.
WORDS = dict.fromkeys([260, 282, 284, 288, 253], 88)
BABBLE = {"logit_bias": WORDS | {THINK: 100, END_THINK: 92, CALL: 92}, "temperature": 8}
MCA = {"preference": {"humor": 2, "formal": 1}, "steering": {"rule": "mca", "alpha": 0.01}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = Path(save_tiny_model(tmp_path_factory.mktemp("thinker"), "llama"))
    for file in path.glob("tokenizer*.json"):
        text = file.read_text()
        for old, new in MARKERS.items():
            text = text.replace(old, new)
        file.write_text(text)
    (path / "chat_template.jinja").write_text(TEMPLATE)
    return str(path)


@pytest.fixture(scope="module")
def thinker(folder, tmp_path_factory):
    llm = LLM(folder, dtype="float32", kv_cache_gib=0.02, guard="off", cache_dir=tmp_path_factory.mktemp("cache"))
    give_random_maps(llm, 64)
    return llm


def run(llm, overlap=False, pages=None, **options):
    """For each of 24 seeds: the choice, and its deltas."""
    empty_cache(llm, pages)
    llm.engine.overlap = overlap
    requests = [Request(messages=QUESTION, seed=seed, max_tokens=24, **BABBLE | options) for seed in range(24)]
    jobs = list(map(llm.frontend.prepare, requests))
    replies, deltas = {job.id: Reply.begin(job) for job in jobs}, {job.id: [] for job in jobs}
    for delta in llm.engine.run(jobs):
        replies[delta.job_id].add(delta)
        deltas[delta.job_id].append(delta)
    return [(replies[job.id].choices[0], deltas[job.id]) for job in jobs]


def token_ids(results):
    return [[delta.token_id for delta in deltas] for _, deltas in results]


@pytest.mark.parametrize("rule", ["anchored", "compiled", "mca"])
def test_the_thought_and_whether_there_is_one_are_the_plain_models(thinker, rule):
    plain, steered = run(thinker), run(thinker, **MCA | {"steering": {"rule": rule}})
    thoughts = [choice.reasoning for choice, _ in plain]
    assert 2 <= sum(map(bool, thoughts)) <= 22
    assert [choice.reasoning for choice, _ in steered] == thoughts
    assert [choice.text for choice, _ in steered] != [choice.text for choice, _ in plain]


def test_a_reply_that_opens_with_a_call_has_the_plain_models(thinker):
    either = {"tools": [WEATHER], "logit_bias": WORDS | {CALL: 100}}
    plain, steered = (run(thinker, **either, **each) for each in ({}, MCA))
    opened = [ids[0] == CALL for ids in token_ids(plain)]
    assert 2 <= sum(opened) <= 22
    assert [ids[0] == CALL for ids in token_ids(steered)] == opened
    for is_call, ours, theirs in zip(opened, token_ids(steered), token_ids(plain), strict=True):
        assert ours == theirs or not is_call


def test_the_prose_after_a_thought_is_steered_exactly(thinker, folder):
    oracle, checked = Oracle(folder), 0
    request = {"messages": QUESTION, "logit_bias": BABBLE["logit_bias"], **MCA}
    for choice, deltas in run(thinker, **MCA):
        if choice.reasoning and choice.text:
            generated = [delta.token_id for delta in deltas]
            expected, _, _ = oracle.steer(request, generated)
            # The first may be the plain draw, where the steered one began a marker.
            for position, token in enumerate(choice.tokens[1:], len(generated) - len(choice.tokens) + 1):
                assert abs(token.logprob - expected[position, token.id]) < TOLERANCE
                checked += 1
    assert checked > 10


@pytest.mark.parametrize("options", [{}, {"tools": [WEATHER]}, {"response_format": {"type": "json_object"}}])
def test_overlapped_steps_and_preemption_change_nothing(thinker, options):
    expected = token_ids(run(thinker, **MCA | options))
    assert token_ids(run(thinker, overlap=True, **MCA | options)) == expected
    assert token_ids(run(thinker, overlap=True, pages=190 if "tools" in options else 44, **MCA | options)) == expected


def test_the_steered_contexts_wait_for_the_answer_and_the_plain_one_ends_with_the_thought(thinker, monkeypatch):
    rows, run_step = [], thinker.engine.runner.run
    monkeypatch.setattr(
        thinker.engine.runner, "run", lambda step, *rest: rows.append(step.row_count) or run_step(step, *rest)
    )
    seed = next(
        seed for seed, (choice, _) in enumerate(run(thinker, **MCA)) if choice.reasoning and len(choice.tokens) > 3
    )
    rows.clear()
    (reply,) = thinker.chat(QUESTION, seed=seed, max_tokens=24, **BABBLE, **MCA)
    assert rows[: reply.reasoning_tokens] == [1] * reply.reasoning_tokens
    assert (max(rows), rows[-1]) == (5, 4)
