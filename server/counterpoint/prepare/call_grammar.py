"""The grammar, in llguidance's Lark, for the rest of a tool call once its opening is written."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from counterpoint.errors import RequestError, quoted
from counterpoint.prepare.schemas import ANY_OBJECT, json_rule
from counterpoint.protocol.syntax import is_free_text
from counterpoint.protocol.tools import Function
from counterpoint.text.families import ArgumentTags, CallFamily

_DEFINITIONS = ("$defs", "definitions")
_PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "title", "description", "$schema"}


def properties_of(tool: Function) -> dict[str, Any]:
    properties = tool.parameters.get("properties")
    return properties if isinstance(properties, dict) else {}


class CallGrammar:
    def __init__(self, family: CallFamily, special_ids: Mapping[str, int]) -> None:
        self._family, self._special_ids = family, special_ids
        in_use = [each for each in special_ids if each in repr(family)]
        self._pieces = re.compile(f"({'|'.join(map(re.escape, [*sorted(in_use, key=len, reverse=True), chr(10)]))})")

    def for_tools(self, tools: list[Function], is_forced: bool, is_single: bool) -> str | None:
        """Tagged arguments are always well formed, so they need a grammar only for a schema's sake."""
        family, by_schema = self._family, [is_forced or tool.strict for tool in tools]
        if family.tags and not any(by_schema):
            return None
        more = f"({self._text(family.separator)} call)*" if family.separator and not is_single else ""
        calls = [f"{json.dumps(tool.name)} before_arguments arguments_{index}" for index, tool in enumerate(tools)]
        rules = [
            f"start: {self._any_of(family.before_name)} call {more} {self._text(family.ending)}",
            f"call: ({' | '.join(calls)}) {self._text(family.after_arguments)}",
            f"before_arguments: {self._any_of(family.before_arguments)}",
        ]
        for index, (tool, is_held) in enumerate(zip(tools, by_schema, strict=True)):
            if family.tags:
                rules += self._tagged_arguments(f"arguments_{index}", tool, family.tags, is_held)
            else:
                schema = tool.parameters | ANY_OBJECT if is_held else ANY_OBJECT
                rules.append(f"arguments_{index}: {json_rule(schema, f'tool {quoted(tool.name)}')}")
        return "\n".join([*rules, *(self._free_text(family.tags) if family.tags else ())])

    def _tagged_arguments(self, name: str, tool: Function, tags: ArgumentTags, by_schema: bool) -> list[str]:
        """Rule `NAME_i` begins at the ith property or a later one, and `NAME_after_i` follows one before the ith."""
        properties, required, param = properties_of(tool), tool.parameters.get("required"), f"tool {quoted(tool.name)}"
        if by_schema and (others := tool.parameters.keys() - _PLAIN_OBJECT - {*_DEFINITIONS}):
            cause = f"this model writes arguments one by one, so {quoted(min(others))} cannot be enforced on them all"
            raise RequestError(f"{param}: {cause}.", "tools")
        rules, separator = [f"{name}: {name}_0"], self._text(tags.separator)
        for index, key in enumerate(sorted(properties) if tags.sorts_keys else properties):
            schema = properties[key]
            if is_free_text(schema):
                value = f"{self._text(tags.quote)} free_text"
            else:
                definitions = {each: tool.parameters[each] for each in _DEFINITIONS if each in tool.parameters}
                held = (definitions if "$ref" in repr(schema) else {}) | schema if isinstance(schema, dict) else {}
                value = f"{json_rule(held if by_schema else {}, param)} {self._text(tags.after_value)}"
            member, rest = f"{name}_member_{index}", f"{name}_after_{index + 1}"
            is_optional = not (isinstance(required, list) and key in required)
            rules += [
                f"{member}: {self._text(tags.before_key)} {json.dumps(key)} {self._text(tags.after_key)} {value}",
                f"{name}_{index}: {member} {rest}" + (f" | {name}_{index + 1}" if is_optional else ""),
                f"{name}_after_{index}: ({separator} {member}){'?' if is_optional else ''} {rest}",
            ]
        return [*rules, f'{name}_{len(properties)}: ""', f'{name}_after_{len(properties)}: ""']

    def _free_text(self, tags: ArgumentTags) -> list[str]:
        """Any text up to the closing marker, and that."""
        closing = tags.quote or tags.after_value.strip()
        line_break = self._text("\n") if tags.after_value.endswith("\n") else ""
        if closing in self._special_ids:
            return [f"free_text: /(?s:.*)/ {self._text(closing)} {line_break}"]
        return [f"free_text: closed_text {line_break}", f"closed_text[lazy]: /(?s:.*)/ {json.dumps(closing)}"]

    def _any_of(self, texts: Iterable[str]) -> str:
        return f"({' | '.join(map(self._text, texts))})"

    def _text(self, text: str) -> str:
        """A grammar takes a special token by its id, and never for its spelling."""
        pieces = filter(None, self._pieces.split(text))
        as_rule = {"\n": r'"\n"?'} | {
            each: f"<[{self._special_ids[each]}]>" for each in self._special_ids if each in text
        }
        return " ".join(as_rule.get(each) or json.dumps(each) for each in pieces) or '""'
