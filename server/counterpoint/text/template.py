"""The chat template, and what it does with system messages."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from counterpoint.errors import RequestError, first_line
from counterpoint.text.tools import PROBE_ARGUMENTS, PROBE_NAME

Turn = dict[str, Any]

_TRANSCRIPT = (
    "{% for message in messages %}"
    "{{ {'system': '', 'assistant': 'Assistant: '}.get(message.role, 'Human: ') + message.content + '\n\n' }}"
    "{% endfor %}Assistant:"
)
_TURN_MARKERS = ("\n\nHuman:", "\nHuman:", "\n\nAssistant:", "\nAssistant:")
_PROBE = "Probe text"


def turn(role: str, content: str) -> Turn:
    return {"role": role, "content": content}


def paragraphs(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    differences = (index for index, (ours, theirs) in enumerate(zip(first, second, strict=False)) if ours != theirs)
    return next(differences, min(len(first), len(second)))


class ChatTemplate:
    def __init__(self, source: str | None, variables: dict[str, str], opening: str) -> None:
        """With no source, conversations become a plain transcript that starts with `opening`."""
        self.is_transcript = source is None
        self.stops = _TURN_MARKERS if source is None else ()
        self.opening = opening
        self._source = source or "{{ opening }}" + _TRANSCRIPT
        self._variables: dict[str, Any] = {**variables, "opening": opening}
        user, reply, probe = turn("user", "?"), turn("assistant", "!"), turn("system", _PROBE)
        self.sample = self.render([user, reply, user])
        self._takes_system = self._shows_probe([probe, user])
        self._takes_later_system = self._shows_probe([turn("system", "."), user, reply, probe, user])

    def render(self, turns: list[Turn], tools: list[Any] | None = None, variables: Turn | None = None) -> str:
        variables = (variables or {}) | self._variables
        try:
            rendered = render_jinja_template(
                [turns], tools or None, chat_template=self._source, add_generation_prompt=True, **variables
            )
        except (TemplateError, TypeError, ValueError, ArithmeticError) as error:
            message = f"The model's chat template refuses these messages: {first_line(error)}"
            raise RequestError(message, "messages") from None
        return rendered[0][0]

    def written_call(self) -> str:
        """What the template writes for an assistant's tool call; nothing if it has no place for tools."""
        parameters = {"type": "object", "properties": {}}
        tools = [
            {"type": "function", "function": {"name": PROBE_NAME, "description": _PROBE, "parameters": parameters}}
        ]
        call = {"id": "123456789", "type": "function", "function": {"name": PROBE_NAME, "arguments": PROBE_ARGUMENTS}}
        try:
            before = self.render([turn("user", "?")], tools)
            after = self.render([turn("user", "?"), turn("assistant", "") | {"tool_calls": [call]}], tools)
        except RequestError:
            return ""
        return after[common_length(before, after) :] if PROBE_NAME in before else ""

    def _shows_probe(self, turns: list[Turn]) -> bool:
        try:
            return _PROBE in self.render(turns)
        except RequestError:
            return False

    def arrange(self, turns: list[Turn], lead: str = "") -> list[Turn]:
        """Put `lead` and the system text where this template will show them."""
        in_place = self._takes_system and (
            self._takes_later_system or all(later["role"] != "system" for later in turns[1:])
        )
        if in_place and not lead:
            return turns
        system = paragraphs(lead, *(each["content"] for each in turns if each["role"] == "system"))
        others = [each for each in turns if each["role"] != "system"]
        if self._takes_system:
            return [turn("system", system), *others]
        for index, each in enumerate(others):
            if each["role"] == "user":
                others[index] = turn("user", paragraphs(system, each["content"]))
                return others
        return [turn("user", system), *others] if system else others
