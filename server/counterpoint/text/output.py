"""Turns one choice's tokens into deltas: its thought, its text and its calls, and when it ends."""

from counterpoint.protocol.events import Delta, FinishReason, Token
from counterpoint.protocol.job import Job
from counterpoint.text.stream import TextStream
from counterpoint.text.thoughts import Piece, ThoughtReader
from counterpoint.text.tools import CallReader
from counterpoint.text.vocabulary import Vocabulary


class OutputProcessor:
    def __init__(self, job: Job, choice: int, vocabulary: Vocabulary) -> None:
        self._job, self._choice, self._vocabulary = job, choice, vocabulary
        self.length = 0
        self._text = TextStream(job.stops, job.drop_first_space)
        self._calls = CallReader(job.calls) if job.calls else None
        self._thoughts = ThoughtReader(job.thoughts) if job.thoughts else None

    @property
    def thinking(self) -> bool:
        return self._thoughts is not None and self._thoughts.thinking

    def opened_call(self) -> str | None:
        """What there is so far of a call that has just begun. Each is reported once."""
        return self._calls.opened_call() if self._calls else None

    def add(self, token: Token) -> Delta:
        self.length += 1
        at_eos = token.id in self._vocabulary.eos_ids and not self._job.ignore_eos
        at_limit = self.length == self._job.max_tokens
        was_thinking = self.thinking
        reasoning = "" if at_eos else self._read(token)
        thinking = was_thinking or self.thinking
        if self._thoughts and (at_eos or at_limit):
            rest, answer = self._thoughts.finish()
            self._push_answer(answer)
            reasoning += rest

        reason: FinishReason | None = None
        if at_eos or self._text.stopped:
            reason = "stop"
        elif at_limit:
            reason = "length"
        text, tokens = self._text.take(final=reason is not None)
        delta = Delta(self._job.id, self._choice, text, tuple(tokens), reason, reasoning=reasoning, thinking=thinking)
        delta = delta._replace(guarded=True) if self._job.opening else delta
        return _with_calls(delta, self._calls) if self._calls else delta

    def _read(self, token: Token) -> str:
        """Returns what the token adds to the thought."""
        shown = b"" if token.id in self._vocabulary.control_ids else token.spelling
        reasoning, answer = self._thoughts.push(token, shown) if self._thoughts else ("", [(token, shown)])
        self._push_answer(answer)
        return reasoning

    def _push_answer(self, answer: list[Piece]) -> None:
        """Stop strings and tool calls see the answer only."""
        for token, shown in answer:
            if not self._text.stopped:
                self._text.push(token, shown)


def _with_calls(delta: Delta, reader: CallReader) -> Delta:
    text = reader.push(delta.text)
    if not delta.finish_reason:
        return delta._replace(text=text)
    rest, calls = reader.finish()
    reason = "tool_calls" if calls and delta.finish_reason == "stop" else delta.finish_reason
    return delta._replace(text=text + rest, calls=calls, finish_reason=reason)
