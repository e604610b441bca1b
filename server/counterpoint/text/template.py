"""The chat template, and what it does with system messages."""

from typing import Any

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from counterpoint.errors import RequestError, first_line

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


class ChatTemplate:
    def __init__(self, source: str | None, variables: dict[str, str], opening: str) -> None:
        """With no source, conversations become a plain transcript that starts with `opening`."""
        self.is_transcript = source is None
        self.stops = _TURN_MARKERS if source is None else ()
        self._source = source or "{{ opening }}" + _TRANSCRIPT
        self._variables: dict[str, Any] = {**variables, "opening": opening}
        user, reply, probe = turn("user", "?"), turn("assistant", "!"), turn("system", _PROBE)
        self.sample = self.render([user, reply, user])
        self._takes_system = self._shows_probe([probe, user])
        self._takes_later_system = self._shows_probe([turn("system", "."), user, reply, probe, user])

    def render(self, turns: list[Turn]) -> str:
        try:
            rendered = render_jinja_template(
                [turns], chat_template=self._source, add_generation_prompt=True, **self._variables
            )
        except (TemplateError, TypeError, ValueError) as error:
            message = f"The model's chat template refuses these messages: {first_line(error)}"
            raise RequestError(message, "messages") from None
        return rendered[0][0]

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
