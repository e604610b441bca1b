"""One choice's state between steps: its random numbers, its history, its grammar and its text.

Where a reply may hold a thought or calls, the plain model draws every token first, with no grammar. Only if its
token is prose does steering, a schema or a forced call come into it.
"""

import math
import random
from collections import Counter, deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from counterpoint.protocol.events import Delta, Token, pack_top
from counterpoint.protocol.job import Job
from counterpoint.protocol.step import ChoiceRows
from counterpoint.steering.contrast_map import ContrastMap
from counterpoint.steering.phrases import Phrases
from counterpoint.steering.sampler import SampledToken, SamplerInput
from counterpoint.text.output import OutputProcessor
from counterpoint.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from counterpoint.text.grammar import GrammarState


class UniformNumbers:
    """A number in [0, 1) for each position of a reply, however often and in whatever order it is asked for."""

    def __init__(self, seed: int | None, stream: object) -> None:
        self._random = random.Random(None if seed is None else f"{seed}/{stream}")
        self._drawn: list[float] = []

    def at(self, position: int) -> float:
        while len(self._drawn) <= position:
            self._drawn.append(self._random.random())
        return self._drawn[position]


class Generation:
    def __init__(self, job: Job, choice: int, vocabulary: Vocabulary) -> None:
        self.job, self._vocabulary = job, vocabulary
        self.token_counts: Counter[int] = Counter()
        self.maps: list[ContrastMap] = []  # from its first step on
        self.last_turn_at, self.last_turn_seconds = 0.0, math.inf  # of work on its grammar, which starts out costly
        # Which of a steered job's contexts draw the next token.
        self.needs_plain, self.is_steered = job.unsteered is not None, job.unsteered is None
        self._uniforms = UniformNumbers(job.sampling.seed, choice)
        # The plain draw has the numbers that a plain request would, and the other must not depend on it.
        self._own_uniforms = UniformNumbers(job.sampling.seed, f"{choice}/prose") if job.unsteered else self._uniforms
        self._unsteered_len, self._phrases = 0, Phrases()
        self._output = OutputProcessor(job, choice, vocabulary)
        self._grammar: GrammarState | None = None
        self._to_write: deque[int] = deque()  # tokens that are taken in place of the next draws
        self._is_committed = job.syntax is None  # to the schema or the forced call

    @property
    def is_constrained(self) -> bool:
        return self._grammar is not None or self._is_answer_due()

    def allowed_tokens(self, timeout: float | None = None) -> bytes | None:
        """One byte a token, zero where the grammar forbids it; None when no grammar is in force."""
        if self._is_answer_due():
            self._begin_answer(timeout)
        elif self._grammar and self._output.reader and self._grammar.is_over(timeout):
            self._grammar = None  # a call's grammar: the call is whole, or was never one
        return self._grammar.allowed_tokens(timeout) if self._grammar else None

    def sampler_inputs(self, rows: ChoiceRows, allowed: bytes | None) -> list[SamplerInput]:
        """The plain model's draw comes first. There is none at all while a context is still catching up."""
        job, position = self.job, self._output.length
        forced = job.opening[position] if position < len(job.opening) else next(iter(self._to_write), None)
        inputs = []
        if self.needs_plain and job.unsteered:
            uniform = self._uniforms.at(position)
            inputs.append(SamplerInput(job.unsteered, rows, uniform, position, self.token_counts, allowed, forced))
        if self.is_steered:
            if any(rows.first_rows[index] is None for index in job.contrast.experts + job.contrast.adversaries):
                return []
            uniform, in_prose = self._own_uniforms.at(position), position - self._unsteered_len
            compiled = self.maps, self._phrases.repeats()
            inputs.append(SamplerInput(job, rows, uniform, in_prose, self.token_counts, allowed, forced, *compiled))
        return inputs

    def choose(self, draws: Sequence[SampledToken]) -> SampledToken | None:
        """The draw that stands. With none, the position is drawn again in another way."""
        plain, steered, reader = draws[0], draws[-1], self._output.reader
        if reader is None or self._to_write or not (self.needs_plain or self.job.allows_no_prose):
            return steered
        ends, is_prose = plain.token_id in self._vocabulary.eos_ids, self._is_prose(plain)
        is_uncommitted = self.job.allows_no_prose and self._grammar is None
        if is_uncommitted and (is_prose or ends) and not (ends and reader.has_called):
            self._commit(reader.has_called, ends_a_thought=ends and reader.thinking)
            return None
        if is_prose and not self.is_steered:
            self.is_steered = True
            return None
        return steered if is_prose and self._is_prose(steered) else plain

    def accept(self, sampled: SampledToken) -> Delta:
        self.token_counts[sampled.token_id] += 1
        if self.maps:
            self._phrases.add(sampled.token_id)
        delta = self._output.add(self._describe(sampled))
        if self._grammar and sampled.token_id not in self._vocabulary.eos_ids:
            self._grammar.add(sampled.token_id)
        was_last_written = len(self._to_write) == 1
        if self._to_write:
            self._to_write.popleft()
        self._begin_call_if_due(was_last_written)
        self._hand_over()
        self._unsteered_len += not self.is_steered
        return delta

    def _is_prose(self, sampled: SampledToken) -> bool:
        assert self._output.reader
        ends = sampled.token_id in self._vocabulary.eos_ids
        spelling = b"" if ends else self._vocabulary.spell(sampled.token_id)
        return self._output.reader.would_be_prose(spelling.decode(errors="replace"))

    def _commit(self, has_called: bool, ends_a_thought: bool) -> None:
        """The model has turned to prose, or would stop, where it owes an answer in the schema or a call."""
        syntax = self.job.syntax
        assert syntax
        if has_called:
            self._to_write.append(self._vocabulary.eos_ids[0])
            return
        self._to_write += syntax.thought_ending if ends_a_thought else ()
        self._to_write += syntax.calls.opening if syntax.calls else ()
        self._is_committed = True
        self._hand_over()

    def _is_answer_due(self) -> bool:
        return self.job.grammar is not None and self._is_committed and not self._to_write and self._grammar is None

    def _begin_answer(self, timeout: float | None) -> None:
        assert self.job.grammar
        # Where calls are bare JSON, the answer may have begun as one would.
        held = self._output.reader.held_text.lstrip() if self._output.reader else ""
        grammar = self._vocabulary.start_grammar(self.job.grammar, self.job.answer_so_far + held)
        if held and grammar.is_over(timeout):
            held, grammar = "", self._vocabulary.start_grammar(self.job.grammar, self.job.answer_so_far)
        self._grammar = grammar
        self._output.begin_answer(held)

    def _begin_call_if_due(self, was_last_written: bool) -> None:
        reader, calls = self._output.reader, self.job.calls
        if not (reader and calls and calls.grammar):
            return
        written = reader.opened_call()
        if self._grammar is None and (written is not None or (was_last_written and calls.opening)):
            self._grammar = self._vocabulary.start_grammar(calls.grammar, written or "")

    def _hand_over(self) -> None:
        """The plain context is kept for as long as it may have something to decide."""
        reader = self._output.reader
        if not (self.needs_plain and reader):
            return
        is_answer_due = self._is_answer_due()
        self.is_steered = is_answer_due or reader.in_prose
        self.needs_plain = not (is_answer_due or (reader.in_prose and self.job.calls is None))

    def _describe(self, sampled: SampledToken) -> Token:
        spell, contrast = self._vocabulary.spell, self.job.contrast
        top = pack_top((each, spell(each), logprob) for each, logprob in sampled.top) if sampled.top else b""
        trace = dict(zip(contrast.names, sampled.log_ratios, strict=False)) if contrast.trace else None
        return Token(sampled.token_id, spell(sampled.token_id), sampled.logprob, top, trace)
