"""Rewards that need no model. They measure a reply's surface, so they are proxies for the qualities they serve."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from counterpoint.tuning.examples import Example


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.lower())


def brevity(_queries: object, replies: Sequence[str]) -> list[float]:
    return [-float(len(reply.split())) for reply in replies]


def word_length(_queries: object, replies: Sequence[str]) -> list[float]:
    return [fmean(map(len, _words(reply) or [""])) for reply in replies]


def reading_ease(_queries: object, replies: Sequence[str]) -> list[float]:
    """Flesch's formula, with each run of vowels taken as a syllable."""
    scores = []
    for reply in replies:
        words, sentences = _words(reply), max(1, len(re.findall(r"[.!?]+(?:\s|$)", reply)))
        syllables = [max(1, len(re.findall(r"[aeiouy]+", word.removesuffix("e")))) for word in words]
        scores.append(206.835 - 1.015 * len(words) / sentences - 84.6 * fmean(syllables) if words else 0.0)
    return scores


class Resemblance:
    """How much more a reply's words are like the chosen replies' than the rejected ones': mean log odds."""

    def __init__(self, pairs: Sequence[Example]) -> None:
        chosen = Counter(word for pair in pairs for word in _words(pair.chosen))
        rejected = Counter(word for pair in pairs for word in _words(pair.rejected))
        words = chosen.keys() | rejected.keys()
        balance = (rejected.total() + len(words) + 1) / (chosen.total() + len(words) + 1)
        self._odds = {word: math.log(balance * (chosen[word] + 1) / (rejected[word] + 1)) for word in words}

    def __call__(self, _queries: object, replies: Sequence[str]) -> list[float]:
        return [fmean(self._odds.get(word, 0) for word in _words(reply) or [""]) for reply in replies]
