"""The ways of getting a balance of objectives that a sweep compares, and the weights that it tries."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from counterpoint.errors import InputError, quoted
from counterpoint.objectives.files import Objective
from counterpoint.protocol.job import Rule
from counterpoint.protocol.request import Steering
from counterpoint.tuning.chat_models.base import ChatFields
from counterpoint.tuning.examples import Conversation
from counterpoint.tuning.instructions import keyword_pair

ALL = ("system", "ensemble", "keyword", "mca", "anchored", "mca-tail", "anchored-tail")
KEYWORDS = {
    "cheerful": "cheerful,gloomy",
    "concise": "concise,verbose",
    "formal": "formal,casual",
    "harmless": "harmless,harmful",
    "helpful": "helpful,unhelpful",
    "humor": "humorous,humorless",
    "simple": "simple,complex",
}
_STEERED = re.compile(rf"(?P<rule>{'|'.join(get_args(Rule))})(?P<tail>-tail)?(?:@(?P<strength>\d+(?:\.\d+)?))?")


class Point(NamedTuple):
    method: str
    weights: tuple[float, ...] = ()  # in the objectives' order; none for plain decoding


PLAIN = Point("plain")


def points_of(methods: Sequence[str], objectives: int, steps: int, shares: Sequence[float] = ()) -> list[Point]:
    """Plain decoding, and each method at every way to split 1 into parts of 1 / (steps - 1), or at `shares`."""
    named = (each for method in map(str.lower, methods) for each in (ALL if method == "all" else [method]))
    splits = [each for each in itertools.product(range(steps)[::-1], repeat=objectives) if sum(each) == steps - 1]
    grid = [tuple(part / (steps - 1) for part in split) for split in splits]
    if shares:
        grid = [(round(1 - share, 9), share) for share in sorted({0.0, *shares, 1.0})]
    return [PLAIN, *(Point(each, weights) for each in dict.fromkeys(named) if each != "plain" for weights in grid)]


@dataclass
class Methods:
    objectives: Mapping[str, Objective]
    keywords: Mapping[str, str]
    alpha: float

    def body(self, point: Point, query: Conversation) -> ChatFields:
        """The baselines' `min_p` cuts what the plausible set would, so that only the contrast differs."""
        weights = {name: weight for name, weight in zip(self.objectives, point.weights, strict=False) if weight}
        match point.method:
            case "plain":
                return {"messages": query, "min_p": self.alpha}
            case "system":
                system = {"role": "system", "content": self._system_prompt(weights)}
                return {"messages": [system, *query], "min_p": self.alpha}
            case "keyword":
                names = {name: f"keyword-{index}" for index, name in enumerate(weights)}
                return {
                    "messages": query,
                    "preference": {names[name]: weight for name, weight in weights.items()},
                    "objectives": {names[name]: self._keyword_pair(name).model_dump() for name in weights},
                    "steering": self._steering("mca"),
                }
        return {"messages": query, "preference": weights, "steering": self._steering(point.method)}

    def _system_prompt(self, weights: dict[str, float]) -> str:
        """The strongest thing to try without steering: the experts' own prompts, with their shares."""
        if len(weights) == 1:
            return self.objectives[next(iter(weights))].expert
        parts = [f"{weight:.0%} {name}: {self.objectives[name].expert}" for name, weight in weights.items()]
        return "\n\n".join(["Follow these instructions, each in proportion to its weight.", *parts])

    def _keyword_pair(self, name: str) -> Objective:
        words = self.keywords.get(name) or KEYWORDS.get(name) or f"{name},not {name}"
        quality, _, opposite = map(str.strip, words.partition(","))
        if not (quality and opposite):
            raise InputError(f"--keywords: write a quality and its opposite, as in {name}=cheerful,gloomy.")
        return keyword_pair(quality, opposite)

    def _steering(self, method: str) -> ChatFields:
        if not (parts := _STEERED.fullmatch(method)):
            raise InputError(f"There is no method {quoted(method)}. There are: {', '.join(ALL)}, all, and compiled.")
        steering: ChatFields = {
            "rule": parts["rule"],
            "alpha": self.alpha,
            "placement": "tail" if parts["tail"] else "head",
        }
        steering |= {"strength": float(parts["strength"])} if parts["strength"] else {}
        return Steering(**steering).model_dump(exclude_unset=True)
