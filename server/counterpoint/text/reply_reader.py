"""Splits a reply into its thought, its answer and its calls, as it is written."""

import copy
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from counterpoint.protocol.events import Token
from counterpoint.protocol.syntax import CallSyntax, ReplySyntax
from counterpoint.text.calls import CallReader, JsonObjectScanner
from counterpoint.text.response_template import Part, part_of, response_template
from counterpoint.text.stream import TextStream


class _Written(NamedTuple):
    start: int
    end: int
    tokens: list[Token]  # several, if a character took them; none once they are passed on
    is_control: bool


class ReplyReader:
    """transformers' parser finds the regions. It gives their text without offsets, which are followed here."""

    def __init__(self, syntax: ReplySyntax, answer: TextStream | None) -> None:
        """With no stream for it, the answer is left out."""
        self._template, self._answer = response_template(syntax.response_template), answer
        self.calls = CallReader(syntax.calls or CallSyntax(None, {}), self._template)
        self._most_calls = syntax.calls.most if syntax.calls else None
        self.is_over = False  # it has begun a call too many
        self.in_prose = False  # its last words were the answer's
        self._text, self._prefix_len = syntax.prefix, len(syntax.prefix)
        self._read_len = self._fed_len = self._region_start = self._trigger_end = 0
        self._part: Part | None = None  # of the open region
        self._written: deque[_Written] = deque()
        self._scanner: JsonObjectScanner | None = None  # of the open region's arguments
        self._call_head, self._opened_call = "", False
        self._thought, self._thought_gap, self._has_thought = "", "", False
        self._answer_gap: str | None = None  # blank text after another part, which counts only if more follows
        self._has_answer = False
        self._parser = self._template.parser("")
        self._advance()

    @property
    def thinking(self) -> bool:
        return self._part == "thought"

    @property
    def has_called(self) -> bool:
        return self._part == "call" or self.calls.count > 0

    @property
    def held_text(self) -> str:
        """What may yet turn out to be a marker."""
        return self._text[self._read_len :]

    def would_be_prose(self, text: str) -> bool:
        """Whether this text would go straight to the answer. A blank one follows what came before it."""
        if not text.strip():
            return self.in_prose
        if self._is_within_json():
            return False
        events = copy.copy(self._parser).feed(text)
        if not events or events[-1]["type"] != "region_chunk" or part_of(events[-1]["field"]) != "answer":
            return False
        words = events[-1]["text"].rstrip()
        return bool(words) and (self.held_text + text).rstrip().endswith(words)

    def push(self, tokens: Sequence[Token], text: str, is_control: bool) -> None:
        self.in_prose = self.would_be_prose(text)
        self._written.append(_Written(len(self._text), len(self._text) + len(text), list(tokens), is_control))
        self._text += text
        unread, region = self._read_len, self._region_start if self._is_within_a_call() else None
        self._advance()
        if not (self.thinking or (self._is_within_a_call() and region == self._region_start)):
            self._look_for_trigger(max(unread, self._trigger_end))

    def finish(self, is_cut_short: bool) -> None:
        """Of a call that was cut short, no text is taken for the answer."""
        if self.is_over or self._is_within_json():
            return
        if is_cut_short and self._is_within_a_call():
            self.calls.preview(self._text[self._region_start : self._read_len])
        elif not (is_cut_short and self._trigger_end > self._read_len):
            self._handle(self._parser.finalize()[1])

    def take_thought(self) -> str:
        thought, self._thought = self._thought, ""
        return thought

    def opened_call(self) -> str | None:
        """What follows the opening of a call that has just begun. Each is reported once."""
        opened, self._opened_call = self._opened_call, False
        return self._text[self._trigger_end :] if opened else None

    def _is_within_json(self) -> bool:
        return self._scanner is not None and not self._scanner.is_whole

    def _is_within_a_call(self) -> bool:
        return self._part == "call" and not (self._scanner and self._scanner.is_whole)

    def _look_for_trigger(self, start: int) -> None:
        if (end := self.calls.trigger_end(self._text, start)) is not None:
            self._trigger_end, self._opened_call = end, True

    def _advance(self) -> None:
        """JSON arguments bypass the parser, which would take a marker in one of their strings for the call's end."""
        while True:
            if not self._is_within_json():
                unfed, self._fed_len = self._text[self._fed_len :], len(self._text)
                self._handle(self._parser.feed(unfed))
            if not self._scanner or self._scanner.is_whole:
                return
            arguments = self._scanner.take(self.held_text)
            self.calls.add_arguments(arguments)
            self._read_len = self._fed_len = self._read_len + len(arguments)
            if not self._scanner.is_whole:
                return
            self._parser = self._template.parser(self._call_head + "{}")

    def _handle(self, events: Iterable[dict[str, Any]]) -> None:
        for event in events:
            field = self._template.fields[event["field"]]
            if event["type"] == "region_open":
                self._open(part_of(field.name), field.open_re)
            elif event["type"] == "region_close":
                self._close(field.close_re)
            elif not self._scanner:
                start = self._text.index(event["text"], self._read_len)
                self._read_len = start + len(event["text"])
                self._read(start, self._read_len)
            if self.is_over or self._is_within_json():
                return

    def _open(self, part: Part, pattern: Any) -> None:
        if part == "call" and self.calls.count == self._most_calls:
            self.is_over = True
            return
        self._part = part
        if pattern and (opening := pattern.search(self._text, self._read_len)):
            self._region_start, self._read_len = opening.span()
        if part == "call":
            self._read_call()

    def _close(self, pattern: Any) -> None:
        is_no_call = self._is_within_a_call() and not self.calls.finish(self._text[self._region_start : self._read_len])
        find = pattern and (pattern.search if self._scanner else pattern.match)
        if find and (closing := find(self._text, self._read_len)):
            self._read_len = closing.end()
        if is_no_call:
            self._read_answer(self._region_start, self._read_len)
        elif self._part != "answer":
            self._answer_gap = self._answer_gap or ""
        self._part, self._scanner = None, None

    def _read(self, start: int, end: int) -> None:
        match self._part:
            case "answer":
                self._read_answer(start, end)
            case "thought":
                self._read_thought("".join(text for _, text in self._shown(start, end)))
            case "call":
                self._read_call()

    def _read_call(self) -> None:
        if (arguments_start := self.calls.begin_json(self._text, self._region_start)) is not None:
            # The last character of the call before, which an opening may look back at.
            self._call_head = self._text[max(0, self._region_start - 1) : arguments_start]
            self._scanner, self._read_len = JsonObjectScanner(), arguments_start
        elif self.calls.is_worth_a_preview(self._read_len - self._region_start):
            self.calls.preview(self._text[self._region_start : self._read_len])

    def _read_thought(self, text: str) -> None:
        """It has no blank space at either end."""
        text = self._thought_gap + text if self._has_thought else text.lstrip()
        self._thought += (words := text.rstrip())
        self._thought_gap, self._has_thought = text[len(words) :], self._has_thought or bool(words)

    def _read_answer(self, start: int, end: int) -> None:
        self._has_answer |= bool(self._text[start : min(end, self._prefix_len)].strip())
        for tokens, text in self._shown(start, end):
            if self._answer_gap is not None:
                if not text.strip():
                    self._answer_gap += text
                    continue
                text, self._answer_gap = self._answer_gap + text if self._has_answer else text.lstrip(), None
            self._has_answer |= bool(text)
            if self._answer:
                self._answer.push(tokens, text)

    def _shown(self, start: int, end: int) -> list[tuple[list[Token], str]]:
        """This part of the text by the tokens that wrote it. The prompt's part and control tokens show nothing."""
        pieces = []
        while self._written and (first := self._written[0]).start < end:
            if first.end > start:
                text = self._text[max(first.start, start) : min(first.end, end)]
                pieces.append((first.tokens, "" if first.is_control else text))
            if first.end > end:
                self._written[0] = first._replace(tokens=[]) if pieces else first
                break
            self._written.popleft()
        return pieces
