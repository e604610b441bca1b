"""/v1/completions and /v1/responses."""

import json

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types import Completion
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from counterpoint import Request
from counterpoint.api.openai.chat import ChatBody
from counterpoint.api.openai.completions import CompletionBody
from counterpoint.api.openai.responses_body import ResponsesBody
from support.calls import QUESTION, STEERED, both_ways, complete, refusal, text_of
from support.oracle import PROMPTS


@both_ways
def test_completions_streamed_and_not(server, steering):
    options = {"model": server.model, "prompt": "The sea is", "max_tokens": 10, "seed": 2, "logprobs": 2}
    reply = server.sdk.completions.create(**options, extra_body=steering)
    chunks = list(server.sdk.completions.create(**options, extra_body=steering, stream=True))
    Completion.model_validate(reply.to_dict(), strict=True)
    (choice,) = reply.choices
    assert "".join(chunk.choices[0].text for chunk in chunks) == choice.text == "".join(choice.logprobs.tokens)
    assert [at for chunk in chunks for at in chunk.choices[0].logprobs.text_offset] == choice.logprobs.text_offset
    assert (choice.logprobs.text_offset[0], reply.usage.prompt_tokens) == (len("The sea is"), 3)
    assert hasattr(reply, "steering") == hasattr(chunks[0], "steering") == bool(steering)


def test_the_objective_prompt_goes_before_the_text(llm):
    job = llm.frontend.prepare(Request(prompt="The sea is", preference={"humor": 1}))
    texts = [llm.frontend.contexts.vocabulary.tokenizer.decode(prompt.token_ids) for prompt in job.prompts]
    assert texts == [f"{PROMPTS['humor'][side]}\n\nThe sea is" for side in ("expert", "adversary")]


@pytest.mark.parametrize(
    ("route", "fields", "words"),
    [
        ("completions", {"prompt": "a", "steering": {"placement": "tail"}, **STEERED}, "'tail'"),
        ("completions", {"prompt": "a", "echo": True}, "'echo'"),
        ("completions", {"prompt": "a", "best_of": 3}, "'best_of'"),
        ("completions", {"prompt": ["a", "b"]}, "batches"),
        ("completions", {"prompt": ""}, "empty"),
        ("responses", {"input": "a", "previous_response_id": "resp_1"}, "'previous_response_id'"),
        ("responses", {"input": "a", "reasoning": {"effort": "high"}}, "does not think"),
        ("responses", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "stores nothing"),
        ("responses", {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input_image"),
        ("responses", {"input": "a", "tools": [{"type": "web_search"}]}, "tools.0.type"),
        ("responses", {"input": "a", "preferences": {"humor": 1}}, "'preference'"),
    ],
)
def test_refusals(server, route, fields, words):
    assert words in refusal(server.http.post(f"/v1/{route}", json=fields))["message"]


@both_ways
def test_a_response_is_the_same_chat(server, steering):
    body = {"input": QUESTION[0]["content"], "instructions": "Be kind.", "max_output_tokens": 12, "seed": 1, **steering}
    reply = Response.model_validate_json(server.http.post("/v1/responses", json=body).text, strict=True)
    expected = complete(server, messages=[{"role": "system", "content": "Be kind."}, *QUESTION], **steering)
    assert reply.output_text == text_of(expected)
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert getattr(reply, "steering", None) == expected.get("steering")

    frames = server.http.post("/v1/responses", json=body | {"stream": True}).text.strip().split("\n\n")
    events = [TypeAdapter(ResponseStreamEvent).validate_json(frame.partition("data: ")[2]) for frame in frames]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert all(frame.startswith(f"event: {event.type}\n") for frame, event in zip(frames, events, strict=True))
    assert "".join(event.delta for event in events if hasattr(event, "delta")) == reply.output_text
    assert events[-1].response.output_text == reply.output_text


def test_the_sdks_response_stream_and_its_output_sent_back(server):
    wanted = {"type": "json_schema", "name": "answer", "schema": {"enum": ["yes", "no"]}}
    with server.sdk.responses.stream(model=f"{server.model}:witty", input=QUESTION, text={"format": wanted}) as events:
        first = events.get_final_response()
    assert json.loads(first.output_text) in ("yes", "no")
    history = [*QUESTION, *first.output, *QUESTION]
    second = server.sdk.responses.create(model=server.model, input=history, max_output_tokens=2)
    assert second.usage.input_tokens > first.usage.input_tokens
    with pytest.raises(openai.NotFoundError):
        server.sdk.responses.retrieve(first.id)


WORDS = "type text role content user assistant tool function name parameters arguments schema json_schema format humor"
words = st.sampled_from([*WORDS.split(), "function_call", "required", "tool_calls", "rule", "trace", "", "1"])
anything = st.recursive(
    st.one_of(words, st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=3)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=10,
)
BODIES = {"chat/completions": ChatBody, "completions": CompletionBody, "responses": ResponsesBody}


@pytest.mark.parametrize("route", BODIES)
@settings(max_examples=300)
@given(data=st.data())
def test_any_value_in_any_field_is_served_or_refused(server, route, data):
    names = sorted(
        BODIES[route].model_fields.keys() - {"max_tokens", "max_completion_tokens", "max_output_tokens", "n"}
    )
    valid = {"messages": QUESTION, "prompt": "a", "input": "a", "max_tokens": 1}
    body = {name: value for name, value in valid.items() if name in BODIES[route].model_fields}
    body[data.draw(st.sampled_from(names))] = data.draw(anything)
    assert server.http.post(f"/v1/{route}", content=json.dumps(body)).status_code in (200, 400, 404)


@both_ways
def test_cached_tokens_are_counted_on_every_route(server, steering):
    def counts(route, body):
        usage = server.http.post(f"/v1/{route}", json=body | steering | {"max_tokens": 1}).json()["usage"]
        kind = "input" if route == "responses" else "prompt"
        return usage[f"{kind}_tokens_details"]["cached_tokens"], usage[f"{kind}_tokens"]

    for route, field in [("responses", "input"), ("chat/completions", "messages"), ("completions", "prompt")]:
        text = f"{field} {bool(steering)}:" + " wave" * 60
        body = {field: [{"role": "user", "content": text}] if field == "messages" else text}
        (first, length), (second, _) = counts(route, body), counts(route, body)
        assert first < length - 60
        assert length - 16 <= second < length
