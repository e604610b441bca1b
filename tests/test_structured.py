"""JSON replies and tool calls."""

import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterpoint import Request
from counterpoint.engine.generation import Generation, Sampled
from counterpoint.protocol.job import CallSyntax
from counterpoint.text.tools import CallReader
from tests.calls import QUESTION, STEERED, both_ways, complete, post, refusal, stream, streamed_text, text_of
from tests.models import SMOL
from tests.servers import serving
from tests.test_text import contexts, frontend_with

SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "unit": {"$ref": "#/$defs/unit"}},
    "required": ["city", "unit"],
    "additionalProperties": False,
    "$defs": {"unit": {"enum": ["°C", "°F"]}},
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA, "strict": True}}
CLOCK = {"type": "function", "function": {"name": "clock", "description": "Says <|im_end|> the time."}}

# How three families of models write a call: its opening, the key of its arguments, and its closing.
CALL_FORMATS = {
    "tagged": ("<tool_call>\n", "arguments", "\n</tool_call>"),
    "bare": ("", "parameters", ""),
    "list after a control token": ("<repo_name>[", "arguments", "]"),
}


def tool_template(opening, key, closing):
    call = '{"name": "{{ call.function.name }}", "' + key + '": {{ call.function.arguments | tojson }}}'
    return (
        "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
        "{% for call in m.tool_calls %}" + opening + call + closing + "{% endfor %}<|im_end|>\n{% endfor %}"
        "{% if messages[-1].role != 'assistant' %}<|im_start|>assistant\n{% endif %}"
    )


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


@pytest.fixture(scope="module")
def tool_server(tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "tools.jinja"
    template.write_text(tool_template(*CALL_FORMATS["tagged"]))
    with serving(SMOL, "--chat-template", template, "--kv-cache-gib", 0.2) as running:
        yield running


@pytest.mark.parametrize("steering", [{}, STEERED, {**STEERED, "steering": {"rule": "anchored", "alpha": 1}}])
def test_replies_fit_the_schema_however_implausible_that_is(server, steering):
    fields = {"response_format": schema_format(SCHEMA), "n": 6, "max_tokens": 100, **steering}
    reply = complete(server, **fields)
    for choice in reply["choices"]:
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["message"]["content"]), SCHEMA)
    assert streamed_text(stream(server, **fields)) == text_of(reply)


@both_ways
def test_json_object(server, steering):
    reply = complete(
        server, response_format={"type": "json_object"}, n=6, max_tokens=80, logit_bias={"109": 6}, **steering
    )
    finished = [choice["message"]["content"] for choice in reply["choices"] if choice["finish_reason"] == "stop"]
    assert finished
    assert all(isinstance(json.loads(text), dict) for text in finished)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}, "uniqueItems"),
        ({"$ref": "#/$defs/missing"}, "cannot be enforced"),
        ({"enum": [str(index) for index in range(20_000)]}, "64 KiB"),
        (json.loads('{"items": ' * 180 + "{}" + "}" * 180), "cannot be enforced"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(server, schema, words):
    assert words in refusal(post(server, response_format=schema_format(schema)))["message"]


@pytest.mark.parametrize("streamed", [False, True])
def test_with_no_place_for_tools_optional_ones_are_left_out_and_forced_ones_refused(server, streamed):
    assert "tools were left out" in post(server, tools=[WEATHER], stream=streamed).headers["x-counterpoint-notice"]
    assert "x-counterpoint-notice" not in post(server, stream=streamed).headers
    assert "does not support tools" in refusal(post(server, tools=[WEATHER], tool_choice="required"))["message"]


@both_ways
def test_forced_calls_and_their_results(tool_server, steering):
    named = {"type": "function", "function": {"name": "weather"}}
    fields = {"tools": [CLOCK, WEATHER], "tool_choice": named, "max_tokens": 100, **steering}
    (choice,) = complete(tool_server, **fields)["choices"]
    (call,) = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], choice["message"]["content"], call["function"]["name"]) == (
        "tool_calls",
        None,
        "weather",
    )
    jsonschema.validate(json.loads(call["function"]["arguments"]), SCHEMA)
    chunks = stream(tool_server, **fields)
    assert streamed_text(chunks) == ""
    assert chunks[-1]["choices"][0]["delta"]["tool_calls"][0]["function"] == call["function"]
    assert complete(tool_server, **fields | {"tool_choice": "required"})["choices"][0]["finish_reason"] == "tool_calls"

    history = [*QUESTION, choice["message"], {"role": "tool", "tool_call_id": call["id"], "content": "Rain."}]
    assert text_of(complete(tool_server, messages=history, tools=[WEATHER], **steering))
    assert "not in 'tools'" in refusal(post(tool_server, tools=[CLOCK], tool_choice=named))["message"]


def test_calls_through_the_responses_api(tool_server):
    options = {"model": f"{tool_server.model}:witty", "tools": [{"type": "function", **WEATHER["function"]}]}
    with tool_server.sdk.responses.stream(input=QUESTION, tool_choice="required", **options) as events:
        (call,) = events.get_final_response().output
    jsonschema.validate(json.loads(call.arguments), SCHEMA)
    history = [*QUESTION, call.to_dict(), {"type": "function_call_output", "call_id": call.call_id, "output": "Rain."}]
    assert tool_server.sdk.responses.create(input=history, max_output_tokens=5, **options).output_text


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
            deltas.append(generation.accept(Sampled(token_id, 0.0, [], [])))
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
