"""The Python API."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from counterpoint import LLM, Request
from support.calls import QUESTION, STEERED


def test_an_interrupted_batch_leaves_no_half_filled_page_to_hit(long_model, monkeypatch):
    llm, options = LLM(long_model, kv_cache_gib=0.01), {"seed": 0, "max_tokens": 8, **STEERED}

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(llm.engine.runner, "run", interrupt)
        llm.chat("Hi", **options)
    assert llm.chat("Hi", **options) == LLM(long_model, kv_cache_gib=0.01).chat("Hi", **options)


def test_a_batch_begun_in_one_thread_can_be_finished_in_another(llm):
    requests = [Request(messages=QUESTION, seed=0, max_tokens=count) for count in (2, 4, 6)]
    expected, replies = llm.generate(requests), llm.as_completed(requests)
    with ThreadPoolExecutor(1) as other_thread:
        first = other_thread.submit(next, replies).result()
        assert llm.generate(requests[:1]) == expected[:1]  # beside the unfinished batch
        assert [first, *replies] == list(enumerate(expected))
        assert other_thread.submit(llm.generate, requests).result(60) == expected


def test_a_batch_that_is_dropped_stops_costing_steps(llm):
    replies = llm.as_completed([Request(messages=QUESTION, max_tokens=count, ignore_eos=True) for count in (1, 1000)])
    next(replies)
    del replies
    llm.chat("Hi", max_tokens=1)
    assert not llm.engine.busy
