"""JSON replies and tool calls."""

import json

import jsonschema
import pytest

from support.calls import QUESTION, STEERED, both_ways, complete, post, refusal, stream, streamed_text, text_of
from support.models import SMOL
from support.schemas import chain_of_references, multiplied_out, optional_properties, slow_to_compile
from support.servers import serving
from support.tools import CALL_FORMATS, CLOCK, SCHEMA, WEATHER, schema_format, tool_template

# What pydantic 2.12 writes for Decimal.
DECIMAL = {"anyOf": [{"type": "number"}, {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}]}


@pytest.fixture(scope="module")
def tool_server(tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "tools.jinja"
    template.write_text(tool_template(*CALL_FORMATS["tagged"]))
    with serving(SMOL, "--chat-template", template, "--kv-cache-gib", 0.2, "--guard", "off") as running:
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
        (multiplied_out(12), "more than 1024 alternatives"),
        (optional_properties(1500), "1500 optional properties"),
        ({"properties": {"a": {"type": "string"}, "b": optional_properties(1500)}}, "1500 optional properties"),
        (DECIMAL, "look-around"),
        (chain_of_references(1500), "cannot be enforced"),
        (slow_to_compile(0), "too complex"),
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


def test_a_schema_at_the_limits_is_served(server):
    schema = optional_properties(500) | {"additionalProperties": False}
    messages = [*QUESTION, {"role": "assistant", "content": '{"', "prefix": True}]
    assert text_of(complete(server, messages=messages, response_format=schema_format(schema))).startswith("p0_")


def test_a_json_schema_with_no_schema_allows_any_object(server):
    assert text_of(complete(server, response_format={"type": "json_schema", "json_schema": {"name": "a"}}))[0] == "{"
    misplaced = {"type": "json_schema", "json_schema": SCHEMA}
    assert "one level down" in refusal(post(server, response_format=misplaced))["message"]


def test_a_schema_holds_for_a_prefilled_turn_and_its_continuation_together(server):
    def ask(prefill):
        messages = [*QUESTION, {"role": "assistant", "content": prefill, "prefix": True}]
        return post(server, messages=messages, response_format=schema_format(SCHEMA), max_tokens=60, **STEERED)

    jsonschema.validate(json.loads('{"city": "Os' + text_of(ask('{"city": "Os').json())), SCHEMA)
    assert "message to continue" in refusal(ask("Sure!"))["message"]


def test_allowed_tools_narrow_what_can_be_called(tool_server):
    def choice(name):
        subset = {"mode": "required", "tools": [{"type": "function", "function": {"name": name}}]}
        return {"type": "allowed_tools", "allowed_tools": subset}

    for name in ("clock", "weather"):
        reply = complete(tool_server, tools=[CLOCK, WEATHER], tool_choice=choice(name), max_tokens=100)
        assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == name
    assert "not in 'tools'" in refusal(post(tool_server, tools=[CLOCK], tool_choice=choice("weather")))["message"]

    tools = [{"type": "function", **each["function"]} for each in (CLOCK, WEATHER)]
    flat = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "clock"}]}
    response = tool_server.sdk.responses.create(model=tool_server.model, input=QUESTION, tools=tools, tool_choice=flat)
    assert response.output[0].name == "clock"
