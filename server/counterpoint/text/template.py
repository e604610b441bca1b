"""The chat template, and what can be learned by rendering it."""

import re
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from counterpoint.errors import RequestError, first_line

Turn = dict[str, Any]

_TRANSCRIPT = (
    "{{ opening }}{% for message in messages %}"
    "{{ {'system': '', 'assistant': 'Assistant: '}.get(message.role, 'Human: ') + message.content + '\n\n' }}"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)
_TRANSCRIPT_STOPS = ("\n\nHuman:", "\nHuman:", "\n\nAssistant:", "\nAssistant:")
_PROBE, _PROBE_NAME = "Probe text", "probe_function"


def turn(role: str, content: str) -> Turn:
    return {"role": role, "content": content}


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    differences = (index for index, (ours, theirs) in enumerate(zip(first, second, strict=False)) if ours != theirs)
    return next(differences, min(len(first), len(second)))


class ChatTemplate:
    def __init__(self, source: str | None, variables: dict[str, str], opening: str = "") -> None:
        """With no source, conversations become a plain transcript that starts with `opening`."""
        self.is_transcript = source is None
        self.opening = opening
        self._source = source or _TRANSCRIPT
        self._variables: dict[str, Any] = {**variables, "opening": opening}

    def render(
        self,
        turns: list[Turn],
        tools: list[Any] | None = None,
        variables: dict[str, Any] | None = None,
        add_generation_prompt: bool = True,
    ) -> str:
        variables = (variables or {}) | self._variables | {"add_generation_prompt": add_generation_prompt}
        try:
            rendered = render_jinja_template([turns], tools or None, chat_template=self._source, **variables)
        except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
            message = f"The model's chat template refuses these messages: {first_line(error)}"
            raise RequestError(message, "messages") from None
        return rendered[0][0]

    def sample(self) -> str:
        """A short dialogue, which shows the template's markers."""
        return self.render([turn("user", "?"), turn("assistant", "!"), turn("user", "?")])

    def end_of_turn(self) -> str:
        """What follows a reply: the close of its turn or, in templates that have none, the start of the next."""
        dialogue = [turn("user", "?"), turn("assistant", _PROBE)]
        try:
            closing = self.render(dialogue, add_generation_prompt=False).partition(_PROBE)[2]
            if closing.strip():
                return closing
            return self.render([*dialogue, turn("user", _PROBE)]).partition(_PROBE)[2].partition(_PROBE)[0]
        except RequestError:
            return ""

    def end_of_thought(self) -> str:
        """What stands between a thought and its answer, which therefore ends no turn."""
        reply = turn("assistant", _PROBE) | dict.fromkeys(["reasoning_content", "thinking"], _PROBE)
        try:
            _, *parts = self.render([turn("user", "?"), reply], add_generation_prompt=False).split(_PROBE)
        except RequestError:
            return ""
        return "".join(parts[:-1])

    def stop_strings(self) -> tuple[str, ...]:
        """What ends a reply where no single token does."""
        if self.is_transcript:
            return _TRANSCRIPT_STOPS
        marker = re.match(r"\s*.*", self.end_of_turn())
        return (marker[0].rstrip(),) if marker and any(map(str.isalpha, marker[0])) else ()

    def shows_tools(self) -> bool:
        function = {"name": _PROBE_NAME, "description": _PROBE, "parameters": {"type": "object", "properties": {}}}
        try:
            return _PROBE_NAME in self.render([turn("user", "?")], [{"type": "function", "function": function}])
        except RequestError:
            return False

    def up_to_an_answer(self, answer: str) -> str:
        """A dialogue that breaks off after these words of the assistant's."""
        text = self.render([turn("user", "?"), turn("assistant", answer)], add_generation_prompt=False)
        return text.rpartition(answer)[0] + answer
