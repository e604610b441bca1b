"""Tool calls: how a model writes them, which is learned from its template, and reading them out of a reply."""

import json
import re
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from counterpoint.protocol.events import Call
from counterpoint.protocol.job import CallSyntax
from counterpoint.text.stream import start_of_partial

PROBE_NAME = "probe_function"
PROBE_ARGUMENTS = {"probe_argument": 1}


class CallFormat(NamedTuple):
    opening: str  # what the model writes before the call's JSON object
    arguments_key: str


def _objects(text: str) -> Iterator[tuple[int, Any]]:
    """The outermost JSON objects in a text, each with its offset."""
    decoder, start = json.JSONDecoder(), 0
    while (start := text.find("{", start)) >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            return
        yield start, value
        start = end


def learn_call_format(written: str) -> CallFormat | None:
    """From what a template writes for the probe call. None unless that is a JSON object of a name and arguments."""
    for start, value in _objects(written):
        for key in ("arguments", "parameters"):
            if value.get("name") == PROBE_NAME and value.get(key) == PROBE_ARGUMENTS:
                opening = written[:start].strip()
                markers = re.findall(r"<[^<>]*>$", opening)  # not an empty thinking block before the marker
                return CallFormat(markers[0] if markers else opening, key)
    return None


class CallReader:
    """Passes text through until a call begins, and holds the rest until the reply ends."""

    def __init__(self, syntax: CallSyntax) -> None:
        self.syntax = syntax
        self._held = ""
        self._calling = False
        self._announced = 0  # where to look for the next call's trigger

    def push(self, text: str) -> str:
        self._held += text
        if self._calling:
            return ""
        held, trigger = self._held, self.syntax.trigger
        self._calling = trigger in held
        safe = len(held[: held.index(trigger) if self._calling else start_of_partial(held, [trigger])].rstrip())
        self._held = held[safe:]
        return held[:safe]

    def opened_call(self) -> str | None:
        """What there is so far of a call whose object has just opened. Each call is reported once."""
        trigger = self._held.find(self.syntax.trigger, self._announced)
        start = self._held.find("{", trigger) if trigger >= 0 else -1
        # With no marker of its own, only the name tells a call from other JSON.
        if start < 0 or ("{" in self.syntax.trigger and self._held.count('"', start) < 4):
            return None
        self._announced = len(self._held)
        return self._held[start:]

    def finish(self) -> tuple[str, tuple[Call, ...]]:
        """The calls or, if what was held is not calls to the tools on offer, that text."""
        key, found = self.syntax.arguments_key, [value for _, value in _objects(self._held)] if self._calling else []
        if found and all(each.get("name") in self.syntax.names and isinstance(each.get(key), dict) for each in found):
            # Nine letters and digits: the strictest form that any template asks of an id.
            calls = tuple(
                Call(secrets.token_hex(5)[:9], each["name"], json.dumps(each[key], ensure_ascii=False))
                for each in found
            )
            return "", calls[: self.syntax.most]
        return self._held, ()
