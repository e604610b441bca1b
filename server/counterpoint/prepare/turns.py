"""A request's messages as a template's turns, and the forms that those can be rewritten in."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from pydantic_core import from_json

from counterpoint.prepare.described_tools import call_as_text
from counterpoint.protocol.messages import Message
from counterpoint.text.template import Turn, turn


class SystemForm(Enum):
    IN_PLACE = auto()
    LEADING = auto()  # all of it in one first turn
    IN_USER_TURN = auto()


class ToolForm(Enum):
    NATIVE = auto()
    SHORT_IDS = auto()  # nine letters and digits, as Mistral's templates demand
    JSON_ARGUMENTS = auto()  # a string rather than an object
    CALLS_AS_TEXT = auto()
    RESULTS_AS_TEXT = auto()
    ALL_AS_TEXT = auto()


class Form(NamedTuple):
    tools: ToolForm
    system: SystemForm
    alternating: bool  # user and assistant take turns, and the user begins
    names_as_text: bool


def paragraphs(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def turns_of(messages: Sequence[Message]) -> list[Turn]:
    turns = list(map(_turn_of, messages))
    # Most templates show no ids, so only its place says which call a result answers.
    ordered: list[Turn] = []
    for are_results, run in itertools.groupby(turns, key=lambda each: each["role"] == "tool"):
        calls = ordered[-1].get("tool_calls", ()) if ordered and are_results else ()
        places = {call["id"]: place for place, call in enumerate(calls)}
        ordered += sorted(run, key=lambda each: places.get(each.get("tool_call_id"), len(places)))
    return ordered


def _turn_of(message: Message) -> Turn:
    role = "system" if message.role == "developer" else message.role
    result = turn(role, paragraphs(message.content, message.refusal))
    result |= message.model_dump(include={"name", "tool_call_id", "reasoning_content"}, exclude_none=True)
    if message.tool_calls:
        result["tool_calls"] = [
            {"id": call.id, "type": "function", "function": _function(call.function.name, call.function.arguments)}
            for call in message.tool_calls
        ]
    return result


def _function(name: str, arguments: str) -> dict[str, Any]:
    """Templates expect an object. A call that was cut short has none, and must not block the conversation."""
    try:
        parsed = from_json(arguments or "{}")
    except ValueError:
        parsed = None
    return {"name": name, "arguments": parsed if isinstance(parsed, dict) else {"raw_arguments": arguments}}


def forms_for(turns: Sequence[Turn], keep_system_in_place: bool, calls_as_text: bool = False) -> Iterator[Form]:
    """Those that could make a difference to these turns, the most faithful first."""
    has_tools = any(each["role"] == "tool" or "tool_calls" in each for each in turns)
    possible = [ToolForm.ALL_AS_TEXT] if calls_as_text else list(ToolForm)
    tools = possible if has_tools else [ToolForm.NATIVE]
    system = [each for each in SystemForm if keep_system_in_place or each is not SystemForm.IN_PLACE]
    names = [False, True] if any(each.get("name") for each in turns) else [False]
    return map(Form._make, itertools.product(tools, system, [False, True], names))


def rewrite(turns: list[Turn], form: Form) -> list[Turn]:
    turns = _with_tools_as(form.tools, turns)
    if form.names_as_text:
        turns = list(map(_with_name_as_text, turns))
    if form.system is not SystemForm.IN_PLACE:
        turns = _with_system_gathered(turns, in_user_turn=form.system is SystemForm.IN_USER_TURN)
    return _alternating(turns) if form.alternating else turns


def _with_name_as_text(each: Turn) -> Turn:
    if not each.get("name"):
        return each
    unnamed = each if each["role"] == "tool" else _without(each, "name")  # some templates require a result's name
    return unnamed | {"content": f"{each['name']}: {each['content']}"}


def _with_tools_as(form: ToolForm, turns: list[Turn]) -> list[Turn]:
    rewritten, called = [], dict[str, str]()
    for each in turns:
        if calls := each.get("tool_calls"):
            called = {call["id"]: call["function"]["name"] for call in calls}
            each = _with_calls_as(form, each)
        if each["role"] == "tool":
            each = _with_result_as(form, each, called)
        rewritten.append(each)
    return rewritten


def _with_calls_as(form: ToolForm, each: Turn) -> Turn:
    calls = each["tool_calls"]
    match form:
        case ToolForm.SHORT_IDS:
            return each | {"tool_calls": [call | {"id": _short_id(call["id"])} for call in calls]}
        case ToolForm.JSON_ARGUMENTS:
            functions = [call["function"] | {"arguments": _json(call["function"]["arguments"])} for call in calls]
            return each | {"tool_calls": [call | {"function": own} for call, own in zip(calls, functions, strict=True)]}
        case ToolForm.CALLS_AS_TEXT | ToolForm.ALL_AS_TEXT:
            written = "\n".join(call_as_text(call["function"]) for call in calls)
            return _without(each, "tool_calls") | {"content": paragraphs(each["content"], written)}
    return each


def _with_result_as(form: ToolForm, result: Turn, called: dict[str, str]) -> Turn:
    call_id = result.get("tool_call_id", "")
    match form:
        case ToolForm.SHORT_IDS:
            return result | {"tool_call_id": _short_id(call_id)}
        case ToolForm.RESULTS_AS_TEXT | ToolForm.ALL_AS_TEXT:
            name = result.get("name") or called.get(call_id, "the tool")
            return turn("user", f"Result of {name}:\n{result['content']}")
    return result


def _with_system_gathered(turns: list[Turn], in_user_turn: bool) -> list[Turn]:
    system = paragraphs(*(each["content"] for each in turns if each["role"] == "system"))
    others = [each for each in turns if each["role"] != "system"]
    if not system:
        return others
    if in_user_turn and others and others[0]["role"] == "user":
        return [others[0] | {"content": paragraphs(system, others[0]["content"])}, *others[1:]]
    return [turn("user" if in_user_turn else "system", system), *others]


def _alternating(turns: list[Turn]) -> list[Turn]:
    merged: list[Turn] = []
    for role, run in itertools.groupby(turns, key=lambda each: each["role"]):
        alike = list(run)
        if role != "user" and role != "system" and all(each["role"] == "system" for each in merged):
            merged.append(turn("user", ""))
        if role == "tool" or len(alike) == 1:
            merged += alike
            continue
        joined = _without(alike[-1], "name") | {"content": paragraphs(*(each["content"] for each in alike))}
        if calls := [call for each in alike for call in each.get("tool_calls", ())]:
            joined["tool_calls"] = calls
        merged.append(joined)
    if all(each["role"] == "system" for each in merged):
        merged.append(turn("user", ""))
    return merged


def _without(each: Turn, key: str) -> Turn:
    return {name: value for name, value in each.items() if name != key}


def _short_id(call_id: str) -> str:
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
