"""Gathers the spans of one step. It reads the contexts, and changes none of them."""

from collections.abc import Mapping

from counterpoint.engine.budget import Budget
from counterpoint.engine.groups import Choice, Context, Group
from counterpoint.engine.kv_cache import PagePool
from counterpoint.protocol.paging import PAGE_SIZE
from counterpoint.protocol.step import ChoiceRows, PageCopy, Span

_PLACEHOLDER = 0  # for a token that is still on the device


class StepBuilder:
    def __init__(self, pool: PagePool, budget: Budget) -> None:
        self._pool, self._budget = pool, budget
        self.spans: list[Span] = []
        self.choices: list[ChoiceRows] = []
        self.page_copies: list[PageCopy] = []
        self._row_count = 0
        self._filling: set[int] = set()  # pages that this step completes, which its later spans can rely on

    def add_prefill(self, group: Group, allowance: float) -> float:
        """Add as much of the group's prompts as the allowance buys, and return what is left of that."""
        chunks: dict[Context, range] = {}
        for context in group.active_contexts:
            start = self._first_uncached(context)
            if allowance > 0 and (source := self._source_of_public_end(context, start)) is not None:
                self.page_copies.append(PageCopy(source, context.pages[start // PAGE_SIZE]))
                start = context.public_len
            missing = context.length - 1 - start
            token_cost = 1 + start / self._budget.doubling_depth
            count = missing if allowance > 0 else 0
            if self._budget.chunks_prompts:
                count = min(count, max(1, int(allowance / token_cost)))
            allowance = allowance - count * token_cost if count == missing else 0
            chunks[context] = range(start, start + count)
            self._filling.update(context.pages[start // PAGE_SIZE : (start + count) // PAGE_SIZE])

        if all(chunk.stop == context.length - 1 for context, chunk in chunks.items()):
            self.add_decode(group, chunks)
            return allowance
        for context, chunk in chunks.items():
            if chunk:
                token_ids = context.token_ids[chunk.start : chunk.stop]
                self.spans.append(Span(group.job.id, context.id, chunk.start, token_ids, context.pages[:]))
        return allowance

    def add_decode(self, group: Group, chunks: Mapping[Context, range] | None = None) -> None:
        """Have each context yield logits, after its last chunk of prefill if it has one."""
        choices = group.choices.values()
        first_rows: dict[Choice, list[int | None]] = {choice: [None] * len(group.job.prompts) for choice in choices}
        pairs = [(choice, context) for choice in choices for context in choice.active_contexts]
        # Contexts with the same prompt lie side by side, so that attention can read its pages once.
        for choice, context in sorted(pairs, key=lambda pair: pair[1].prompt_index):
            first_rows[choice][context.prompt_index] = self._row_count
            self._add_last_span(choice, context, chunks[context].start if chunks else context.length - 1)
        self.choices += [ChoiceRows(group.job.id, each.index, tuple(first_rows[each]), each.draft) for each in choices]

    def _add_last_span(self, choice: Choice, context: Context, start: int) -> None:
        token_ids = context.token_ids[start:]
        token_ids += choice.draft if context.pending_sample is None else [_PLACEHOLDER]
        job_id, logit_count = choice.group.job.id, 1 + len(choice.draft)
        self.spans.append(
            Span(job_id, context.id, start, token_ids, context.pages[:], logit_count, context.pending_sample)
        )
        self._row_count += logit_count

    def _first_uncached(self, context: Context) -> int:
        index = context.cached_len // PAGE_SIZE
        while index < len(context.page_hashes):
            page = context.pages[index]
            if not (self._pool.is_cached(page) or page in self._filling):
                break
            index += 1
        return min(max(context.cached_len, index * PAGE_SIZE), context.length - 1)

    def _source_of_public_end(self, context: Context, start: int) -> int | None:
        """A cached page that holds the rest of the objective prompt, if the context is about to compute just that."""
        if not start < context.public_len < min(context.length, (start // PAGE_SIZE + 1) * PAGE_SIZE):
            return None
        if self._pool.is_shared(context.pages[start // PAGE_SIZE]):  # a copy would overwrite another's work
            return None
        return self._pool.page_with(context.public_end)
