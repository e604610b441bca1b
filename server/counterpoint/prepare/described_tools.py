"""Tools as text, for a chat template that has no place for them."""

import json
from itertools import takewhile, zip_longest
from typing import Any

from counterpoint.text.template import Turn, turn

_INSTRUCTIONS = """\
Answer greetings and general questions in your own words.

You also have these tools:
<tools>
{tools}
</tools>

Only if the user asks for something that one of them does, reply with a call in this form:
{call}
For anything else, do not call a tool."""
# Without it, a small model answers every result with another call.
_AFTER_RESULTS = "\n\nIf this is enough, answer me in your own words."


def call_as_text(function: dict[str, Any]) -> str:
    return f"<tool_call>\n{json.dumps(function, ensure_ascii=False)}\n</tool_call>"


def with_tools_described(turns: list[Turn], tools: list[dict[str, Any]]) -> list[Turn]:
    """They follow the client's own system text."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    text = _INSTRUCTIONS.format(tools=listed, call=call_as_text({"name": "tool_name", "arguments": {"key": "value"}}))
    turns = [
        each | {"content": each["content"] + _AFTER_RESULTS} if _is_last_result(each, following) else each
        for each, following in zip_longest(turns, turns[1:])
    ]
    count = len(list(takewhile(lambda each: each["role"] == "system", turns)))
    if not count:
        return [turn("system", text), *turns]
    last = turns[count - 1]
    return [*turns[: count - 1], last | {"content": f"{last['content']}\n\n{text}"}, *turns[count:]]


def _is_last_result(each: Turn, following: Turn | None) -> bool:
    return each["role"] == "tool" and not (following and following["role"] == "tool")
