"""What is asked, and what is recorded."""

import random
import statistics
from dataclasses import dataclass, field
from itertools import pairwise

OBJECTIVES = ["helpful", "humor", "concise", "formal", "simple", "cheerful", "harmless"]
_PEOPLE = ["baker", "pilot", "teacher", "nurse", "farmer", "sailor", "student", "painter", "judge", "tailor", "miner"]
_VERBS = ["repairs", "sells", "studies", "borrows", "designs", "cleans", "measures", "hides", "delivers", "compares"]
_THINGS = ["bridges", "clocks", "maps", "engines", "gardens", "letters", "boats", "tools", "coins", "lamps", "books"]
_PLACES = ["harbour", "valley", "market", "library", "station", "desert", "village", "museum", "forest", "island"]


@dataclass
class Task:
    messages: list[dict]
    preference: dict[str, float] | None
    tokens: int
    placement: str = "head"
    rule: str = "anchored"
    fields: dict = field(default_factory=dict)  # any others of the request


@dataclass
class Timing:
    """One reply: when it was asked for, and when each token came."""

    began: float
    arrivals: list[float] = field(default_factory=list)
    tokens: int = 0
    text: str = ""

    @property
    def first_token(self):
        return self.arrivals[0] - self.began

    @property
    def gaps(self):
        return [later - earlier for earlier, later in pairwise(self.arrivals)]


class Questions:
    """Text that no cache has seen before."""

    def __init__(self, tokenizer):
        self.tokenizer, self.random = tokenizer, random.Random()

    def ask(self, length):
        """A user's message of `length` tokens, give or take one."""
        pick, closing = self.random.choice, ". What should happen next?"
        text = f"Case {self.random.randrange(1000)}." + "".join(
            f" A {pick(_PEOPLE)} {pick(_VERBS)} {pick(_THINGS)} near the {pick(_PLACES)}." for _ in range(length // 6)
        )
        kept = self.tokenizer.encode(text)[: length - len(self.tokenizer.encode(closing))]
        return {"role": "user", "content": self.tokenizer.decode(kept) + closing}

    def tasks(self, clients, objectives, tokens, length=60):
        """Each client has its own question, objectives and weights."""
        names = [[OBJECTIVES[(client + i) % len(OBJECTIVES)] for i in range(objectives)] for client in range(clients)]
        preferences = [{name: self.random.uniform(0.2, 0.8) for name in own} or None for own in names]
        return [Task([self.ask(length)], preference, tokens) for preference in preferences]


def tokens_per_second(timings):
    """Prefill included."""
    seconds = max(each.arrivals[-1] for each in timings) - min(each.began for each in timings)
    return sum(each.tokens for each in timings) / seconds


def percentile(values, share):
    return statistics.quantiles(values, n=100, method="inclusive")[share - 1]
