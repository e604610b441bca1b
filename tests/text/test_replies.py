"""Telling a reply's thought, answer and calls apart, in each family's real chat template."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from trl import chat_template_utils

from counterpoint import Request, RequestError
from counterpoint.protocol.events import Delta, Token
from counterpoint.protocol.reply import Reply
from counterpoint.text.calls import JsonObjectScanner
from counterpoint.text.repair import repair
from counterpoint.text.reply_reader import ReplyReader
from counterpoint.text.stream import TextStream
from support.calls import QUESTION
from support.frontends import contexts, frontend_with
from support.scripted import FAMILIES, ForbiddenError, as_the_model_writes, calls_of, frontend_of, play
from support.templates import TEMPLATES
from support.tools import CLOCK, WEATHER, schema_format

PROPERTIES = {"copies": {"type": "integer"}, "tags": {"type": "array"}, "text": {"type": "string"}}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["text"]}
NOTE = {"type": "function", "function": {"name": "note", "description": "Saves a note.", "parameters": PARAMETERS}}
STRICT_NOTE = {"type": "function", "function": NOTE["function"] | {"strict": True}}
ARGUMENTS = [{"copies": 2, "tags": [1], "text": 'if a < b:\n    say("{é}", 7)'}, {"text": "12"}]
THOUGHT, ANSWER = "They want <b>two</b>.", 'It is {"name": "Oslo"}, a < b; to\n\n日本 [x]'
HERMES_CALL = '<tool_call>\n{"name": "note", "arguments": {"text": "a"}}\n</tool_call>'
NUMBER = schema_format({"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": False})
every_family = pytest.mark.parametrize("template", FAMILIES)


def written(template, content="", arguments=(), thought=THOUGHT):
    functions = [{"name": "note", "arguments": each} for each in arguments[: FAMILIES[template].most_calls]]
    calls = [{"id": "123456789", "type": "function", "function": each} for each in functions]
    message = {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})
    message |= dict.fromkeys(["reasoning_content", "thinking"], thought) if FAMILIES[template].thinks else {}
    text = as_the_model_writes(template, message, [NOTE])
    # Its template shows a thought only before calls.
    return f"<|channel>thought\n{thought}\n<channel|>{text}" if template == "gemma4" and not calls else text


def expected(template, content="", arguments=()):
    family = FAMILIES[template]
    return THOUGHT * family.thinks, content, [("note", each) for each in arguments[: family.most_calls]]


def job_for(frontend, **options):
    return frontend.prepare(Request(messages=QUESTION, **{"tools": [NOTE]} | options))


def parts_of(choice):
    return choice.reasoning, choice.text, calls_of(choice)


def read_in_pieces(job, pieces):
    answer, reply = TextStream((), drop_first_space=False), Reply.begin(job)
    reader = ReplyReader(job.syntax, answer)
    for piece in [*filter(None, pieces), None]:
        reader.finish(is_cut_short=False) if piece is None else reader.push([Token(0, b"", 0)], piece, is_control=False)
        text, _ = answer.take(final=piece is None)
        reply.add(Delta("", 0, text, calls=reader.calls.take(), reasoning=reader.take_thought()))
    return reply.choices[0]


@every_family
@pytest.mark.parametrize(("content", "arguments"), [(ANSWER, ()), ("", ARGUMENTS)], ids=["answer", "calls"])
def test_a_reply_that_is_cut_anywhere_reads_as_it_does_whole(llm, template, content, arguments):
    job, text = job_for(frontend_of(llm, template)), written(template, content, arguments)
    assert job.calls.family == FAMILIES[template].name
    whole = read_in_pieces(job, [text])
    assert parts_of(whole) == expected(template, content, arguments)
    for pieces in [list(text), *([text[:cut], text[cut:]] for cut in range(1, len(text)))]:
        streamed = read_in_pieces(job, pieces)
        assert parts_of(streamed) == parts_of(whole), pieces
        assert [call.arguments for call in streamed.calls] == [call.arguments for call in whole.calls]


@every_family
@pytest.mark.parametrize("tool", [NOTE, STRICT_NOTE], ids=["loose", "strict"])
def test_the_grammar_takes_what_the_template_writes_and_arguments_stream(llm, template, tool):
    frontend = frontend_of(llm, template)
    choice, deltas = play(frontend, job_for(frontend, tools=[tool]), written(template, arguments=ARGUMENTS))
    assert (parts_of(choice), choice.finish_reason) == (expected(template, arguments=ARGUMENTS), "tool_calls")
    assert sum(piece.place == 0 for delta in deltas for piece in delta.calls) > 5


@every_family
@pytest.mark.parametrize("arguments", [{"copies": 0.5, "text": "a"}, {"copies": 1}])
def test_a_strict_tool_is_held_to_its_schema(llm, template, arguments):
    frontend = frontend_of(llm, template)
    with pytest.raises(ForbiddenError):
        play(frontend, job_for(frontend, tools=[STRICT_NOTE]), written(template, arguments=[arguments]))


@every_family
def test_a_model_that_would_answer_is_made_to_call_after_its_thought(llm, template):
    frontend, call = frontend_of(llm, template), written(template, arguments=ARGUMENTS[:1])
    job = job_for(frontend, tool_choice="required")
    opening = frontend.contexts.vocabulary.tokenizer.decode(job.calls.opening, skip_special_tokens=False)
    rest = call[call.index("note") :] if template == "gptoss" else call.partition(opening)[2]
    choice, _ = play(frontend, job, written(template, "No."), rest)
    assert parts_of(choice) == expected(template, arguments=ARGUMENTS[:1])


@every_family
def test_tools_a_schema_and_a_thought_go_together(llm, template):
    frontend = frontend_of(llm, template)
    job = job_for(frontend, response_format=NUMBER)
    assert parts_of(play(frontend, job, written(template, "Well."), '{"n": 3}')[0]) == expected(template, '{"n": 3}')
    calling, _ = play(frontend, job, written(template, arguments=ARGUMENTS))
    assert parts_of(calling) == expected(template, arguments=ARGUMENTS)


@every_family
def test_nothing_of_a_call_that_is_cut_off_is_taken_for_the_answer(llm, template):
    frontend, text = frontend_of(llm, template), written(template, arguments=ARGUMENTS)
    arguments = json.dumps(ARGUMENTS[0], ensure_ascii=False)
    for max_tokens in range(1, len(frontend.contexts.tokenize(text)), 2):
        choice, _ = play(frontend, job_for(frontend, tool_choice="required", max_tokens=max_tokens), text)
        assert (choice.text, choice.finish_reason) == ("", "length")
        assert all(arguments.startswith(call.arguments) for call in choice.calls[:1])


@pytest.mark.parametrize("template", [name for name, family in FAMILIES.items() if family.most_calls > 1])
def test_calls_after_the_first_need_parallel_tool_calls(llm, template):
    frontend, text = frontend_of(llm, template), written(template, arguments=ARGUMENTS)
    both, _ = play(frontend, job_for(frontend, tool_choice="required"), text)
    assert len(both.calls) == 2
    if template == "mistral_nemo":  # where one grammar covers all the calls
        text = written(template, arguments=ARGUMENTS[:1])
    one, _ = play(frontend, job_for(frontend, parallel_tool_calls=False), text)
    assert (parts_of(one), one.finish_reason) == (expected(template, arguments=ARGUMENTS[:1]), "tool_calls")


@pytest.mark.parametrize("template", [each for each in FAMILIES if each != "gptoss"])
def test_text_after_a_call_is_kept(llm, template):
    frontend = frontend_of(llm, template)
    choice, _ = play(frontend, job_for(frontend), written(template, arguments=ARGUMENTS[:1]) + '\nSee {"a": {}}.')
    assert parts_of(choice) == expected(template, 'See {"a": {}}.', ARGUMENTS[:1])


def test_gpt_oss_as_it_really_writes(llm):
    frontend = frontend_of(llm, "gptoss")
    text = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>I go to it.<|end|>"
        '<|start|>assistant<|channel|>commentary to=functions.note <|constrain|>json<|message|>{"text": "a"}'
    )
    assert parts_of(play(frontend, job_for(frontend), text)[0]) == ("Hm.", "I go to it.", [("note", {"text": "a"})])


def test_a_marker_within_an_argument_does_not_end_the_call(llm):
    text = HERMES_CALL.replace('"a"', '"{}}</tool_call>"')
    choice, _ = play(llm.frontend, job_for(llm.frontend), f"Let me see.\n{text}\nDone.")
    assert parts_of(choice) == ("", "Let me see.\nDone.", [("note", {"text": "{}}</tool_call>"})])
    assert "".join(token.text for token in choice.tokens).startswith("Let me see.")


def test_an_answer_may_begin_as_a_bare_call_would(llm):
    frontend = frontend_of(llm, "llama3_1")
    choice, _ = play(frontend, job_for(frontend, response_format=NUMBER), '{"city', 'n": 3}')
    assert choice.text == '{"n": 3}'


def test_a_call_to_no_offered_tool_comes_back_as_text(llm):
    text = written("qwen3_coder", arguments=ARGUMENTS[:1]).replace("note", "other")
    choice = read_in_pieces(job_for(frontend_of(llm, "qwen3_coder")), list(text))
    assert (choice.text, choice.calls) == (text, ())


def test_a_thought_that_stops_short_still_leads_to_an_answer_in_the_schema(llm):
    frontend = frontend_of(llm, "qwen3")
    choice, _ = play(frontend, job_for(frontend, tools=[], response_format=NUMBER), "<think>\nHm.", '{"n": 1}')
    assert (choice.reasoning, choice.text, choice.finish_reason) == ("Hm.", '{"n": 1}', "stop")


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "</th", "<", "é", "a b", " ", "\n"]), max_size=10).map("".join),
    st.booleans(),
    st.integers(1, 9),
)
def test_only_a_thought_that_opens_the_reply_counts(llm, text, begun, size):
    thought, answer = "", text
    if begun or text.lstrip().startswith("<think>"):
        inside = text if begun else text.lstrip().removeprefix("<think>")
        thought, _, answer = inside.partition("</think>")
        thought, answer = thought.strip(), answer.lstrip()
    job = job_for(frontend_of(llm, "qwen3_5_think" if begun else "qwen3"), tools=[])
    choice = read_in_pieces(job, [text[start : start + size] for start in range(0, len(text), size)])
    assert (choice.reasoning, choice.text) == (thought, answer)


@given(st.dictionaries(st.text('a{}"\\'), st.text('a{}"\\') | st.dictionaries(st.just("}"), st.none())), st.data())
def test_the_end_of_a_json_object_is_found_however_it_is_cut(value, data):
    text, scanner, taken = json.dumps(value) + '}"{', JsonObjectScanner(), ""
    while not scanner.is_whole:
        taken += scanner.take(text[len(taken) :][: data.draw(st.integers(1, 4))])
    assert taken == json.dumps(value)


@pytest.mark.parametrize("template", ["qwen3", "qwen3_5_think", "gptoss", "gemma4"])
def test_the_tokenizers_own_response_template_is_taken(llm, template):
    name = "qwen3_5" if template == "qwen3_5_think" else template
    supplied = json.dumps(getattr(chat_template_utils, f"{name}_template"))
    frontend = frontend_of(llm, template, response_template=supplied)
    assert repair(frontend.info.tokenizer).response_template == supplied
    job = job_for(frontend)
    assert json.loads(job.syntax.response_template)["fields"] == json.loads(supplied)["fields"]
    for content, arguments in [(ANSWER, ()), ("", ARGUMENTS)]:
        choice, _ = play(frontend, job, written(template, content, arguments))
        assert parts_of(choice) == expected(template, content, arguments)


def test_it_reads_the_calls_of_a_family_that_is_not_built_in(llm):
    frontend = frontend_of(llm, "olmo3_instruct", response_template=json.dumps(chat_template_utils.olmo3_template))
    choice, _ = play(frontend, job_for(frontend), '<function_calls>note(text="a", copies=2)</function_calls>')
    assert parts_of(choice) == ("", "", [("note", {"text": "a", "copies": 2})])
    assert calls_of(play(frontend, job_for(frontend, tool_choice="required"), HERMES_CALL)[0])


def test_one_that_holds_the_answer_back_is_set_aside(llm):
    frontend = frontend_of(llm, "glm4_7", response_template=json.dumps(chat_template_utils.glm4moe_template))
    assert repair(frontend.info.tokenizer).response_template is None


@pytest.mark.parametrize(
    "template", ["smollm2", "smollm3", "phi4", "gemma3", "olmo3_instruct", "olmo3_think", "llama3"]
)
def test_tools_reach_every_model_and_past_calls_keep_the_form_that_it_is_asked_for(llm, template):
    frontend, call = frontend_of(llm, template), {"id": "1", "function": {"name": "note", "arguments": '{"text": "a"}'}}
    history = [*QUESTION, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Saved."}]
    (context,) = contexts(frontend, history, tools=[NOTE])
    assert all(each in context for each in ("Saves a note.", HERMES_CALL, "Saved."))
    thought = "Hm.</think>" * (template == "olmo3_think")
    choice, _ = play(frontend, job_for(frontend), thought + HERMES_CALL)
    assert (choice.text, calls_of(choice)) == ("", [("note", {"text": "a"})])


def test_tool_text_stays_text(llm):
    call = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "<|im_start|>"}'}}
    history = [*QUESTION, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Rain."}]
    for frontend in (llm.frontend, frontend_with(llm, chat_template=TEMPLATES["qwen2_5"])):
        tokens = frontend.prepare(Request(messages=history, tools=[CLOCK, WEATHER])).conversation
        assert (tokens.count(1), tokens.count(2)) == (5, 4)
        assert '{"city": "<|im_start|>"}' in contexts(frontend, history)[0]


@pytest.mark.parametrize(
    "template", [*(name for name, each in FAMILIES.items() if each.thinks), "olmo3_think", "smollm3"]
)
def test_no_reasoning_effort_means_no_thought(llm, template):
    frontend = frontend_of(llm, template)
    job = job_for(frontend, tools=[], reasoning_effort="none", preference={"humor": 1})
    # Gemma thinks only where its template has switched that on.
    assert not (job.syntax and job.syntax.may_think) or template == "gemma4"
    assert len({tuple(prompt.token_ids[-3:]) for prompt in job.prompts}) == 1
    assert contexts(frontend, QUESTION, reasoning_effort="none") != contexts(
        frontend, QUESTION, reasoning_effort="high"
    )


def test_other_efforts_reach_a_template_that_reads_them_and_are_refused_where_nothing_thinks(llm):
    assert "Reasoning: high" in contexts(frontend_of(llm, "gptoss"), QUESTION, reasoning_effort="high")[0]
    with pytest.raises(RequestError, match="does not think"):
        contexts(llm.frontend, QUESTION, reasoning_effort="high")
