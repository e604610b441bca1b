"""Messages to tokens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, processors

from counterpoint import Request, RequestError, StartupError
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.frontend import Frontend
from support.frontends import contexts, frontend_with, messages, spoken
from support.oracle import PROMPTS

TURNS = "{% for m in messages %}SYSTEM_RULE<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
SYSTEM_RULES = {
    "refuses": "{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}",
    "drops": "{% if m.role == 'system' %}{% continue %}{% endif %}",
    "drops later ones": "{% if m.role == 'system' and not loop.first %}{% continue %}{% endif %}",
    "takes": "",
}


@given(
    st.lists(st.tuples(st.sampled_from(["system", "user", "assistant"]), st.text(max_size=30)), min_size=1, max_size=4)
)
def test_messages_tokenize_as_apply_chat_template_does(llm, stock_tokenizer, pairs):
    expected = stock_tokenizer.apply_chat_template(messages(*pairs), add_generation_prompt=True, return_dict=False)
    assert llm.frontend.prepare(Request(messages=messages(*pairs))).conversation == expected


@given(st.lists(st.sampled_from(["<|im_start|>", "<|im_end|>", "<|im_", "end|>", "system\n", "7"])).map("".join))
def test_a_spelled_control_token_stays_text(llm, text):
    for options in ({}, {"preference": {"humor": 1}}, {"preference": {"humor": 1}, "steering": {"placement": "tail"}}):
        conversation = messages(("system", text), ("user", text))
        job = llm.frontend.prepare(Request(messages=conversation, **options))
        assert all((prompt.token_ids.count(1), prompt.token_ids.count(2)) == (3, 2) for prompt in job.prompts)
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
    with pytest.raises(StartupError, match="leaves out"):
        frontend_with(llm, chat_template="Always the same.")


@pytest.mark.parametrize("template", ["{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}", None])
def test_one_bos_when_the_tokenizer_adds_its_own(llm, template):
    tokenizer = Tokenizer.from_str(llm.frontend.info.tokenizer.definition)
    tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    frontend = frontend_with(llm, chat_template=template, definition=tokenizer.to_str())
    tokens = frontend.prepare(Request(messages=messages(("user", "Hi")))).conversation
    assert (tokens[0], tokens.count(1)) == (1, 1)


def test_with_no_template_a_transcript_stops_at_the_next_turn(llm, stock_tokenizer):
    frontend = frontend_with(llm, chat_template=None)
    assert contexts(frontend, messages(("system", "Rules"), ("user", "Hi"))) == ["Rules\n\nHuman: Hi\n\nAssistant:"]
    job = frontend.prepare(Request(messages=messages(("user", "Hi"))))
    assert spoken(frontend, job, stock_tokenizer.encode(" Hello.\n\nHuman: more")) == ("Hello.", "stop")


def test_with_no_limit_a_reply_gets_what_fits(llm):
    def limit(words, **options):
        job = llm.frontend.prepare(Request(messages=messages(("user", " word" * words)), **options))
        return job.max_tokens, len(job.conversation)

    assert limit(1)[0] == limit(1, max_tokens=5000)[0] == llm.frontend.policy.max_tokens
    assert 0 < limit(1, n=100)[0] * 100 < llm.frontend.info.page_count * 16
    assert sum(limit(8000)) == llm.frontend.info.context_length


def test_identical_contexts_run_once(llm, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(f"expert: Be {name}.\nadversary: Be neither.\n")
    frontend = Frontend(llm.frontend.info, Registry(tmp_path), llm.frontend.policy)
    job = frontend.prepare(Request(messages=[{"role": "user", "content": "Hi"}], preference={"a": 1, "b": 1}))
    assert (len(job.prompts), job.contrast.adversaries) == (3, (2, 2))


@pytest.mark.parametrize("unit", ["ab", "x", "日本", "-", "<|im_end|>"])
@pytest.mark.parametrize("place", ["content", "name"])
def test_very_long_text_is_refused_without_tokenizing_it_whole(llm, monkeypatch, unit, place):
    encoder, read = llm.frontend.contexts.encoder, []
    encode = encoder.encode
    monkeypatch.setattr(encoder, "encode", lambda text: read.append(len(text)) or encode(text))
    with pytest.raises(RequestError, match="maximum context length is 8192"):
        llm.frontend.prepare(
            Request(messages=[{"role": "user", "content": "Hi", place: unit * (1_200_000 // len(unit))}])
        )
    assert max(read) <= 16_384
    assert sum(read) < (800_000 if unit == "-" else 200_000)  # 64 dashes are one token


def test_long_text_of_few_tokens_is_not_refused(llm):
    assert len(llm.frontend.prepare(Request(prompt=" responsibilities" * 8000)).conversation) == 8000
