"""How the reply to a request is to be read, and in which family's way its calls are written."""

import json
import re
from typing import Any

from counterpoint.prepare import thinking
from counterpoint.prepare.call_grammar import CallGrammar, properties_of
from counterpoint.prepare.schemas import check_size
from counterpoint.protocol.request import Request
from counterpoint.protocol.syntax import CallSyntax, ReplySyntax
from counterpoint.protocol.tools import Function, Tool
from counterpoint.text.encoder import Encoder
from counterpoint.text.families import CALL_FAMILIES, DESCRIBED_FAMILY, ThoughtFamily, call_family_of, thought_family_of
from counterpoint.text.response_template import part_of, response_template
from counterpoint.text.template import ChatTemplate
from counterpoint.text.tokenizer import ModelVocabulary


class SyntaxPlanner:
    def __init__(self, vocabulary: ModelVocabulary, encoder: Encoder, template: ChatTemplate) -> None:
        spec = vocabulary.spec
        self._vocabulary, self._encoder, self._source = vocabulary, encoder, spec.chat_template or ""
        self._thought = thought_family_of(self._source, {token.content for token in vocabulary.added.values()})
        self._shows_tools = template.shows_tools()
        self._family = (spec.call_family or call_family_of(self._source)) if self._shows_tools else None
        self._supplied = spec.response_template
        self._definition = json.loads(self._supplied) if self._supplied else _definition_for(self._thought)
        self._can_think = any(part_of(name) == "thought" for name in self._definition["fields"])

    def describes_tools(self, request: Request, tools: list[Function]) -> bool:
        """Whether they go into the system text, as the template has no place for them or its calls have no grammar."""
        if self._family or not tools:
            return False
        needs_grammar = request.forces_a_call or any(tool.strict for tool in tools)
        return needs_grammar or not (self._shows_tools and "tool_calls" in self._definition["fields"])

    def template_variables(self, request: Request) -> dict[str, Any]:
        return thinking.template_variables(request, self._source, self._can_think)

    def skipped_thought(self, request: Request, prompt: str) -> str:
        """What has to follow the prompt where no thought is wanted, and the template has not seen to that."""
        so_far = thinking.reply_so_far(self._thought, prompt, request.prefill or "")
        if request.reasoning_effort != "none" or (not so_far and "enable_thinking" in self._source):
            return ""
        return thinking.rest_of_an_empty_thought(self._thought, so_far)

    def answer_in(self, prefill: str) -> str:
        return thinking.answer_in(self._thought, prefill)

    def plan(self, request: Request, tools: list[Function], prompt: str, has_schema: bool) -> ReplySyntax | None:
        """None if the reply can hold nothing but its answer. The prompt lacks its `skipped_thought`."""
        thought, skipped = self._thought, self.skipped_thought(request, prompt)
        so_far = thinking.reply_so_far(thought, prompt, request.prefill or "") + skipped
        prefix = response_template(self._supplied).reply_in(prompt + skipped) if self._supplied else so_far
        calls = self._calls(request, tools) if tools else None
        fields = {name: each for name, each in self._definition["fields"].items() if part_of(name) != "call"}
        if calls:
            supplied = None if self.describes_tools(request, tools) else self._definition["fields"].get("tool_calls")
            fields["tool_calls"] = supplied or CALL_FAMILIES[calls.family or DESCRIBED_FAMILY].field
        syntax = ReplySyntax(json.dumps(self._definition | {"fields": fields}), prefix, calls=calls)

        has_answer = bool(self.answer_in(so_far))
        if thought and self._can_think and (rest := thinking.rest_of_an_empty_thought(thought, so_far)):
            ending = self._encoder.encode(thought.ending + thought.answer_opening)
            return syntax._replace(may_think=True, empty_thought=rest, thought_ending=tuple(ending))
        has_markup = calls or self._supplied or (thought and thought.answer_opening)
        if not has_markup or (has_schema and has_answer):
            return None
        return syntax._replace(may_think=self._can_think and not (thought or has_answer))

    def _calls(self, request: Request, tools: list[Function]) -> CallSyntax:
        name = DESCRIBED_FAMILY if self.describes_tools(request, tools) else self._family
        is_single = not request.parallel_tool_calls or isinstance(request.tool_choice, Tool)
        calls = CallSyntax(name, {tool.name: properties_of(tool) for tool in tools}, most=1 if is_single else None)
        if name is None:
            return calls
        family, is_forced = CALL_FAMILIES[name], request.forces_a_call
        grammar = CallGrammar(family, self._vocabulary.special_ids).for_tools(tools, is_forced, is_single)
        check_size(grammar or "", "tools")
        return calls._replace(grammar=grammar, opening=tuple(self._encoder.encode(family.opening)) if is_forced else ())


def _definition_for(thought: ThoughtFamily | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"content": {}}
    if thought:
        # Only a thought that opens the reply counts: later markers are part of the answer.
        opening = rf"\A\s*{re.escape(thought.opening)}"
        fields |= thought.fields or {"thinking": {"open_pattern": opening, "close": thought.closing}}
    return {"start_anchor_pattern": r"\A", "fields": fields}
