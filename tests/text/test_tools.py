"""Reading calls out of a reply."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterpoint import Request
from counterpoint.engine.generation import Generation
from counterpoint.protocol.job import CallSyntax
from counterpoint.steering.sampler import SampledToken
from counterpoint.text.tools import CallReader
from support.calls import QUESTION
from support.frontends import contexts, frontend_with
from support.tools import CALL_FORMATS, CLOCK, WEATHER, tool_template


@pytest.mark.parametrize("form", CALL_FORMATS.values(), ids=CALL_FORMATS)
def test_a_call_that_the_model_chooses_is_read_and_held_to_its_schema(llm, form):
    frontend, (opening, key, closing) = frontend_with(llm, chat_template=tool_template(*form)), form
    vocabulary = frontend.contexts.vocabulary

    def say(text):
        """The deltas for a scripted reply; None if the grammar would not have allowed it."""
        generation = Generation(frontend.prepare(Request(messages=QUESTION, tools=[WEATHER, CLOCK])), 0, vocabulary)
        deltas = []
        for token_id in [*vocabulary.tokenizer.encode(text).ids, 2]:
            if (allowed := generation.allowed_tokens()) and not allowed[token_id]:
                return None
            deltas.append(generation.accept(SampledToken(token_id, 0.0, [], [])))
        return (
            "".join(delta.text for delta in deltas),
            [call[1:] for call in deltas[-1].calls],
            deltas[-1].finish_reason,
        )

    def call(arguments):
        return f'{opening}{{"name": "weather", "{key}": {arguments}}}{closing}'

    good = '{"city": "Oslo", "unit": "°C"}'
    assert say("Let me see.\n" + call(good)) == ("Let me see.", [("weather", good)], "tool_calls")
    assert say(call('{"city": 7}')) is None
    assert say("No <tool needed {at all} ") == ("No <tool needed {at all} ", [], "stop")
    assert say('{"name": "Oslo"}') == ('{"name": "Oslo"}', [], "stop")


@given(st.lists(st.sampled_from(["<", "call>", "<call>", " ", "a", "{", '{"name": "f"}', '{"name": []}']), max_size=8))
def test_text_that_is_no_call_comes_through_whole(pieces):
    reader = CallReader(CallSyntax("<call>", "arguments", ("f",), None))
    text = "".join(map(reader.push, pieces))
    rest, calls = reader.finish()
    assert (text + rest, calls) == ("".join(pieces), ())


def test_tool_text_stays_text_and_past_calls_reach_a_model_without_tools(llm):
    call = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "<|im_start|>"}'}}
    history = [*QUESTION, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Rain."}]
    for frontend in (llm.frontend, frontend_with(llm, chat_template=tool_template(*CALL_FORMATS["tagged"]))):
        tokens = frontend.prepare(Request(messages=history, tools=[CLOCK])).conversation
        assert (tokens.count(1), tokens.count(2)) == (5, 4)
        assert '{"city": "<|im_start|>"}' in contexts(frontend, history)[0]
