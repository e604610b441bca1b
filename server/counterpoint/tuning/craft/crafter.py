"""Writes several prompt pairs, steers with each on held-out queries, and keeps the best."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

from counterpoint.errors import InputError
from counterpoint.objectives.files import Objective
from counterpoint.protocol.request import Steering
from counterpoint.tuning import instructions
from counterpoint.tuning.chat_models.base import SAME_SAMPLING, ChatFields, ChatModel
from counterpoint.tuning.craft.pools import Pools, Round
from counterpoint.tuning.examples import Conversation, Example
from counterpoint.tuning.rewards.loading import Reward
from counterpoint.tuning.settings import CraftSettings
from counterpoint.tuning.statistics import Estimate, paired_gain

_INSTRUCTION_TOKENS = 120
_FEWEST_HELD_OUT = 8


class Trial(NamedTuple):
    """Steering with one pair, against plain decoding."""

    objective: Objective
    gain: Estimate
    sample: Example  # the first query, with the steered and the plain reply


class Split(NamedTuple):
    crafting: list[Conversation]
    selection: list[Conversation]
    test: list[Conversation]


@dataclass
class Outcome:
    split: Split
    rounds: list[Round] = field(default_factory=list)
    candidates: list[Trial] = field(default_factory=list)  # the best first
    tests: dict[str, Trial] = field(default_factory=dict)

    @property
    def winner(self) -> Trial | None:
        return next((trial for trial in self.candidates if trial.gain.low > 0), None)


def split_queries(queries: Sequence[Conversation], settings: CraftSettings, crafting: int) -> Split:
    shuffled = random.Random(settings.seed).sample(list(queries), len(queries))
    crafting = min(crafting, len(queries) // 2)
    selection, rest = (shuffled[crafting:][part] for part in (slice(settings.held_out), slice(settings.held_out, None)))
    if len(selection) < _FEWEST_HELD_OUT:
        raise InputError(f"{len(queries)} distinct queries are too few: crafting needs {2 * _FEWEST_HELD_OUT}.")
    return Split(
        shuffled[:crafting], selection, rest[: settings.test] if len(rest[: settings.test]) >= _FEWEST_HELD_OUT else []
    )


def _turn_of(pairs: Sequence[Example], candidate: int, count: int) -> list[Example]:
    """Each candidate is shown the next few pairs."""
    count = min(count, len(pairs))
    return [pairs[(candidate * count + index) % len(pairs)] for index in range(count)]


@dataclass
class Crafter:
    settings: CraftSettings
    model: ChatModel
    writer: ChatModel
    reward: Reward

    def from_reward(self, split: Split) -> Outcome:
        settings = self.settings
        pools = Pools(split.crafting, self.reward, settings.pool_size, settings.reply_tokens, settings.seed)
        pools.grow(self.model, self.writer, settings.rounds)
        if not pools.widest():
            raise InputError(
                "The reward gave all of each query's replies the same score, so there is nothing to learn."
            )
        # The paper's widest queries, and for variety the next widest.
        widest = pools.widest()[: 2 * settings.examples]
        asks = [ask for candidate in range(settings.candidates) for ask in self._explaining(widest, candidate)]
        outcome = self._select(split, asks)
        outcome.rounds = pools.rounds
        return outcome

    def from_pairs(self, split: Split, pairs: Sequence[Example]) -> Outcome:
        """Two candidates in three come from each side's replies alone."""
        ways = cycle([self._imitating, self._imitating, self._explaining])
        asks = [ask for candidate in range(self.settings.candidates) for ask in next(ways)(pairs, candidate)]
        return self._select(split, asks)

    def from_description(self, split: Split, description: str) -> Outcome:
        asks = [instructions.describing(description, opposite) for opposite in (False, True)]
        return self._select(split, asks * self.settings.candidates)

    def _explaining(self, pairs: Sequence[Example], candidate: int) -> list[Conversation]:
        shown = _turn_of(pairs, candidate, self.settings.examples)
        swapped = [Example(query, rejected, chosen) for query, chosen, rejected in shown]
        return [instructions.explaining(shown), instructions.explaining(swapped)]

    def _imitating(self, pairs: Sequence[Example], candidate: int) -> list[Conversation]:
        _, chosen, rejected = zip(*_turn_of(pairs, candidate, 2 * self.settings.examples), strict=True)
        return [instructions.imitating(chosen), instructions.imitating(rejected)]

    def _select(self, split: Split, asks: list[Conversation]) -> Outcome:
        """`asks` alternate between an expert and its adversary."""
        options = {"max_tokens": _INSTRUCTION_TOKENS, "temperature": 0.8, "top_p": 0.95}
        bodies = [{"messages": ask, "seed": self.settings.seed + index, **options} for index, ask in enumerate(asks)]
        texts = list(map(instructions.tidied, self.writer.answer(bodies, "Writing prompts")))
        pairs = dict.fromkeys(
            pair for pair in zip(texts[::2], texts[1::2], strict=True) if all(pair) and pair[0] != pair[1]
        )
        trials = self._try([Objective(expert=e, adversary=a) for e, a in pairs], split.selection, "Trying candidates")
        outcome = Outcome(split, candidates=sorted(trials, key=lambda trial: -trial.gain.mean))
        if outcome.winner and split.test:
            tested = {"crafted": outcome.winner.objective}
            if self.settings.keywords:
                tested["keywords only"] = instructions.keyword_pair(*self.settings.keywords)
            outcome.tests = dict(zip(tested, self._try(list(tested.values()), split.test, "Testing"), strict=True))
        return outcome

    def _try(self, objectives: list[Objective], queries: list[Conversation], task: str) -> list[Trial]:
        # Plain decoding has its unlikely tokens cut too, so that truncation alone earns no gain.
        ways: list[ChatFields] = [{"min_p": Steering().alpha}]
        ways += [
            {"preference": {"candidate": 1}, "objectives": {"candidate": each.model_dump()}} for each in objectives
        ]
        options = SAME_SAMPLING | {"max_tokens": self.settings.reply_tokens}
        bodies = [
            {"messages": query, "seed": self.settings.seed + index, **options, **way}
            for way in ways
            for index, query in enumerate(queries)
        ]
        replies, count = self.model.answer(bodies, task), len(queries)
        scores = self.reward(queries * len(ways), replies)
        return [
            Trial(
                objective,
                paired_gain(scores[at : at + count], scores[:count]),
                Example(queries[0], replies[at], replies[0]),
            )
            for objective, at in zip(objectives, range(count, len(replies), count), strict=True)
        ]
