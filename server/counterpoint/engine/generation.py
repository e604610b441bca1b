"""One choice's state between steps: its random numbers, its history, its grammar and its text."""

import math
import random
from collections import Counter
from typing import TYPE_CHECKING

from counterpoint.protocol.events import Delta, Token, pack_top
from counterpoint.protocol.job import Job
from counterpoint.steering.contrast_map import ContrastMap
from counterpoint.steering.sampler import SampledToken
from counterpoint.text.output import OutputProcessor
from counterpoint.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from counterpoint.text.grammar import GrammarState


class UniformNumbers:
    """A number in [0, 1) for each position of a reply, however often and in whatever order it is asked for."""

    def __init__(self, seed: int | None, choice: int) -> None:
        self._random = random.Random(None if seed is None else f"{seed}/{choice}")
        self._drawn: list[float] = []

    def at(self, position: int) -> float:
        while len(self._drawn) <= position:
            self._drawn.append(self._random.random())
        return self._drawn[position]


class Generation:
    def __init__(self, job: Job, choice: int, vocabulary: Vocabulary) -> None:
        self.job, self._vocabulary = job, vocabulary
        self.uniforms = UniformNumbers(job.sampling.seed, choice)
        self.token_counts: Counter[int] = Counter()
        self.maps: list[ContrastMap] = []  # from its first step on
        self.last_turn_at, self.last_turn_seconds = 0.0, math.inf  # of work on its grammar, which starts out costly
        self._output = OutputProcessor(job, choice, vocabulary)
        self._grammar: GrammarState | None = None

    @property
    def position(self) -> int:
        """Of the next token, in the reply."""
        return self._output.length

    @property
    def forced_token(self) -> int | None:
        return self.job.opening[self.position] if self.position < len(self.job.opening) else None

    @property
    def is_constrained(self) -> bool:
        return self._grammar is not None or (self.job.grammar is not None and not self._output.thinking)

    def allowed_tokens(self, timeout: float | None = None) -> bytes | None:
        """One byte a token, zero where the grammar forbids it; None when no grammar is in force."""
        if self.job.grammar and self._grammar is None and not self._output.thinking:
            self._grammar = self._vocabulary.start_grammar(self.job.grammar, self.job.answer_so_far)
        if self._grammar and not self.job.grammar and self._grammar.is_over(timeout):
            self._grammar = None  # a call's grammar: the call is whole, or was never one
        return self._grammar.allowed_tokens(timeout) if self._grammar else None

    def accept(self, sampled: SampledToken) -> Delta:
        self.token_counts[sampled.token_id] += 1
        delta = self._output.add(self._describe(sampled))
        call_grammar = self.job.calls.grammar if self.job.calls else None
        if self._grammar:
            if sampled.token_id not in self._vocabulary.eos_ids:
                self._grammar.add(sampled.token_id)
        elif call_grammar and not delta.finish_reason and (written := self._output.opened_call()):
            self._grammar = self._vocabulary.start_grammar(call_grammar, written)
        return delta

    def _describe(self, sampled: SampledToken) -> Token:
        spell, contrast = self._vocabulary.spell, self.job.contrast
        top = pack_top((each, spell(each), logprob) for each, logprob in sampled.top) if sampled.top else b""
        trace = dict(zip(contrast.names, sampled.log_ratios, strict=False)) if contrast.trace else None
        return Token(sampled.token_id, spell(sampled.token_id), sampled.logprob, top, trace)
