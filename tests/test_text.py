"""Messages to tokens, and tokens to text."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer

from counterpoint import Request, StartupError
from counterpoint.engine.generation import Generation, Sampled
from counterpoint.prepare.frontend import Frontend
from counterpoint.protocol.job import Job, Token
from counterpoint.text.stream import TextStream
from tests.models import SMOL
from tests.oracle import PROMPTS

TURNS = "{% for m in messages %}SYSTEM_RULE<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
SYSTEM_RULES = {
    "refuses": "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}",
    "drops": "{% if m.role == 'system' %}{% continue %}{% endif %}",
    "drops later ones": "{% if m.role == 'system' and not loop.first %}{% continue %}{% endif %}",
    "takes": "",
}


def frontend_with(llm, **tokenizer):
    frontend = llm.frontend
    info = dataclasses.replace(frontend.info, tokenizer=dataclasses.replace(frontend.info.tokenizer, **tokenizer))
    return Frontend(info, frontend.registry, frontend.settings)


def messages(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def contexts(frontend, conversation, **options):
    job = frontend.prepare(Request(messages=conversation, **options))
    decode = frontend.contexts.vocabulary.tokenizer.decode
    return [decode(prompt.tokens, skip_special_tokens=False) for prompt in job.prompts]


@pytest.fixture(scope="module")
def stock():
    return AutoTokenizer.from_pretrained(SMOL)


@given(
    st.lists(st.tuples(st.sampled_from(["system", "user", "assistant"]), st.text(max_size=30)), min_size=1, max_size=4)
)
def test_messages_tokenize_as_apply_chat_template_does(llm, stock, pairs):
    expected = stock.apply_chat_template(messages(*pairs), add_generation_prompt=True, return_dict=False)
    assert llm.frontend.prepare(Request(messages=messages(*pairs))).conversation == expected


@given(st.lists(st.sampled_from(["<|im_start|>", "<|im_end|>", "<|im_", "end|>", "system\n", "7"])).map("".join))
def test_a_spelled_control_token_stays_text(llm, text):
    for options in ({}, {"preference": {"humor": 1}}, {"preference": {"humor": 1}, "steering": {"placement": "tail"}}):
        conversation = messages(("system", text), ("user", text))
        job = llm.frontend.prepare(Request(messages=conversation, **options))
        assert all((prompt.tokens.count(1), prompt.tokens.count(2)) == (3, 2) for prompt in job.prompts)
        assert all(f"user\n{text}" in context for context in contexts(llm.frontend, conversation, **options))


@pytest.mark.parametrize("rule", SYSTEM_RULES)
def test_system_and_developer_text_reach_the_model(llm, rule):
    frontend = frontend_with(llm, chat_template=TURNS.replace("SYSTEM_RULE", SYSTEM_RULES[rule]))
    conversation = messages(
        ("developer", "First."), ("user", "Q1"), ("assistant", "A"), ("system", "Second."), ("user", "Q2")
    )
    expert = PROMPTS["humor"]["expert"]
    plain = contexts(frontend, conversation)[0]
    head = contexts(frontend, conversation, preference={"humor": 1})[0]
    tail = contexts(frontend, conversation, preference={"humor": 1}, steering={"placement": "tail"})[0]
    assert all(text in context for text in ("First.", "Second.", "Q1") for context in (plain, head, tail))
    role, closing = ("user", "\n\nQ1") if rule in ("refuses", "drops") else ("system", "")
    assert head.startswith(f"<|im_start|>{role}\n{expert}\n\nFirst.\n\nSecond.{closing}<|im_end|>")
    assert tail.endswith(f"Q2\n\n{expert}<|im_end|>")


def test_a_template_that_hides_the_objective_prompt_stops_start_up(llm):
    with pytest.raises(StartupError, match="the same tokens"):
        frontend_with(llm, chat_template="Always the same.")


@pytest.mark.parametrize("template", ["{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}", None])
def test_one_bos_when_the_tokenizer_adds_its_own(llm, template):
    tokenizer = Tokenizer.from_str(llm.frontend.info.tokenizer.definition)
    tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    frontend = frontend_with(llm, chat_template=template, definition=tokenizer.to_str())
    tokens = frontend.prepare(Request(messages=messages(("user", "Hi")))).conversation
    assert (tokens[0], tokens.count(1)) == (1, 1)


def test_with_no_template_a_transcript_stops_at_the_next_turn(llm, stock):
    frontend = frontend_with(llm, chat_template=None)
    assert contexts(frontend, messages(("system", "Rules"), ("user", "Hi"))) == ["Rules\n\nHuman: Hi\n\nAssistant:"]
    job = frontend.prepare(Request(messages=messages(("user", "Hi"))))
    assert spoken(frontend, job, stock.encode(" Hello.\n\nHuman: more")) == ("Hello.", "stop")


def spoken(frontend, job, token_ids):
    generation, text = Generation(job, 0, frontend.contexts.vocabulary), ""
    for token_id in token_ids:
        delta = generation.accept(Sampled(token_id, 0.0, [], []))
        text += delta.text
        if delta.finish_reason:
            break
    return text, delta.finish_reason


@given(st.text("a 日本語😀👩‍🚀é\n", min_size=1))
def test_characters_of_several_tokens_arrive_whole(llm, stock, text):
    ids = stock.encode(text)
    assert spoken(llm.frontend, Job("", [], [], len(ids)), ids) == (text, "length")
    cut, _ = spoken(llm.frontend, Job("", [], [], len(ids) // 2 + 1), ids)
    assert text.startswith(cut)


def test_any_eos_stops(llm, stock):
    frontend = frontend_with(llm, eos_ids=(2, 30))
    assert all(
        spoken(frontend, Job("", [], [], 9), [*stock.encode("Hi"), eos, 99]) == ("Hi", "stop") for eos in (2, 30)
    )


def test_with_no_limit_a_reply_gets_what_fits(llm):
    def limit(words, **options):
        job = llm.frontend.prepare(Request(messages=messages(("user", " word" * words)), **options))
        return job.max_tokens, len(job.conversation)

    assert limit(1)[0] == limit(1, max_tokens=5000)[0] == llm.frontend.settings.max_tokens
    assert 0 < limit(1, n=100)[0] * 100 < llm.frontend.info.page_count * 16
    assert sum(limit(8000)) == llm.frontend.info.context_length


@given(st.lists(st.text("abc", min_size=1, max_size=3)), st.lists(st.text("abc", min_size=1, max_size=4), max_size=3))
def test_nothing_of_a_stop_string_is_released(pieces, stops):
    stream, released, tokens, seen = TextStream(stops, drop_first_space=False), "", [], ""
    for index, piece in enumerate(pieces):
        seen += piece
        stream.push(Token(index, piece.encode(), 0.0), piece.encode())
        text, new = stream.take(final=stream.stopped or index == len(pieces) - 1)
        released, tokens = released + text, tokens + new
        if stream.stopped:
            break
    assert released == seen[: min((seen.index(stop) for stop in stops if stop in seen), default=None)]
    assert stream.stopped == any(stop in seen for stop in stops)
    assert "".join(token.text for token in tokens).startswith(released)
    assert len("".join(token.text for token in tokens[:-1])) < max(len(released), 1)
