"""What the engine needs to know about tokens."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from counterpoint.text.grammar import GrammarState


class Vocabulary(Protocol):
    eos_ids: tuple[int, ...]
    control_ids: Collection[int]  # left out of the text

    @property
    def unused_ids(self) -> Sequence[int]:
        """Rows of the output layer that stand for no token."""

    def spell(self, token_id: int) -> bytes: ...

    def start_grammar(self, grammar: str, written: str = "") -> "GrammarState":
        """A grammar's state after some text."""


class NoText:
    """The vocabulary of checks and benchmarks, which deal in token ids alone."""

    eos_ids: tuple[int, ...] = ()
    control_ids: Collection[int] = ()
    unused_ids: Sequence[int] = ()

    def spell(self, token_id: int) -> bytes:
        return b""

    def start_grammar(self, grammar: str, written: str = "") -> "GrammarState":
        raise TypeError("a grammar needs a tokenizer")
