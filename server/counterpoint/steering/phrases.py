"""The phrases that a reply has used."""

from collections import defaultdict

_LEAD_TOKENS = 3


class Phrases:
    def __init__(self) -> None:
        self._lead: tuple[int, ...] = ()
        self._followers: defaultdict[tuple[int, ...], set[int]] = defaultdict(set)

    def add(self, token_id: int) -> None:
        self._followers[self._lead].add(token_id)
        self._lead = (*self._lead, token_id)[-_LEAD_TOKENS:]

    def repeats(self) -> tuple[int, ...]:
        """The tokens that have followed the latest few before."""
        return tuple(self._followers.get(self._lead, ()))
