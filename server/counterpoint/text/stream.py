"""An answer's text that is safe to send: nothing of a stop string."""

from collections import deque
from collections.abc import Sequence

from counterpoint.protocol.events import Token


def start_of_partial(text: str, markers: Sequence[str]) -> int:
    """Where an ending of `text` begins that may yet grow into one of the markers; its length if none may."""
    nearest = max(0, len(text) - max(map(len, markers), default=0))
    starts = (start for start in range(nearest, len(text)) for each in markers if each.startswith(text[start:]))
    return next(starts, len(text))


class TextStream:
    def __init__(self, stops: Sequence[str], drop_first_space: bool) -> None:
        self.stopped = False
        self._stops = stops
        self._drop_space = drop_first_space
        self._held = ""
        self._released = 0
        self._tokens: deque[tuple[int, Token]] = deque()  # each with the offset of its first character

    def push(self, tokens: Sequence[Token], text: str) -> None:
        """Some text, and the tokens that begin in it."""
        if self.stopped:
            return
        self._tokens += [(self._released + len(self._held), token) for token in tokens]
        if self._drop_space and text:
            text, self._drop_space = text.removeprefix(" "), False
        self._held += text
        matches = [start for stop in self._stops if (start := self._held.find(stop)) >= 0]
        if matches:
            self._held, self.stopped = self._held[: min(matches)], True

    def take(self, final: bool) -> tuple[str, list[Token]]:
        """The text that can no longer turn out to start a stop string, and the tokens that begin in it."""
        safe = len(self._held) if final else start_of_partial(self._held, self._stops)
        text, self._held = self._held[:safe], self._held[safe:]
        self._released += safe
        tokens = []
        while self._tokens and (self._tokens[0][0] < self._released or (final and not self.stopped)):
            tokens.append(self._tokens.popleft()[1])
        return text, tokens
