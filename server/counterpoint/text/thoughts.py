"""A reasoning model's thinking, kept apart from its answer."""

import codecs
from collections.abc import Collection
from enum import Enum, auto

from counterpoint.protocol.events import Token
from counterpoint.protocol.job import ThoughtSyntax
from counterpoint.text.stream import start_of_partial

_MARKERS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>"))

Piece = tuple[Token, bytes]  # a token, and what it adds to the answer


def learn_markers(template: str, added_tokens: Collection[str]) -> tuple[str, str] | None:
    """The markers around a thought, if the model's template or vocabulary has a known pair."""
    return next((pair for pair in _MARKERS if pair[1] in template or pair[1] in added_tokens), None)


class _Phase(Enum):
    UNDECIDED = auto()
    THINKING = auto()
    AFTER_THOUGHT = auto()
    ANSWERING = auto()


class ThoughtReader:
    """Only a thought that opens the reply counts: later markers are part of the answer."""

    def __init__(self, syntax: ThoughtSyntax) -> None:
        self._opening, self._closing = syntax.opening.encode(), syntax.closing.encode()
        self._phase = _Phase.THINKING if syntax.begun else _Phase.UNDECIDED
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._held = b""
        self._undecided: list[Piece] = []
        self._thought_so_far = False

    @property
    def thinking(self) -> bool:
        return self._phase is _Phase.THINKING

    def push(self, token: Token, shown: bytes) -> tuple[str, list[Piece]]:
        """What this token settles: more of the thought, and more of the answer."""
        if self._phase is _Phase.ANSWERING:
            return "", [(token, shown)]
        awaited = {_Phase.UNDECIDED: self._opening, _Phase.THINKING: self._closing}.get(self._phase)
        self._held += token.spelling if token.spelling == awaited else shown  # a control token shows no text
        if self._phase is _Phase.UNDECIDED:
            self._undecided.append((token, shown))
            start = self._held.lstrip()
            if not start.startswith(self._opening):
                return ("", []) if self._opening.startswith(start) else self.finish()
            self._phase, self._held, self._undecided = _Phase.THINKING, start.removeprefix(self._opening), []

        thought = self._read_thought() if self.thinking else ""
        if self._phase is _Phase.AFTER_THOUGHT and (answer := self._held.lstrip()):
            self._phase = _Phase.ANSWERING
            return thought, [(token, answer)]
        return thought, []

    def finish(self) -> tuple[str, list[Piece]]:
        """Whatever was held back."""
        thought = self._decoded(self._held.rstrip()) if self.thinking else ""
        pieces, self._undecided, self._phase = self._undecided, [], _Phase.ANSWERING
        return thought, pieces

    def _read_thought(self) -> str:
        thought, closed, rest = self._held.partition(self._closing)
        if closed:
            self._phase, self._held = _Phase.AFTER_THOUGHT, rest
            return self._decoded(thought.rstrip())
        safe = thought[: start_of_partial(thought, [self._closing])].rstrip()
        self._held = thought[len(safe) :]
        return self._decoded(safe)

    def _decoded(self, thought: bytes) -> str:
        thought = thought if self._thought_so_far else thought.lstrip()
        self._thought_so_far |= bool(thought)
        return self._decoder.decode(thought)
