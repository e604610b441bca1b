"""What one forward pass computes. Nothing here refers to the scheduler's state, or changes with it."""

from collections.abc import Sequence
from typing import NamedTuple


class Span(NamedTuple):
    """Consecutive tokens of one context."""

    job_id: str
    context_id: int
    start: int  # the first token's position
    token_ids: Sequence[int]
    pages: Sequence[int]  # the context's page table
    logit_count: int = 0  # how many of the last tokens each yield a row; all but the first of those are a draft
    pending_sample: int | None = None  # the last token is still on the device, at this index of the previous samples

    @property
    def end(self) -> int:
        return self.start + len(self.token_ids)


class ChoiceRows(NamedTuple):
    """Where one choice's contexts are among a step's rows, which follow the order of the spans."""

    job_id: str
    choice: int
    first_rows: tuple[int | None, ...]  # for each of the job's prompts; None for a context that lags or has ended
    draft: tuple[int, ...] = ()  # each of these tokens adds a row after every first row


class PageCopy(NamedTuple):
    source: int
    target: int


class Step(NamedTuple):
    spans: Sequence[Span] = ()
    choices: Sequence[ChoiceRows] = ()
    released: Sequence[int] = ()  # contexts that have lost their pages, for a runner that keeps state of its own
    page_copies: Sequence[PageCopy] = ()  # made before any span runs

    @property
    def row_count(self) -> int:
        return sum(span.logit_count for span in self.spans)

    @property
    def prefill_len(self) -> int:
        """The tokens that yield no logits."""
        return sum(len(span.token_ids) - span.logit_count for span in self.spans)
