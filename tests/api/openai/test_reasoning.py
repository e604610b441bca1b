"""A reasoning model's thinking comes back apart from its answer."""

import json
from pathlib import Path

import pytest

from support.calls import QUESTION, both_ways, complete, post, refusal, stream, streamed_text
from support.models import save_tiny_model
from support.servers import serving

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.reasoning_content }}{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n<think>\n{% if enable_thinking is false %}\n</think>\n\n{% endif %}"
)
# Five words and the closing marker, about equally likely.
BABBLE = {"logit_bias": dict.fromkeys(["4", "260", "282", "284", "288", "253"], 100), "temperature": 5}
BABBLE |= {"max_tokens": 60}


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """Its markers are control tokens, which otherwise leave no text."""
    folder = Path(save_tiny_model(tmp_path_factory.mktemp("thinker"), "llama"))
    for path in folder.glob("tokenizer*.json"):
        path.write_text(path.read_text().replace("<repo_name>", "<think>").replace("<reponame>", "</think>"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    with serving(str(folder), "--kv-cache-gib", 0.05) as running:
        yield running


@both_ways
def test_the_thought_is_apart_whole_and_streamed(thinker, steering):
    fields = BABBLE | steering | {"n": 6} | ({"steering": {"alpha": 0.01}} if steering else {})
    reply, chunks = complete(thinker, **fields), stream(thinker, **fields)
    messages = [choice["message"] for choice in reply["choices"]]
    assert any(each.get("reasoning") and each["content"] for each in messages)
    assert "think>" not in json.dumps(messages)
    assert 0 < reply["usage"]["completion_tokens_details"]["reasoning_tokens"] < reply["usage"]["completion_tokens"]
    for index, message in enumerate(messages):
        deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
        assert "".join(each.get("reasoning_content", "") for each in deltas) == message.get("reasoning", "")
        assert streamed_text(chunks, index) == message["content"]


def test_template_arguments_turn_thinking_off(thinker):
    reply = complete(thinker, chat_template_kwargs={"enable_thinking": False}, n=6, **BABBLE)
    assert all(each["message"]["content"] and "reasoning" not in each["message"] for each in reply["choices"])
    for variables in ({"messages": "Hi"}, {"bos_token": "x"}, {"deep": [[]]}, "no"):
        assert "chat_template_kwargs" in refusal(post(thinker, chat_template_kwargs=variables))["message"]


def test_schemas_and_stop_strings_hold_for_the_answer_only(thinker):
    schema = {"type": "json_schema", "json_schema": {"name": "reply", "schema": {"enum": [7]}}}
    choices = complete(thinker, response_format=schema, stop=[" the", " of"], n=6, **BABBLE)["choices"]
    assert {each["message"]["content"] for each in choices if each["finish_reason"] == "stop"} == {"7"}
    assert any(" the" in each["message"].get("reasoning", "") for each in choices)


def test_earlier_thoughts_reach_the_template(thinker):
    def prompt_tokens(**fields):
        history = [*QUESTION, {"role": "assistant", "content": "Wet.", **fields}, *QUESTION]
        return complete(thinker, messages=history, max_tokens=1)["usage"]["prompt_tokens"]

    assert prompt_tokens(reasoning="I see. ") == prompt_tokens(reasoning_content="I see. ") > prompt_tokens()


def test_through_the_responses_api(thinker):
    choices = (complete(thinker, seed=seed, stop=" the", **BABBLE)["choices"][0] for seed in range(20))
    seed = ["reasoning" in each["message"] and each["finish_reason"] == "stop" for each in choices].index(True)
    options = {"model": thinker.model, "extra_body": BABBLE | {"seed": seed, "stop": " the"}}
    with thinker.sdk.responses.stream(input=QUESTION, **options) as events:
        pieces = [event.delta for event in events if event.type == "response.reasoning_text.delta"]
        response = events.get_final_response()
    thought, message = response.output
    assert (thought.content[0].text, message.type) == ("".join(pieces), "message")
    assert response.usage.output_tokens_details.reasoning_tokens
    history = [*QUESTION, thought.to_dict(), {"role": "assistant", "content": response.output_text}, *QUESTION]
    assert thinker.sdk.responses.create(input=history, **options).output
