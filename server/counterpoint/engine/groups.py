"""What the scheduler tracks: a request's group of choices, and each choice's contexts."""

from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

from counterpoint.engine.kv_cache import extend_keys
from counterpoint.protocol.job import Job


@dataclass(eq=False, slots=True)
class Context:
    tokens: list[int]
    public: int
    keys: list[bytes]
    pages: "array[int]" = field(default_factory=lambda: array("i"))
    computed: int = 0  # tokens whose keys and values are cached, or will be by the step in progress

    @property
    def backlog(self) -> int:
        """Tokens to compute before the last, which waits so that all contexts yield logits together."""
        return len(self.tokens) - 1 - self.computed


@dataclass(eq=False, slots=True)
class Choice:
    """One reply: contexts that all receive the same generated tokens."""

    group: "Group"
    index: int
    contexts: list[Context]


class Group:
    """A request's unfinished choices. They are admitted, stepped and preempted together."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.overtaken = 0
        self.admitted_at: float | None = None
        self.has_answered = False
        keys: list[list[bytes]] = [[] for _ in job.prompts]
        for prompt, its_keys in zip(job.prompts, keys, strict=True):
            extend_keys(its_keys, prompt.tokens, prompt.public, job.tenant)
        # The choices share these lists until they are admitted, so a long queue costs little.
        self.choices = [
            Choice(
                self, index, [Context(*prompt, its_keys) for prompt, its_keys in zip(job.prompts, keys, strict=True)]
            )
            for index in range(job.n)
        ]

    @property
    def contexts(self) -> list[Context]:
        return [context for choice in self.choices for context in choice.contexts]


class Chunk(NamedTuple):
    """Consecutive tokens of one context."""

    context: Context
    start: int
    end: int


@dataclass
class Step:
    """One forward pass: the chunks, and the last token of each of the choices' contexts."""

    chunks: list[Chunk] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)

    @property
    def rows(self) -> list[Context]:
        """The contexts that yield logits, in order."""
        return [context for choice in self.choices for context in choice.contexts]
