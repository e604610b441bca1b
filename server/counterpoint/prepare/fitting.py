"""Fits a conversation to a chat template, so that every part of it reaches the model.

Templates refuse or silently drop what they have no place for, and which parts depends on the order of the turns. So
each part gets a marker, and forms are tried until one renders with all the markers in it.
"""

import math
import re
import secrets
import time
from typing import Any, Literal, NamedTuple

from counterpoint.errors import RequestError
from counterpoint.prepare.turns import Form, forms_for, paragraphs, rewrite
from counterpoint.protocol.job import Placement
from counterpoint.text.template import ChatTemplate, Turn, turn

MAX_RENDER_SECONDS = 5  # for one request: some templates take time in the square of the number of turns
_NONCE = "m" + secrets.token_hex(6)
_MARKER = re.compile(f"{_NONCE}[0-9]+x")
_CUT = f"{_NONCE}cut"


class TemplateInput(NamedTuple):
    turns: list[Turn]
    tools: list[dict[str, Any]] | None = None
    variables: dict[str, Any] | None = None
    ending: Literal["new turn", "continued turn", "closed turn"] = "new turn"
    deadline: float = math.inf  # by time.thread_time
    calls_as_text: bool = False  # as the system text asks for them
    suffix: str = ""  # follows all that the template writes

    def check_deadline(self) -> None:
        if time.thread_time() > self.deadline:
            cause = f"takes more than {MAX_RENDER_SECONDS} seconds over these {len(self.turns)} messages"
            raise RequestError(f"The model's chat template {cause}. Send fewer, or weigh fewer objectives.", "messages")


class FittedConversation(NamedTuple):
    """A conversation, in a form that its template shows whole."""

    template: ChatTemplate
    conversation: TemplateInput
    placement: Placement | None  # of the objective prompt; None for the plain context
    form: Form

    def render(self, objective_prompt: str = "") -> str:
        self.conversation.check_deadline()
        return self._render_turns(objective_prompt) + self.conversation.suffix

    def _render_turns(self, objective_prompt: str) -> str:
        turns, tools, variables, ending, *_ = self.conversation
        turns = rewrite(_with_prompt(turns, objective_prompt, self.placement), self.form)
        if ending != "continued turn":
            return self.template.render(turns, tools, variables, add_generation_prompt=ending == "new turn")
        unfinished = turns[-1] | {"content": turns[-1]["content"] + _CUT}
        text = self.template.render([*turns[:-1], unfinished], tools, variables, add_generation_prompt=False)
        if _CUT not in text:
            raise RequestError("The model's chat template does not show the message to continue.", "messages")
        return text.partition(_CUT)[0]


def fit(template: ChatTemplate, conversation: TemplateInput, placement: Placement | None = None) -> FittedConversation:
    if placement == "tail" and not any(each["role"] == "user" for each in conversation.turns):
        raise RequestError("The 'tail' placement needs a user message.", "steering.placement")
    markers = _Markers()
    marked = markers.mark(conversation)
    prompt = markers.new("the objective prompt") if placement else ""
    refusal = None
    for form in forms_for(conversation.turns, placement != "head", conversation.calls_as_text):
        try:
            lost = markers.first_lost(FittedConversation(template, marked, placement, form).render(prompt))
        except RequestError as error:
            conversation.check_deadline()
            refusal = refusal or error
            continue
        if not lost:
            return FittedConversation(template, conversation, placement, form)
        refusal = RequestError(f"The model's chat template leaves out {lost}, in every form.", "messages")
    assert refusal is not None
    raise refusal


def _with_prompt(turns: list[Turn], prompt: str, placement: Placement | None) -> list[Turn]:
    if placement == "head":
        return [turn("system", prompt), *turns]
    if placement == "tail":
        last = max(index for index, each in enumerate(turns) if each["role"] == "user")
        extended = turns[last] | {"content": paragraphs(turns[last]["content"], prompt)}
        return [*turns[:last], extended, *turns[last + 1 :]]
    return turns


class _Markers:
    def __init__(self) -> None:
        self._parts: dict[str, str] = {}  # what each marker stands for, in words

    def new(self, part: str) -> str:
        marker = f"{_NONCE}{len(self._parts)}x"
        self._parts[marker] = part
        return marker

    def first_lost(self, rendered: str) -> str | None:
        found = set(_MARKER.findall(rendered))
        return next((part for marker, part in self._parts.items() if marker not in found), None)

    def mark(self, conversation: TemplateInput) -> TemplateInput:
        called = {call["function"]["name"] for each in conversation.turns for call in each.get("tool_calls", ())}
        turns = [self._mark_turn(each, f"messages.{index}", called) for index, each in enumerate(conversation.turns)]
        # Templates drop earlier thoughts on purpose, as their models were trained without them.
        if conversation.ending == "continued turn" and turns[-1].get("reasoning_content"):
            turns[-1]["reasoning_content"] += self.new("the reasoning of the message to continue")
        tools = [self._mark_function(tool, "a tool") for tool in conversation.tools or ()]
        return conversation._replace(turns=turns, tools=tools)

    def _mark_turn(self, original: Turn, place: str, called: set[str]) -> Turn:
        marked = dict(original)
        if original["content"]:
            marked["content"] += self.new(f"the content of {place}")
        repeats_its_call = original["role"] == "tool" and original.get("name") in called
        if original.get("name") and not repeats_its_call:
            marked["name"] += self.new(f"the name of {place}")
        if "tool_calls" in original:
            marked["tool_calls"] = [self._mark_function(call, f"a call in {place}") for call in original["tool_calls"]]
        return marked

    def _mark_function(self, holder: dict[str, Any], part: str) -> dict[str, Any]:
        function = holder["function"] | {"name": holder["function"]["name"] + self.new(part)}
        if function.get("arguments"):
            function["arguments"] = function["arguments"] | {"marker": self.new(f"the arguments of {part}")}
        return holder | {"function": function}
