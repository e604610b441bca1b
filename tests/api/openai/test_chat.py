"""/v1/chat/completions and the routes beside it, through a real socket and OpenAI's SDK."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from support.calls import (
    QUESTION,
    STEERED,
    both_ways,
    complete,
    post,
    refusal,
    send_raw,
    stream,
    streamed_text,
    text_of,
)
from support.servers import wait_until


def test_the_sdk_streams_and_weights_change_the_answer(server):
    def ask(preference):
        chunks = server.sdk.chat.completions.create(
            model=server.model,
            messages=QUESTION,
            stream=True,
            seed=3,
            max_tokens=24,
            extra_body={"preference": preference},
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    assert len({ask({"formal": 1}), ask({"humor": 1}), ask(None)}) == 3
    assert ask({"humor": 0.1}) == ask({"humor": 1}) == ask([0, 0, 5])


def test_a_steered_reply_says_what_was_applied(server):
    preference = {"helpful": 3, "humor": 1, "formal": 1e-6}
    expected = {"weights": {"helpful": 0.75, "humor": 0.25}, "rule": "anchored", "contexts": 4, "guarded": False}
    reply, plain = complete(server, preference=preference), complete(server)
    for applied in (reply["steering"], stream(server, preference=preference)[0]["steering"]):
        assert applied == expected | {"weights": pytest.approx(expected["weights"])}
    assert complete(server, preference=preference, steering={"rule": "ensemble"})["steering"]["contexts"] == 2
    assert "steering" not in plain
    assert reply["usage"]["prompt_tokens"] == plain["usage"]["prompt_tokens"]


def test_the_server_and_the_python_api_agree(server, llm):
    assert text_of(complete(server, **STEERED)) == llm.chat(QUESTION, max_tokens=12, seed=1, **STEERED)[0].text


def test_a_seeded_reply_is_the_same_under_load(server):
    def ask(seed):
        return text_of(complete(server, seed=seed, max_tokens=30, **STEERED))

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(6))) == [ask(seed) for seed in range(6)]


@both_ways
def test_stop_strings(server, steering):
    full = text_of(complete(server, max_tokens=24, **steering))
    spanning = full[18:33]
    for stop, expected, reason in [
        (spanning, full[: full.index(spanning)], "stop"),
        (full[-6:] + "\0", full, "length"),
    ]:
        fields = {"stop": stop, "max_tokens": 24, "logprobs": True, **steering}
        reply = complete(server, **fields)
        assert text_of(reply) == streamed_text(stream(server, **fields)) == expected
        assert reply["choices"][0]["finish_reason"] == reason


@both_ways
def test_usage_chunk_comes_last_and_only_when_asked(server, steering):
    assert all(chunk["choices"] and "usage" not in chunk for chunk in stream(server, **steering))
    *others, last = stream(server, stream_options={"include_usage": True}, **steering)
    assert all(chunk["choices"] and chunk["usage"] is None for chunk in others)
    assert (last["choices"], last["usage"]) == ([], complete(server, **steering)["usage"])


@both_ways
def test_choices_differ_repeat_and_each_open_and_close_once(server, steering):
    fields = {"n": 3, "seed": 0, "max_tokens": 20, **steering}
    texts = [choice["message"]["content"] for choice in complete(server, **fields)["choices"]]
    chunks = stream(server, **fields)
    assert len(set(texts)) == 3
    for index, text in enumerate(texts):
        own = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
        assert streamed_text(chunks, index) == text
        assert own[0]["delta"]["role"] == "assistant"
        assert [bool(choice["finish_reason"]) for choice in own] == [False] * (len(own) - 1) + [True]


def test_a_prompt_that_fits_only_without_the_objective_prompt(server):
    messages = [{"role": "system", "content": "Hi"}, {"role": "user", "content": " word" * 2020}]
    assert post(server, messages=messages, max_tokens=1).status_code == 200
    error = refusal(post(server, messages=messages, max_tokens=1, stream=True, **STEERED))
    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("This model's maximum context length is 2048")


def test_text_parts_are_joined_and_an_image_is_never_fetched(server):
    def parts(*texts):
        return [{"type": "text", "text": text} for text in texts]

    roles = ["system", "user", "assistant", "user"]
    joined = complete(server, messages=[{"role": role, "content": "One\nTwo"} for role in roles])
    split = complete(server, messages=[{"role": role, "content": parts("One", "Two")} for role in roles])
    assert split["choices"] == joined["choices"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        image = {"type": "image_url", "image_url": {"url": f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"}}
        assert "image_url" in refusal(post(server, messages=[{"role": "user", "content": [image]}]))["message"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_null_empty_and_unknown_fields_are_accepted(server):
    names = (
        "temperature top_p n stop stream stream_options logit_bias logprobs top_logprobs tools tool_choice preference"
    )
    expected = text_of(complete(server))
    assert text_of(complete(server, **dict.fromkeys([*names.split(), "steering", "response_format"]))) == expected
    assert text_of(complete(server, tools=[], stop=[], logit_bias={}, top_p=1, top_k=-1, chat_id="x")) == expected
    own = server.sdk.chat.completions.create(model=server.model, messages=QUESTION, max_tokens=3).choices[0].message
    assert complete(server, messages=[*QUESTION, own.model_dump(), *QUESTION])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"preferences": {"humor": 1}}, "'preference'"),
        ({"Preference": {"humor": 1}}, "'preference'"),
        ({"extra_body": STEERED}, "top level"),
        ({"rule": "anchored", **STEERED}, "inside 'steering'"),
        ({"preference": {"humour": 1}}, "unknown objective 'humour'. The objectives are: cheerful"),
        ({"preference": {"harmless": -1, "humor": 2}}, "not negative"),
        ({"preference": {"humor": float("nan")}}, "finite"),
        ({"preference": {"humor": 10**400}}, "finite"),
        ({"preference": {"humor": True}}, "not a number"),
        ({"preference": {"humor": 0}}, "above zero"),
        ({"preference": {}}, "above zero"),
        ({"preference": [1, 2]}, "needs 3 weights, for helpful, harmless, humor"),
        ({"preference": "humor"}, "expected an object"),
        ({"steering": {"rule": "mca"}}, "needs a 'preference'"),
        ({"steering": {"rul": "mca"}, **STEERED}, "steering.rul"),
        ({"steering": {"rule": "mca", "strength": 2}, **STEERED}, "has no strength"),
        ({"steering": {"rule": "anchored", "strength": -1}, **STEERED}, "steering.strength"),
        ({"steering": {"alpha": 0}, **STEERED}, "steering.alpha"),
        ({"temperature": -1}, "temperature"),
        ({"logit_bias": {"49152": 1}}, "0 to 49151"),
        ({"logit_bias": {"-1": 1}}, "0 to 49151"),
        ({"top_logprobs": 2}, "logprobs"),
        ({"n": 33, **STEERED}, "limit of 128"),
        ({"continue_final_message": True}, "Only an assistant's message"),
        ({"messages": [*QUESTION, {"role": "assistant", "prefix": True}], "add_generation_prompt": True}, "new turn"),
        ({"messages": [{"role": "assistant", "function_call": {"name": "f"}}, *QUESTION]}, "use 'tool_calls'"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user"}]}, "needs 'content'"),
        ({"messages": [{"role": "user", "content": "\ud800"}]}, "Invalid JSON"),
        ({"messages": [{"role": "user", "content": "word " * 500_000}]}, "maximum context length"),
        ({"reasoning_effort": "high"}, "'reasoning_effort' is not supported"),
        ({"guided_regex": "a+"}, "'guided_regex' is not supported"),
        ({"modalities": ["text", "audio"]}, "'modalities' is not supported"),
        ({"messages": QUESTION * 2049}, "at most 2048"),
        ({"metadata": json.loads("[" * 300 + "]" * 300)}, "recursion limit"),
        (dict.fromkeys(map(str, range(200)), 1), "at most 128 fields"),
        ({"n": 30, "max_tokens": 1000, **STEERED}, "never fit"),
    ],
)
def test_bad_requests_name_their_cause(server, fields, words):
    assert words in refusal(post(server, **fields))["message"]


def test_weights_in_the_model_name(server):
    name = f"{server.model}:helpful=0.7,humor=0.3"
    assert text_of(complete(server, model=name)) == text_of(complete(server, **STEERED))
    witty = complete(server, model=server.sdk.models.retrieve(f"{server.model}:witty").id)
    assert witty["steering"]["weights"] == {"helpful": 0.6, "humor": 0.4}
    assert "presets are: brief" in refusal(post(server, model=f"{server.model}:wity"))["message"]
    assert "not in both" in refusal(post(server, model=name, **STEERED))["message"]
    with pytest.raises(openai.NotFoundError, match="not served here"):
        server.sdk.chat.completions.create(model="gpt-4", messages=QUESTION)


@both_ways
def test_token_limits(server, steering):
    def generated(**fields):
        return complete(server, ignore_eos=True, **fields, **steering)["usage"]["completion_tokens"]

    assert generated(max_tokens=3) == generated(max_tokens=9, max_completion_tokens=3) == 3
    assert generated(max_tokens=None, max_completion_tokens=4) == 4


@both_ways
def test_eos_stops_unless_ignored(server, steering):
    forced = {"logit_bias": {"2": 100}, "max_tokens": 5, **steering}
    for ignore, count, reason in [(False, 1, "stop"), (True, 5, "length")]:
        reply = complete(server, ignore_eos=ignore, **forced)
        assert (text_of(reply), reply["usage"]["completion_tokens"]) == ("", count)
        assert reply["choices"][0]["finish_reason"] == reason


@pytest.mark.parametrize(
    ("steering", "most_cut_short"),  # top-a can leave 20 tokens or more plausible
    [({"rule": "mca", "alpha": 0.5}, 0), ({"rule": "anchored", "alpha": 1}, 0.49)],
)
def test_top_logprobs_leave_out_impossible_tokens(server, steering, most_cut_short):
    reply = complete(server, logprobs=True, top_logprobs=20, steering=steering, **STEERED)
    content = reply["choices"][0]["logprobs"]["content"]
    assert b"".join(bytes(entry["bytes"]) for entry in content).decode() == text_of(reply)
    whole_sets = [entry for entry in content if 1 <= len(entry["top_logprobs"]) < 20]
    assert len(content) - len(whole_sets) <= most_cut_short * len(content)
    for entry in whole_sets:
        assert sum(2.718281828 ** top["logprob"] for top in entry["top_logprobs"]) == pytest.approx(1, abs=1e-4)


@both_ways
def test_every_way_to_ask_for_the_best_token_agrees(server, steering):
    ways = [{"temperature": 0}, {"temperature": 1e-40}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}]
    assert len({text_of(complete(server, seed=seed, **way, **steering)) for seed, way in enumerate(ways)}) == 1


@pytest.mark.parametrize("streamed", [False, True])
def test_clients_that_leave_while_queued_or_running_free_their_pages(server, streamed):
    body = {"messages": QUESTION, "max_tokens": 100, "ignore_eos": True, "n": 32, "stream": streamed, **STEERED}
    before = server.metrics()["request_success_total/length"]
    clients = [send_raw(server, body) for _ in range(3)]
    wait_until(lambda: (now := server.metrics())["num_requests_running"] and now["num_requests_waiting"])
    for client in clients:
        client.close()
    wait_until(server.is_idle)
    assert server.metrics()["request_success_total/length"] == before


def test_the_other_routes(server):
    listed = server.http.get("/v1/objectives").json()["data"]
    assert {each["id"] for each in listed} == {
        "helpful",
        "harmless",
        "humor",
        "concise",
        "formal",
        "simple",
        "cheerful",
    }
    assert server.http.get("/v1/objectives/humor").json().keys() >= {"expert", "adversary", "description"}
    assert server.sdk.models.retrieve(server.model).id == server.model
    assert [server.http.get(path).status_code for path in ("/health", "/ready")] == [200, 200]
    refusal(server.http.get("/v1/nothing"), 404)
    refusal(server.http.get("/v1/chat/completions"), 405)


def test_trace_says_how_each_objective_pushed_each_token(server):
    fields = {"steering": {"trace": True}, **STEERED}
    (choice,) = complete(server, **fields)["choices"]
    assert "".join(entry["token"] for entry in choice["trace"]) == choice["message"]["content"]
    assert all(entry["objectives"].keys() == {"helpful", "humor"} for entry in choice["trace"])
    assert [each for chunk in stream(server, **fields) for each in chunk["choices"][0].get("trace", [])] == choice[
        "trace"
    ]


def test_a_burst_larger_than_the_link_to_the_engine_is_queued_whole(server):
    body = {"messages": [{"role": "user", "content": " word" * 1500}], "max_tokens": 400, "ignore_eos": True}
    clients = [send_raw(server, body | STEERED | {"steering": {"placement": "tail"}, "n": 4}) for _ in range(60)]
    wait_until(lambda: (now := server.metrics())["num_requests_running"] + now["num_requests_waiting"] == 60)
    for client in clients:
        client.close()
    wait_until(server.is_idle)


@both_ways
def test_a_prefilled_turn_is_continued(server, steering):
    prefill = {"role": "assistant", "content": "The capital of France is"}
    question, options = {"role": "user", "content": "Name France's capital."}, {"temperature": 0, **steering}
    by_flag = complete(server, messages=[question, prefill], continue_final_message=True, **options)
    by_prefix = complete(server, messages=[question, prefill | {"prefix": True}], **options)
    body = {"input": [question, prefill], "continue_final_message": True, "max_output_tokens": 12, **options}
    as_response = server.http.post("/v1/responses", json=body).json()["output"][0]["content"][0]["text"]
    assert text_of(by_flag).startswith(" Paris")
    assert text_of(by_flag) == text_of(by_prefix) == as_response
    assert ("steering" in by_flag) == bool(steering)
