"""What a loaded engine tells its front end."""

from dataclasses import dataclass, field
from pathlib import Path

from counterpoint.protocol.job import SamplingParams
from counterpoint.protocol.paging import PAGE_SIZE


@dataclass(frozen=True)
class TokenizerSpec:
    """A tokenizer and its chat template, in a form that needs no torch."""

    definition: str  # tokenizer.json
    chat_template: str | None
    special_tokens: dict[str, str]  # the variables that templates use, such as bos_token
    eos_ids: tuple[int, ...]
    vocab_size: int  # of the model's output layer, which may be padded past the tokenizer's
    # These say how replies are read. What is learned about a model is keyed by the repr, and does not depend on them.
    response_template: str | None = field(default=None, repr=False)  # transformers', as JSON
    call_family: str | None = field(default=None, repr=False)  # if the chat template is not to decide


@dataclass(frozen=True)
class ModelInfo:
    tokenizer: TokenizerSpec
    context_length: int
    page_count: int
    shares_pages: bool
    sampling: SamplingParams  # the model's own defaults, for plain requests
    description: str
    maps_folder: Path  # for the objectives that are compiled for this model
    has_guard: bool = False

    @property
    def longest_prompt(self) -> int:
        """That leaves room for one token."""
        return min(self.context_length, self.page_count * PAGE_SIZE) - 1
