"""Shares a step's time among grammars, so that costly ones slow only each other."""

import time
from collections.abc import Iterator, Mapping

from counterpoint.engine.generation import Generation
from counterpoint.engine.groups import Choice

_CHEAP = 0.003  # seconds for one token's mask
_CHEAP_SECONDS, _COSTLY_SECONDS = 0.2, 0.03  # of a step, for each kind


def grammar_turns(constrained: Mapping[Choice, Generation]) -> Iterator[tuple[Choice, float]]:
    """The choices that may work on their grammar in this step, each with the seconds left. The others sit it out."""
    longest_waiting_first = sorted(constrained.items(), key=lambda item: item[1].last_turn_at)
    cheap = [item for item in longest_waiting_first if item[1].last_turn_seconds < _CHEAP]
    costly = [item for item in longest_waiting_first if item[1].last_turn_seconds >= _CHEAP]
    for line, seconds in ((cheap, _CHEAP_SECONDS), (costly, _COSTLY_SECONDS)):
        deadline = time.monotonic() + seconds
        for choice, generation in line:
            if (began := time.monotonic()) >= deadline:
                break
            yield choice, min(deadline - began, _COSTLY_SECONDS)
            generation.last_turn_at, generation.last_turn_seconds = began, time.monotonic() - began
