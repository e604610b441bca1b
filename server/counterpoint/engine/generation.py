"""One choice's state between steps: its random numbers, its history, its text, and when it ends."""

import random
from collections import Counter
from typing import NamedTuple, Protocol

from counterpoint.job import Delta, FinishReason, Job, Token
from counterpoint.text.stream import TextStream


class Spelling(Protocol):
    """What the engine needs of a vocabulary."""

    eos_ids: tuple[int, ...]
    silent: set[int]  # control tokens, which are left out of the text

    def spell(self, token_id: int) -> bytes: ...


class Sampled(NamedTuple):
    token_id: int
    logprob: float
    top: list[tuple[int, float]]
    log_ratios: list[float]


class Generation:
    def __init__(self, job: Job, index: int, vocabulary: Spelling) -> None:
        self.job, self.index = job, index
        seed = job.sampling.seed
        self._random = random.Random(None if seed is None else f"{seed}/{index}")
        self.uniform = self._random.random()  # for the next token, however often its step is retried
        self.counts: Counter[int] = Counter()
        self.seen = set(job.conversation) if job.sampling.repetition_penalty != 1 else set()
        self._length = 0
        self._vocabulary = vocabulary
        self._text = TextStream(job.stops, job.drop_first_space)

    def accept(self, sampled: Sampled) -> Delta:
        job, token_id = self.job, sampled.token_id
        self._length += 1
        self.uniform = self._random.random()
        self.counts[token_id] += 1
        self.seen.add(token_id)

        ended = token_id in self._vocabulary.eos_ids and not job.ignore_eos
        if not ended:
            token = self._describe(sampled)
            self._text.push(token, b"" if token_id in self._vocabulary.silent else token.spelling)
        reason: FinishReason | None = None
        if ended or self._text.stopped:
            reason = "stop"
        elif self._length == job.max_tokens:
            reason = "length"
        return Delta(job.id, self.index, *self._text.take(final=reason is not None), reason)

    def _describe(self, sampled: Sampled) -> Token:
        spell, contrast = self._vocabulary.spell, self.job.contrast
        top = tuple(Token(token_id, spell(token_id), logprob) for token_id, logprob in sampled.top)
        trace = dict(zip(contrast.names, sampled.log_ratios, strict=False)) if contrast.trace else None
        return Token(sampled.token_id, spell(sampled.token_id), sampled.logprob, top, trace)
