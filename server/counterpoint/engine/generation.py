"""One choice's state between steps: its random numbers, its history, its text, and when it ends."""

import random
from collections import Counter
from typing import Any, NamedTuple, Protocol

from counterpoint.errors import EngineError
from counterpoint.protocol.job import Delta, FinishReason, Job, Token
from counterpoint.text.stream import TextStream
from counterpoint.text.thoughts import Piece, ThoughtReader
from counterpoint.text.tools import CallReader


class Spelling(Protocol):
    """What the engine needs of a vocabulary."""

    eos_ids: tuple[int, ...]
    silent: set[int]  # control tokens, which are left out of the text

    def spell(self, token_id: int) -> bytes: ...

    def matcher(self, grammar: str, written: str = "") -> Any: ...


class Sampled(NamedTuple):
    token_id: int
    logprob: float
    top: list[tuple[int, float]]
    log_ratios: list[float]


class Generation:
    def __init__(self, job: Job, index: int, vocabulary: Spelling) -> None:
        self.job, self.index, self.eos_ids = job, index, vocabulary.eos_ids
        seed = job.sampling.seed
        self._random = random.Random(None if seed is None else f"{seed}/{index}")
        self.uniform = self._random.random()  # for the next token, however often its step is retried
        self.counts: Counter[int] = Counter()
        self._length = 0
        self._vocabulary = vocabulary
        self._text = TextStream(job.stops, job.drop_first_space)
        self._calls = CallReader(job.calls) if job.calls else None
        self._thoughts = ThoughtReader(job.thoughts) if job.thoughts else None
        self._matcher: Any = None

    @property
    def _thinking(self) -> bool:
        return self._thoughts is not None and self._thoughts.thinking

    def allowed_tokens(self) -> bytes | None:
        """One byte a token, zero where the grammar forbids it; None when no grammar is in force."""
        if self.job.grammar and self._matcher is None and not self._thinking:
            self._matcher = self._vocabulary.matcher(self.job.grammar)
        if self._matcher is None:
            return None
        allowed: bytes = self._matcher.compute_logit_bias()
        if self._matcher.is_error():
            raise EngineError("The schema turned out too complex to enforce.")
        return allowed

    def accept(self, sampled: Sampled) -> Delta:
        job, token_id = self.job, sampled.token_id
        self._length += 1
        self.uniform = self._random.random()
        self.counts[token_id] += 1

        ended = token_id in self.eos_ids and not job.ignore_eos
        was_thinking = self._thinking
        reasoning = "" if ended else self._read(self._describe(sampled))
        thinking = was_thinking or self._thinking
        if self._thoughts and (ended or self._length == job.max_tokens):
            rest, answer = self._thoughts.finish()
            self._push_answer(answer)
            reasoning += rest
        reason: FinishReason | None = None
        if ended or self._text.stopped:
            reason = "stop"
        elif self._length == job.max_tokens:
            reason = "length"
        if self._matcher is not None and token_id not in self.eos_ids:
            self._matcher.consume_token(token_id)
        delta = Delta(job.id, self.index, *self._text.take(final=reason is not None), reason, (), reasoning, thinking)
        return delta if self._calls is None else self._read_calls(self._calls, delta)

    def _read(self, token: Token) -> str:
        shown = b"" if token.id in self._vocabulary.silent else token.spelling
        reasoning, answer = self._thoughts.push(token, shown) if self._thoughts else ("", [(token, shown)])
        self._push_answer(answer)
        return reasoning

    def _push_answer(self, answer: list[Piece]) -> None:
        """Stop strings and tool calls see the answer only."""
        for piece in answer:
            if not self._text.stopped:
                self._text.push(*piece)

    def _read_calls(self, reader: CallReader, delta: Delta) -> Delta:
        text = reader.push(delta.text)
        if delta.finish_reason:
            rest, calls = reader.finish()
            reason = "tool_calls" if calls and delta.finish_reason == "stop" else delta.finish_reason
            return delta._replace(text=text + rest, calls=calls, finish_reason=reason)
        if grammar := reader.syntax.grammar:
            if self._matcher is None and (written := reader.opened_call()):
                self._matcher = self._vocabulary.matcher(grammar, written)
            if self._matcher is not None and self._matcher.is_stopped():  # the call is whole, or was never one
                self._matcher = None
        return delta._replace(text=text)

    def _describe(self, sampled: Sampled) -> Token:
        spell, contrast = self._vocabulary.spell, self.job.contrast
        top = tuple(Token(token_id, spell(token_id), logprob) for token_id, logprob in sampled.top)
        trace = dict(zip(contrast.names, sampled.log_ratios, strict=False)) if contrast.trace else None
        return Token(sampled.token_id, spell(sampled.token_id), sampled.logprob, top, trace)
