"""What a reply with many logprobs takes in the HTTP process."""

import pickle
import tracemalloc
from dataclasses import replace

import pytest
from pydantic_core import to_json

from counterpoint import Request, RequestError
from counterpoint.api.openai.chat import ChatBody, ChatPresenter
from counterpoint.api.openai.completions import CompletionBody, CompletionPresenter
from counterpoint.prepare.frontend import Frontend
from support.calls import QUESTION

CHAT = {"messages": QUESTION, "logprobs": True, "top_logprobs": 20}


@pytest.mark.parametrize(
    ("body_type", "presenter_type", "fields"),
    [(ChatBody, ChatPresenter, CHAT), (CompletionBody, CompletionPresenter, {"prompt": "The sea", "logprobs": 20})],
)
def test_memory_stays_near_the_size_of_the_reply(llm, body_type, presenter_type, fields):
    body = body_type(n=16, max_tokens=12, ignore_eos=True, **fields)
    job = llm.frontend.prepare(body.to_request("", llm.frontend.registry.catalog))
    from_the_engine, presenter = pickle.dumps(list(llm.engine.run([job]))), presenter_type(body, job, "")
    tracemalloc.start()
    try:
        for delta in pickle.loads(from_the_engine):
            presenter.reply.add(delta)
        size = len(to_json(presenter.whole()))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size > 16 * 12 * 20 * 20
    assert peak < 4 * size


def test_tokens_are_kept_only_where_they_are_shown_at_the_end(llm):
    def keeps(**fields):
        return ChatPresenter(ChatBody(**fields), llm.frontend.prepare(Request(messages=QUESTION)), "").keeps_tokens

    assert [keeps(**CHAT), keeps(**CHAT, stream=True), keeps(messages=QUESTION)] == [True, False, False]


def test_choices_times_tokens_times_logprobs_has_a_limit(llm):
    roomy = Frontend(replace(llm.frontend.info, page_count=10**6), llm.frontend.registry, llm.frontend.policy)
    assert roomy.prepare(Request(messages=QUESTION, n=64, top_logprobs=20)).max_tokens == 1_000_000 // (64 * 20)
    with pytest.raises(RequestError, match="limit of 1,000,000"):
        roomy.prepare(Request(messages=QUESTION, n=64, top_logprobs=20, max_tokens=782))
