"""Every part of a conversation reaches the model, on real templates."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterpoint import Request, RequestError
from counterpoint.prepare.fitting import TemplateInput, fit
from counterpoint.prepare.turns import turns_of
from counterpoint.text.template import ChatTemplate
from support.frontends import contexts, frontend_with
from support.templates import TEMPLATES

IMAGE_MODELS = ("idefics", "llava", "smolvlm")
TEXT_TEMPLATES = [name for name in TEMPLATES if not name.startswith(IMAGE_MODELS)]
PROMPT = "PartOfPrompt"


def says(role, part, **fields):
    return {"role": role, "content": f"PartOf{part}", **fields}


def calls(*names, content=None, arguments='{"city": "PartOfArguments%s"}'):
    functions = {name: {"name": f"PartOfCall{name}", "arguments": arguments % name} for name in names}
    made = [{"id": f"call_0123456789abcde{name}", "function": function} for name, function in functions.items()]
    return {"role": "assistant", "content": content, "tool_calls": made}


def result(name):
    return says("tool", f"Result{name}", tool_call_id=f"call_0123456789abcde{name}")


SYSTEM, ASKS, REPLY, AGAIN = (
    says("system", "System"),
    says("user", "Q"),
    says("assistant", "Reply"),
    says("user", "More"),
)
CONVERSATIONS = {
    "later system text": [says("developer", "Rules"), ASKS, REPLY, SYSTEM, AGAIN],
    "two user turns": [ASKS, AGAIN],
    "the assistant opens": [SYSTEM, REPLY, ASKS],
    "names": [
        says("user", "A", name="PartOfAnn"),
        says("user", "B", name="PartOfBo"),
        REPLY | {"name": "PartOfBot"},
        ASKS,
    ],
    "system text, and a result last": [SYSTEM, ASKS, calls("a"), result("a")],
    "two calls with text": [ASKS, calls("a", "b", content="PartOfAside"), result("b"), result("a"), REPLY, AGAIN],
    "a call that was cut short": [ASKS, calls("a", arguments='{"city": "PartOfCut%s'), result("a"), AGAIN],
    "a result with no call": [ASKS, result("a")],
    "a refusal": [ASKS, {"role": "assistant", "refusal": "PartOfRefusal"}, AGAIN],
    "a prefilled turn": [SYSTEM, ASKS, REPLY | {"prefix": True}],
}


def template_named(name):
    return ChatTemplate(TEMPLATES[name], {"bos_token": "<s>", "eos_token": "</s>"})


def render(template, messages, placement=None):
    request = Request(messages=messages)
    conversation = TemplateInput(turns_of(request.messages), ending="continued turn" if request.prefill else "new turn")
    return fit(template, conversation, placement).render(PROMPT if placement else "")


def assert_whole(template, messages, placement):
    text = render(template, messages, placement)
    parts = re.findall(r"PartOf\w+", json.dumps(messages)) + ([PROMPT] if placement else [])
    assert [part for part in parts if part not in text] == [], (messages, placement)
    assert not messages[-1].get("prefix") or text.endswith(messages[-1]["content"])


def test_there_are_over_a_hundred_templates():
    assert len(TEXT_TEMPLATES) > 100


@pytest.mark.parametrize("name", TEXT_TEMPLATES)
def test_every_part_reaches_the_model(name):
    for messages in CONVERSATIONS.values():
        for placement in (None, "head", "tail"):
            assert_whole(template_named(name), messages, placement)


@settings(max_examples=150)
@given(
    st.sampled_from(TEXT_TEMPLATES),
    st.lists(
        st.sampled_from([SYSTEM, ASKS, AGAIN | {"name": "PartOfAnn"}, REPLY, calls("a"), result("a")]), min_size=1
    ),
    st.sampled_from([None, "head"]),
)
def test_in_any_order_of_turns(name, messages, placement):
    numbered = [json.loads(json.dumps(each).replace("PartOf", f"PartOf{at}x")) for at, each in enumerate(messages)]
    assert_whole(template_named(name), numbered, placement)


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "gptoss", "gemma4", "qwen3_coder"])
def test_what_a_template_accepts_is_left_as_it_is(name):
    turns = turns_of(Request(messages=CONVERSATIONS["system text, and a result last"]).messages)
    assert fit(template_named(name), TemplateInput(turns)).render() == template_named(name).render(turns)


def test_mistral_keeps_its_own_form_of_calls_under_ids_that_it_takes():
    text = render(template_named("mistral_nemo"), CONVERSATIONS["system text, and a result last"], "head")
    call_id, result_id = re.findall(r'id": "(\w+)"', text)
    assert (call_id, len(call_id)) == (result_id, 9)
    assert f"[INST]{PROMPT}\n\nPartOfSystem\n\nPartOfQ[/INST][TOOL_CALLS]" in text


def test_gemma_3_gets_turns_that_alternate():
    text = render(template_named("gemma3"), [*CONVERSATIONS["names"][:2], calls("a"), result("a")])
    assert "user\nPartOfAnn: PartOfA\n\nPartOfBo: PartOfB<end_of_turn>" in text
    assert "user\nResult of PartOfCalla:\nPartOfResulta<end_of_turn>" in text


def test_results_follow_the_order_of_their_calls():
    text = render(template_named("qwen2_5"), CONVERSATIONS["two calls with text"])
    assert text.index("PartOfResulta") < text.index("PartOfResultb")


def test_a_template_that_cannot_show_a_part_gets_a_refusal_that_names_it():
    last_only = ChatTemplate("{{ messages[-1].content }}", {})
    with pytest.raises(RequestError, match=r"leaves out the content of messages\.0"):
        render(last_only, [ASKS, REPLY, AGAIN])


@pytest.mark.parametrize("name", [None, "mistral_nemo", "gemma3"])
def test_through_the_front_end(llm, name):
    frontend = frontend_with(llm, chat_template=TEMPLATES[name]) if name else llm.frontend
    expert = frontend.registry.catalog.objectives["humor"].expert
    for messages in CONVERSATIONS.values():
        steered, _ = contexts(frontend, messages, preference={"humor": 1})
        assert all(part in steered for part in [expert, *re.findall(r"PartOf\w+", json.dumps(messages))])


def test_rendering_stops_once_a_request_has_had_its_time(llm, monkeypatch):
    renderings, render_once = [], ChatTemplate.render
    monkeypatch.setattr(
        ChatTemplate, "render", lambda *args, **options: renderings.append(1) or render_once(*args, **options)
    )
    monkeypatch.setattr("time.thread_time", lambda: 3.0 * len(renderings))
    with pytest.raises(RequestError, match="more than 5 seconds over these 4 messages"):
        contexts(llm.frontend, CONVERSATIONS["names"], preference={"humor": 1})
    assert len(renderings) == 2
