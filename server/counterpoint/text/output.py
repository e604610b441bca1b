"""Turns one choice's tokens into deltas: its thought, its text and its calls, and when it ends."""

import codecs

from counterpoint.protocol.events import Delta, FinishReason, Token
from counterpoint.protocol.job import Job
from counterpoint.text.reply_reader import ReplyReader
from counterpoint.text.stream import TextStream
from counterpoint.text.vocabulary import Vocabulary


class OutputProcessor:
    """Stop strings, log-probabilities and traces concern the answer only."""

    def __init__(self, job: Job, choice: int, vocabulary: Vocabulary) -> None:
        self._job, self._choice, self._vocabulary = job, choice, vocabulary
        self.length = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._unfinished: list[Token] = []  # the start of a character
        self._answer = TextStream(job.stops, job.drop_first_space)
        self.reader = ReplyReader(job.syntax, None if job.allows_no_prose else self._answer) if job.syntax else None

    def begin_answer(self, written: str) -> None:
        """All the rest is the answer, whatever it looks like."""
        self.reader = None
        self._answer.push((), written)

    def add(self, token: Token) -> Delta:
        self.length += 1
        reader, was_thinking = self.reader, bool(self.reader and self.reader.thinking)
        at_eos = token.id in self._vocabulary.eos_ids and not self._job.ignore_eos
        if not at_eos:
            self._read(token)

        reason: FinishReason | None = None
        if at_eos or self._answer.stopped or (reader and reader.is_over):
            reason = "stop"
        elif self.length == self._job.max_tokens:
            reason = "length"
        if reason and reader:
            reader.finish(is_cut_short=reason == "length")
            reason = "tool_calls" if reason == "stop" and reader.calls.count else reason
        elif reason:
            self._answer.push(self._unfinished, "")

        text, tokens = self._answer.take(final=reason is not None)
        delta = Delta(self._job.id, self._choice, text, tuple(tokens), reason, token.id, bool(self._job.opening))
        if reader is None:
            return delta
        thinking = was_thinking or reader.thinking
        return delta._replace(calls=reader.calls.take(), reasoning=reader.take_thought(), thinking=thinking)

    def _read(self, token: Token) -> None:
        is_control = token.id in self._vocabulary.control_ids
        self._unfinished.append(token)
        if not (text := self._decoder.decode(token.spelling)):
            return
        tokens, self._unfinished = self._unfinished, []
        if self.reader:
            self.reader.push(tokens, text, is_control)
        else:
            self._answer.push(tokens, "" if is_control else text)
