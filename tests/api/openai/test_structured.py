"""JSON replies and tool calls."""

import json

import jsonschema
import pytest

from support.calls import QUESTION, STEERED, both_ways, complete, post, refusal, stream, streamed_text, text_of
from support.schemas import chain_of_references, multiplied_out, optional_properties, slow_to_compile
from support.tools import CLOCK, SCHEMA, WEATHER, schema_format

# What pydantic 2.12 writes for Decimal.
DECIMAL = {"anyOf": [{"type": "number"}, {"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}]}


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


@both_ways
def test_forced_calls_and_their_results(server, steering):
    named = {"type": "function", "function": {"name": "weather"}}
    fields = {"tools": [CLOCK, WEATHER], "tool_choice": named, "max_tokens": 100, **steering}
    (choice,) = complete(server, **fields)["choices"]
    (call,) = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], choice["message"]["content"], call["function"]["name"]) == (
        "tool_calls",
        None,
        "weather",
    )
    jsonschema.validate(json.loads(call["function"]["arguments"]), SCHEMA)
    chunks = stream(server, **fields)
    assert streamed_text(chunks) == ""
    first, *rest = [piece for chunk in chunks for piece in chunk["choices"][0]["delta"].get("tool_calls", ())]
    assert (first["function"]["name"], len(rest) > 3) == ("weather", True)
    assert "".join(each["function"]["arguments"] for each in (first, *rest)) == call["function"]["arguments"]
    assert complete(server, **fields | {"tool_choice": "required"})["choices"][0]["message"]["tool_calls"]

    history = [*QUESTION, choice["message"], {"role": "tool", "tool_call_id": call["id"], "content": "Rain."}]
    assert text_of(complete(server, messages=history, tools=[WEATHER], **steering))
    assert "not in 'tools'" in refusal(post(server, tools=[CLOCK], tool_choice=named))["message"]


def test_calls_through_the_responses_api(server):
    options = {"model": f"{server.model}:witty", "tools": [{"type": "function", **WEATHER["function"]}]}
    forced = {"tool_choice": "required", "parallel_tool_calls": False}
    with server.sdk.responses.stream(input=QUESTION, **forced, **options) as events:
        pieces = [event.delta for event in events if event.type == "response.function_call_arguments.delta"]
        (call,) = events.get_final_response().output
    assert (len(pieces) > 3, "".join(pieces)) == (True, call.arguments)
    jsonschema.validate(json.loads(call.arguments), SCHEMA)
    history = [*QUESTION, call.to_dict(), {"type": "function_call_output", "call_id": call.call_id, "output": "Rain."}]
    assert server.sdk.responses.create(input=history, max_output_tokens=5, tool_choice="none", **options).output_text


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


def test_allowed_tools_narrow_what_can_be_called(server):
    def choice(name):
        subset = {"mode": "required", "tools": [{"type": "function", "function": {"name": name}}]}
        return {"type": "allowed_tools", "allowed_tools": subset}

    for name in ("clock", "weather"):
        reply = complete(server, tools=[CLOCK, WEATHER], tool_choice=choice(name), max_tokens=100)
        assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == name
    assert "not in 'tools'" in refusal(post(server, tools=[CLOCK], tool_choice=choice("weather")))["message"]

    tools = [{"type": "function", **each["function"]} for each in (CLOCK, WEATHER)]
    flat = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "clock"}]}
    response = server.sdk.responses.create(model=server.model, input=QUESTION, tools=tools, tool_choice=flat)
    assert response.output[0].name == "clock"
