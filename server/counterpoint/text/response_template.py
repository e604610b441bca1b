"""A transformers response template, in the forms in which a reply is read."""

import json
from functools import lru_cache
from typing import Any, Literal

from transformers.utils.chat_parsing import ResponseParser, parse_response
from transformers.utils.chat_parsing.response_templates import load_response_template

Part = Literal["thought", "answer", "call", "other"]

_PARTS: dict[str, Part] = {"content": "answer", "tool_calls": "call"}
_PARTS |= dict.fromkeys(["thinking", "reasoning", "reasoning_content"], "thought")


def part_of(field_name: str) -> Part:
    return _PARTS.get(field_name, "other")


class ResponseTemplate:
    def __init__(self, definition: dict[str, Any]) -> None:
        """Raises a ValueError if the definition is none."""
        self._whole = load_response_template(definition)
        self.fields = self._whole.fields
        # Streaming only finds the regions, so that one which does not parse cannot leave the parser stuck.
        as_text = {"content": "text", "transform": "{content}", "transform_each": False, "optional": True}
        as_text |= {"repeats": False, "join": None}
        regions = {name: field | as_text for name, field in definition["fields"].items()}
        self._regions = load_response_template(definition | {"fields": regions})

    def parser(self, prefix: str) -> ResponseParser:
        return ResponseParser(self._regions, prefix=prefix)

    def reply_in(self, prompt: str) -> str:
        """What a prompt holds of the reply."""
        return self._whole.truncate_past_last_anchor(prompt)

    def streams_the_answer(self, reply: str, answer: str) -> bool:
        """Some hold all text back until they know that no thought ends later. No prose could be steered under those."""
        chunks = (each for each in self.parser("").feed(reply) if each["type"] == "region_chunk")
        return any(part_of(each["field"]) == "answer" and answer in each["text"] for each in chunks)

    def calls_in(self, text: str, typed_arguments: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
        """Each call's name and arguments; none if the text does not parse."""
        tools: list[Any] = [
            {"name": name, "parameters": {"properties": each}} for name, each in typed_arguments.items()
        ]
        try:
            found = parse_response(text, self._whole, prefix="", tools=tools).get("tool_calls", [])
            listed = found if isinstance(found, list) else [found]
            calls = [each for entry in listed for each in (entry if isinstance(entry, list) else [entry])]
            functions = [call.get("function", call) for call in calls]
            return [{"name": str(each["name"]), "arguments": {**each["arguments"]}} for each in functions]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return []


@lru_cache(32)
def response_template(definition: str) -> ResponseTemplate:
    return ResponseTemplate(json.loads(definition))
