"""The paper's response augmentation: push each query's best and worst replies apart, round by round."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from counterpoint.tuning.chat_models.base import ChatModel
from counterpoint.tuning.examples import Conversation, Example
from counterpoint.tuning.instructions import going_further
from counterpoint.tuning.rewards.loading import Reward
from counterpoint.tuning.statistics import rank_correlation


class Scored(NamedTuple):
    reward: float
    text: str


class Round(NamedTuple):
    """Means over the queries' pools. Lengths are in words."""

    best_reward: float
    worst_reward: float
    best_length: float
    worst_length: float
    reward_length_correlation: float


class Pools:
    """For each query, `size` replies from the worst to the best."""

    def __init__(self, queries: Sequence[Conversation], reward: Reward, size: int, tokens: int, seed: int) -> None:
        self._queries, self._reward, self._half, self._tokens, self._seed = queries, reward, size // 2, tokens, seed
        self._pools: list[list[Scored]] = [[] for _ in queries]
        self.rounds: list[Round] = []

    def grow(self, model: ChatModel, writer: ChatModel, rounds: int) -> None:
        every = range(len(self._queries))
        active = self._add(model, [(at, self._queries[at]) for at in every for _ in range(2 * self._half)], "Sampling")
        for number in range(1, rounds + 1):
            if not active:
                break
            asks = [
                (at, going_further(self._queries[at], [reply.text for reply in ordered[-self._half :]]))
                for at in active
                for ordered in (self._pools[at], self._pools[at][::-1])
            ]
            active = self._add(writer, asks, f"Round {number}")

    def widest(self) -> list[Example]:
        """Each query's best and worst reply, the widest range of reward first."""
        spans = [(pool[-1].reward - pool[0].reward, query, pool) for query, pool in self._filled()]
        ranked = sorted((each for each in spans if each[0] > 0), key=lambda each: -each[0])
        return [Example(query, pool[-1].text, pool[0].text) for _, query, pool in ranked]

    def _filled(self) -> list[tuple[Conversation, list[Scored]]]:
        return [(query, pool) for query, pool in zip(self._queries, self._pools, strict=True) if pool]

    def _add(self, model: ChatModel, asks: list[tuple[int, Conversation]], task: str) -> list[int]:
        """Returns the pools that changed."""
        first_seed = self._seed + 10_000 * len(self.rounds)
        options = {"max_tokens": self._tokens, "temperature": 1, "top_p": 0.95}
        bodies = [{"messages": ask, "seed": first_seed + index, **options} for index, (_, ask) in enumerate(asks)]
        texts, before = model.answer(bodies, task), list(self._pools)
        scores = self._reward([self._queries[at] for at, _ in asks], texts)
        for (at, _), score, text in zip(asks, scores, texts, strict=True):
            if text and all(text != reply.text for reply in self._pools[at]):
                pool = sorted([*self._pools[at], Scored(score, text)])
                self._pools[at] = pool if len(pool) <= 2 * self._half else pool[: self._half] + pool[-self._half :]
        self._record()
        return [at for at, pool in enumerate(self._pools) if pool != before[at]]

    def _record(self) -> None:
        if pools := [[(reply.reward, len(reply.text.split())) for reply in pool] for _, pool in self._filled()]:
            means = [fmean(pool[end][measure] for pool in pools) for measure in (0, 1) for end in (-1, 0)]
            rewards, lengths = zip(*(reply for pool in pools for reply in pool), strict=True)
            self.rounds.append(Round._make([*means, rank_correlation(rewards, lengths)]))
