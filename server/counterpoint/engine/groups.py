"""What the scheduler tracks: a job's group of choices, and each choice's contexts."""

import itertools
from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

from counterpoint.protocol.events import Admission
from counterpoint.protocol.job import Job
from counterpoint.protocol.paging import PAGE_SIZE

_context_ids = itertools.count()


class PublicEnd(NamedTuple):
    """The last tokens before a client's text, which are too few for a page of their own."""

    previous_page_hash: bytes
    token_ids: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Context:
    prompt_index: int
    token_ids: list[int]
    public_len: int
    page_hashes: tuple[bytes, ...]
    id: int = field(default_factory=_context_ids.__next__)
    pages: "array[int]" = field(default_factory=lambda: array("i"))
    cached_len: int = 0  # tokens whose keys and values are in its pages
    published_pages: int = 0  # leading pages that have been offered to other contexts
    pending_sample: int | None = None  # its next token is on the device, at this index of the latest samples
    paused: bool = False  # it receives the reply's tokens, but computes nothing until it is resumed

    @property
    def length(self) -> int:
        return len(self.token_ids) + (self.pending_sample is not None)

    @property
    def prefill_len(self) -> int:
        """Tokens to compute before the last, which waits so that all contexts yield logits together."""
        return max(0, self.length - 1 - self.cached_len)

    @property
    def public_end(self) -> PublicEnd:
        full_pages = self.public_len // PAGE_SIZE
        earlier = self.page_hashes[full_pages - 1] if full_pages else b""
        return PublicEnd(earlier, tuple(self.token_ids[full_pages * PAGE_SIZE : self.public_len]))


@dataclass(eq=False, slots=True)
class Choice:
    """One reply: contexts that all receive the same generated tokens."""

    group: "Group"
    index: int
    contexts: list[Context]
    draft: tuple[int, ...] = ()  # guesses at its next tokens, for the next step to verify

    @property
    def active_contexts(self) -> list[Context]:
        return [context for context in self.contexts if not context.paused]


class Group:
    """A job's unfinished choices. They are admitted, stepped and preempted together."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.overtaken = 0
        self.admission: Admission | None = None
        self.has_answered = False
        self.choices = {index: Choice(self, index, self._new_contexts()) for index in range(job.n)}

    def _new_contexts(self) -> list[Context]:
        # The choices share the prompts' lists until they are admitted, so a long queue costs little.
        return [Context(index, *prompt) for index, prompt in enumerate(self.job.prompts)]

    @property
    def contexts(self) -> list[Context]:
        return [context for choice in self.choices.values() for context in choice.contexts]

    @property
    def active_contexts(self) -> list[Context]:
        return [context for choice in self.choices.values() for context in choice.contexts if not context.paused]
