"""Turns the text of a reply's tool calls into names and JSON arguments, as it is written."""

import json
import re
import secrets
from typing import Any

import regex

from counterpoint.protocol.events import CallPiece
from counterpoint.protocol.syntax import CallSyntax, is_free_text
from counterpoint.text.families import CALL_FAMILIES
from counterpoint.text.response_template import ResponseTemplate
from counterpoint.text.stream import start_of_partial

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_HERE = "\0"
_GROWTH_BETWEEN_PREVIEWS = 1.03  # each parses the whole call, which at every token would take quadratic time


class JsonObjectScanner:
    """Finds where an object ends."""

    def __init__(self) -> None:
        self.is_whole = False
        self._depth, self._in_string, self._escaping = 0, False, False

    def take(self, text: str) -> str:
        """As much of the text as belongs to the object."""
        start, self._escaping = int(self._escaping), self._escaping and not text
        for found in _STRUCTURE.finditer(text, start):
            self._escaping = found[0] == "\\"
            if found[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string:
                self._depth += {"{": 1, "}": -1}.get(found[0], 0)
                if self._depth == 0:
                    self.is_whole = True
                    return text[: found.end()]
        return text


class CallReader:
    """JSON arguments pass through as they are. Others are parsed again and again as they grow."""

    def __init__(self, syntax: CallSyntax, template: ResponseTemplate) -> None:
        self._syntax, self._template = syntax, template
        self._family = CALL_FAMILIES[syntax.family] if syntax.family else None
        self._tags = self._family.tags if self._family else None
        names = "|".join(map(re.escape, syntax.parameters))
        self._trigger = re.compile(self._family.trigger.replace("NAMES", names)) if self._family else None
        self.count = 0
        self._pieces: list[CallPiece] = []
        self._sent, self._previewed_len = "", 0  # of the call in progress, if its arguments are tagged

    def take(self) -> tuple[CallPiece, ...]:
        pieces, self._pieces = self._pieces, []
        return tuple(pieces)

    def trigger_end(self, text: str, start: int) -> int | None:
        """Where the next call's opening ends, if one has been written."""
        found = self._trigger and self._trigger.search(text, start)
        return found.end() if found else None

    def begin_json(self, text: str, start: int) -> int | None:
        """Where the arguments of the call at `start` begin, if they are JSON and have begun."""
        if self._family is None or self._tags:
            return None
        head = regex.compile(self._family.field["open_pattern"]).search(text, start)
        if not head or head["name"] not in self._syntax.parameters or not text.startswith("{", head.end()):
            return None
        self._begin(head["name"])
        return int(head.end())

    def add_arguments(self, text: str) -> None:
        if self._pieces and self._pieces[-1].place == self.count - 1:
            self._pieces[-1] = self._pieces[-1]._replace(arguments=self._pieces[-1].arguments + text)
        elif text:
            self._pieces.append(CallPiece(self.count - 1, text))

    def is_worth_a_preview(self, call_len: int) -> bool:
        return self._tags is not None and call_len > _GROWTH_BETWEEN_PREVIEWS * self._previewed_len

    def preview(self, call: str) -> None:
        """Send the arguments up to here, if the call is in the middle of a string."""
        if not (self._tags and self._family):
            return
        self._previewed_len, closing = len(call), self._tags.quote or self._tags.after_value.strip()
        settled = call[: start_of_partial(call, [closing])].rstrip()
        functions = self._parse(settled + _HERE + closing + "}" * bool(self._tags.quote))
        if len(functions) != 1 or not (arguments := functions[0]["arguments"]):
            return
        name, (key, value) = functions[0]["name"], [*arguments.items()][-1]
        if is_free_text(self._syntax.parameters[name].get(key)) and str(value).endswith(_HERE):
            self._send(name, _json(arguments | {key: value[:-1]}).removesuffix('"}'))

    def finish(self, call: str) -> bool:
        """Says whether the text was a call at all."""
        was_begun, functions = bool(self._sent), self._parse(call)
        for function in functions:
            self._send(function["name"], _json(function["arguments"]))
            self._sent = ""
        self._sent, self._previewed_len = "", 0
        return was_begun or bool(functions)

    def _begin(self, name: str) -> None:
        # Nine letters and digits: the strictest form that any template asks of an id.
        self._pieces.append(CallPiece(self.count, "", secrets.token_hex(5)[:9], name))
        self.count += 1

    def _send(self, name: str, arguments: str) -> None:
        if not self._sent:
            self._begin(name)
        if arguments.startswith(self._sent):
            self.add_arguments(arguments[len(self._sent) :])
            self._sent = arguments
        elif not self._sent.startswith(arguments):  # a key came twice, and in JSON too the later one counts
            self.add_arguments('", ' + arguments[1:])
            self._sent = arguments

    def _parse(self, call: str) -> list[dict[str, Any]]:
        parameters = self._syntax.parameters
        # A grammar has every value but free text written as JSON. Without one, the schema says what a value is.
        as_json = bool(self._syntax.grammar and self._tags and not self._tags.quote)
        functions = self._template.calls_in(call, {} if as_json else parameters)
        if any(each["name"] not in parameters for each in functions):
            return []
        for function in functions if as_json else ():
            schemas, arguments = parameters[function["name"]], function["arguments"]
            arguments |= {key: _decoded(each) for key, each in arguments.items() if not is_free_text(schemas.get(key))}
        return functions


def _decoded(value: Any) -> Any:
    try:
        return json.loads(value)
    except (ValueError, TypeError):  # it is unfinished, or the template has decoded it
        return value


def _json(arguments: dict[str, Any]) -> str:
    return json.dumps(arguments, ensure_ascii=False)
