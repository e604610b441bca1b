"""Decides what each step computes. It knows pages and token counts, and nothing of the model.

`schedule` only plans, so a step that fails leaves nothing to undo. `commit` records a step that ran, and `accept` the
tokens that were chosen from it.
"""

import time
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

from counterpoint.engine.budget import Budget
from counterpoint.engine.groups import Choice, Context, Group
from counterpoint.engine.kv_cache import PagePool
from counterpoint.engine.step_builder import StepBuilder
from counterpoint.protocol.events import Admission
from counterpoint.protocol.paging import PAGE_SIZE, hash_pages, pages_for
from counterpoint.protocol.step import Step

_LOOK_AHEAD = 8
_MOST_OVERTAKES = 32


@dataclass
class Totals:
    preemptions: int = 0
    prefix_queries: int = 0  # context tokens that had to be in the cache before decoding
    prefix_hits: int = 0  # those that something else had put there


class Scheduler:
    def __init__(self, pool: PagePool, budget: Budget) -> None:
        self.pool, self.budget = pool, budget
        self.waiting: deque[Group] = deque()
        self.running: list[Group] = []  # oldest first
        self.totals = Totals()
        self._resident: dict[int, tuple[Context, str]] = {}  # contexts that hold pages, each with its tenant
        self._released: list[int] = []
        self._shortest_first = False
        self._may_admit = False  # nothing new can fit until something arrives or frees its pages

    @property
    def running_contexts(self) -> int:
        return sum(len(group.contexts) for group in self.running)

    def emptied(self) -> "Scheduler":
        """One with the same limits, and no jobs or cached pages."""
        fresh = Scheduler(type(self.pool)(self.pool.page_count), self.budget)
        fresh._released = [*self._released, *self._resident]
        return fresh

    def add(self, group: Group, urgent: bool = False) -> None:
        """An urgent group has had its turn in the queue, and goes to the front."""
        self.waiting.insert(0 if urgent else len(self.waiting), group)
        self._may_admit = True

    def schedule(self, only: Collection[str] | None = None) -> Step:
        """The next step, for all running jobs or `only` for those with these ids."""
        preempted = self._grow_running()
        if self._may_admit and not preempted:
            self._admit()
        builder = StepBuilder(self.pool, self.budget)
        prefill_lens: dict[Group, int] = {}
        for group in self.running:
            if only is not None and group.job.id not in only:
                continue
            self._make_room_for_drafts(group)
            if longest := max(context.prefill_len for context in group.active_contexts):
                prefill_lens[group] = longest
            else:
                builder.add_decode(group)

        # Taking turns means that a long prompt and short ones can't starve each other.
        self._shortest_first = not self._shortest_first
        prefilling = sorted(prefill_lens, key=prefill_lens.__getitem__) if self._shortest_first else prefill_lens
        allowance = float(self.budget.busy_tokens if builder.choices else self.budget.idle_tokens)
        for group in prefilling:
            if allowance > 0:
                allowance = builder.add_prefill(group, allowance)
        return Step(builder.spans, builder.choices, tuple(self._released), builder.page_copies)

    def commit(self, step: Step) -> None:
        """Record that the step's forward pass ran. Its drafts count only once they are accepted."""
        del self._released[: len(step.released)]
        for span in step.spans:
            if span.context_id in self._resident:  # or else it ended while the step ran
                context, tenant = self._resident[span.context_id]
                self.totals.prefix_hits += max(0, span.start - context.cached_len)
                context.cached_len = span.end - max(0, span.logit_count - 1)
                self._publish(context, tenant)

    def accept(self, choice: Choice, token_ids: Sequence[int]) -> None:
        """Extend a choice by the part of its draft that held, and the token that was sampled after that."""
        choice.draft = ()
        for context in choice.contexts:
            if context.cached_len == len(context.token_ids) and not context.paused:
                context.cached_len += len(token_ids) - 1
            context.token_ids += token_ids

    def end_context(self, choice: Choice, context: Context) -> None:
        """Go on without one of a choice's contexts."""
        self._free(context)
        choice.contexts.remove(context)

    def finish(self, choice: Choice) -> None:
        group = choice.group
        for context in choice.contexts:
            self._free(context)
        del group.choices[choice.index]
        if not group.choices:
            queue = self.running if group in self.running else self.waiting
            queue.remove(group)

    def set_budget(self, budget: Budget) -> None:
        self.budget, self._may_admit = budget, True
        while len(self.running) > 1 and self.running_contexts > budget.contexts:
            self._preempt_newest()

    def _publish(self, context: Context, tenant: str) -> None:
        full_pages = min(context.cached_len, len(context.token_ids) - 1) // PAGE_SIZE
        if full_pages > len(context.page_hashes):  # the reply has filled a page, which a later turn can reuse
            _update_hashes(context, tenant)
        for index in range(context.published_pages, full_pages):
            self.pool.publish(context.pages[index], context.page_hashes[index])
            if index * PAGE_SIZE < context.public_len < (index + 1) * PAGE_SIZE:
                self.pool.offer_public_end(context.pages[index], context.public_end)
        context.published_pages = full_pages

    def _grow_running(self) -> bool:
        """Give every running context pages for its newest tokens. Says whether that took preemption."""
        preempted, index = False, 0
        while index < len(self.running):
            if self._try_to_grow(self.running[index].contexts):
                index += 1
            else:
                self._preempt_newest()
                preempted = True
        return preempted

    def _make_room_for_drafts(self, group: Group) -> None:
        """A guess is not worth a preemption."""
        for choice in group.choices.values():
            if choice.draft and not self._try_to_grow(choice.active_contexts, len(choice.draft)):
                choice.draft = ()

    def _try_to_grow(self, contexts: list[Context], extra_len: int = 0) -> bool:
        outgrown = [each for each in contexts if each.length + extra_len > len(each.pages) * PAGE_SIZE]
        missing = [pages_for(each.length + extra_len) - len(each.pages) for each in outgrown]
        if sum(missing) > self.pool.available:
            return False
        for context, count in zip(outgrown, missing, strict=True):
            context.pages.extend(self.pool.allocate() for _ in range(count))
        return True

    def _preempt_newest(self) -> None:
        group = self.running.pop()
        for context in group.contexts:
            self._free(context)
        self.waiting.appendleft(group)
        self.totals.preemptions += 1

    def _free(self, context: Context) -> None:
        if self._resident.pop(context.id, None):
            self._released.append(context.id)
        self.pool.free(context.pages)
        del context.pages[:]
        context.cached_len = context.published_pages = 0
        self._may_admit = True

    def _admit(self) -> None:
        """In order of arrival, except that a group which doesn't fit lets a limited number pass."""
        running_contexts = self.running_contexts
        blocked: list[Group] = []
        while len(blocked) < min(len(self.waiting), _LOOK_AHEAD):
            group = self.waiting[len(blocked)]
            if self._can_allocate(group, running_contexts):
                del self.waiting[len(blocked)]
                self._allocate(group)
                running_contexts += len(group.contexts)
                for passed in blocked:
                    passed.overtaken += 1
            else:
                blocked.append(group)
            if any(each.overtaken >= _MOST_OVERTAKES for each in blocked):
                break
        self._may_admit = False

    def _can_allocate(self, group: Group, running_contexts: int) -> bool:
        contexts = group.contexts
        if running_contexts and running_contexts + len(contexts) > self.budget.contexts:
            return False
        for context in contexts:
            _update_hashes(context, group.job.tenant)
        # A spare page for each running context keeps a newcomer from being preempted at once.
        return self.pool.pages_needed(contexts) + running_contexts <= self.pool.available

    def _allocate(self, group: Group) -> None:
        contexts = group.contexts
        self.pool.touch(page_hash for context in contexts for page_hash in context.page_hashes)
        for context in contexts:
            context.token_ids = list(context.token_ids)
            context.pages.extend(map(self.pool.allocate, context.page_hashes))
            context.pages.extend(self.pool.allocate() for _ in range(len(context.pages), pages_for(context.length)))
            self._resident[context.id] = context, group.job.tenant
            self.totals.prefix_queries += context.prefill_len
        group.admission = group.admission or Admission(time.monotonic(), self._cached_tokens(group))
        self.running.append(group)

    def _cached_tokens(self, group: Group) -> int:
        most_to_compute = max(
            context.length - PAGE_SIZE * len(list(takewhile(self.pool.is_cached, context.pages)))
            for context in group.contexts
        )
        return max(0, len(group.job.conversation) - most_to_compute)


def _update_hashes(context: Context, tenant: str) -> None:
    if len(context.page_hashes) < (len(context.token_ids) - 1) // PAGE_SIZE:
        context.page_hashes = hash_pages(context.token_ids, context.public_len, tenant, context.page_hashes)
