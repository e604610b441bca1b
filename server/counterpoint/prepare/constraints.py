"""Grammars, in llguidance's Lark, for a request's `response_format` and tools."""

import json
from typing import Any, NamedTuple

from counterpoint.errors import RequestError, quoted
from counterpoint.prepare.schemas import refuse_hard_shapes
from counterpoint.protocol.job import CallSyntax
from counterpoint.protocol.request import Request
from counterpoint.protocol.tools import Function, ResponseFormat
from counterpoint.text.tools import CallFormat

MAX_SCHEMA_BYTES = 64 * 1024
_ANY_OBJECT = {"type": "object"}
_NAME_KEY = '{"name"'


class Constraints(NamedTuple):
    grammar: str | None = None
    calls: CallSyntax | None = None


def constraints_of(request: Request, tools: list[Function], form: CallFormat | None) -> Constraints:
    """`tools` are those that the model is shown and may call."""
    schema = reply_schema(request.response_format)
    reply = [] if schema is None else [_json_rule(schema, "response_format")]
    if not tools or form is None:
        return Constraints(_grammar(reply, "response_format") if reply else None)

    forced = request.forces_a_call
    rules = [_call_rule(tool, form, forced or tool.strict) for tool in tools]
    names = tuple(tool.name for tool in tools)
    if forced or reply:
        grammar = _grammar(rules if forced else rules + reply, "tools")
        return Constraints(grammar, CallSyntax(_NAME_KEY, form.arguments_key, names, most=1))
    # The model decides whether to call, in its own words; the grammar takes over once it has begun to.
    trigger = form.opening if any(map(str.isalpha, form.opening)) else form.opening + _NAME_KEY
    most = None if request.parallel_tool_calls else 1
    return Constraints(None, CallSyntax(trigger, form.arguments_key, names, most, _grammar(rules, "tools")))


def reply_schema(wanted: ResponseFormat) -> dict[str, Any] | None:
    if wanted.type == "json_schema":
        if wanted.json_schema is None:
            raise RequestError("response_format: 'json_schema' needs a schema in 'json_schema'.", "response_format")
        return wanted.json_schema.definition
    return _ANY_OBJECT if wanted.type == "json_object" else None


def _json_rule(schema: dict[str, Any], param: str) -> str:
    # With fixed spacing, a model can't spend its reply on whitespace.
    spacing = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": False}
    try:
        rule = "%json " + json.dumps(schema | {"x-guidance": spacing}, allow_nan=False)
    except ValueError:
        raise RequestError(f"{param}: a schema's numbers must be finite.", param) from None
    _check_size(rule, param)
    refuse_hard_shapes(schema, param)
    return rule


def _call_rule(tool: Function, form: CallFormat, by_schema: bool) -> str:
    opening = f'{_NAME_KEY}: "{tool.name}", "{form.arguments_key}": '
    schema = tool.parameters | _ANY_OBJECT if by_schema else _ANY_OBJECT
    return f'{json.dumps(opening)} {_json_rule(schema, f"tool {quoted(tool.name)}")} "}}"'


def _grammar(alternatives: list[str], param: str) -> str:
    grammar = "start: " + "\n  | ".join(alternatives)
    _check_size(grammar, param)
    return grammar


def _check_size(grammar: str, param: str) -> None:
    if len(grammar) > MAX_SCHEMA_BYTES:
        raise RequestError(f"{param}: the schemas are above the limit of {MAX_SCHEMA_BYTES // 1024} KiB.", param)
