"""Decides what each step computes. It knows pages and token counts, and nothing of the model."""

import time
from collections import deque
from dataclasses import dataclass

from counterpoint.engine.groups import Choice, Chunk, Context, Group, Step
from counterpoint.engine.kv_cache import PagePool, extend_keys
from counterpoint.protocol.paging import PAGE_SIZE, pages_for

_LOOK_AHEAD = 8
_MOST_OVERTAKES = 32


@dataclass(frozen=True)
class Budget:
    rows: int  # contexts running at once
    busy_tokens: int  # prompt tokens in a step that streams are waiting on
    idle_tokens: int  # and in one that none are
    doubling_depth: int  # the position at which attention makes a token cost twice what the first does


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
        self._shortest_first = False
        self._may_admit = False  # nothing new can fit until something arrives or frees its pages

    def add(self, group: Group) -> None:
        self.waiting.append(group)
        self._may_admit = True

    def finish(self, choice: Choice) -> None:
        group = choice.group
        for context in choice.contexts:
            self._release(context)
        group.choices.remove(choice)
        if not group.choices:
            (self.running if group in self.running else self.waiting).remove(group)

    def schedule(self) -> Step:
        if not self._grow_running() and self._may_admit:
            self._admit()
        step = Step()
        prefilling = []
        for group in self.running:
            if any(context.backlog for context in group.contexts):
                prefilling.append(group)
            else:
                self._decode(group, step)

        # Taking turns means that a long prompt and short ones can't starve each other.
        self._shortest_first = not self._shortest_first
        if self._shortest_first:
            prefilling.sort(key=lambda group: max(context.backlog for context in group.contexts))
        allowance = float(self.budget.busy_tokens if step.choices else self.budget.idle_tokens)
        for group in prefilling:
            contexts = group.contexts
            for context in contexts:
                if allowance <= 0:
                    break
                allowance -= self._prefill(context, allowance, step)
            if not any(context.backlog for context in contexts):
                self._decode(group, step)
        return step

    def restart(self) -> None:
        """After a failed step, pages marked as filled may not be: have everything computed again."""
        while self.running:
            self._preempt_newest()
        self.pool.drop_idle()

    def _grow_running(self) -> bool:
        """Give every running context a page for its newest token. Says whether that took preemption."""
        preempted, index = False, 0
        while index < len(self.running):
            full = [each for each in self.running[index].contexts if len(each.tokens) > len(each.pages) * PAGE_SIZE]
            if len(full) > self.pool.available:
                self._preempt_newest()
                preempted = True
                continue
            for context in full:
                context.pages.append(self.pool.take())
            index += 1
        return preempted

    def _preempt_newest(self) -> None:
        group = self.running.pop()
        for context in group.contexts:
            self._release(context)
        self.waiting.appendleft(group)
        self.totals.preemptions += 1

    def _release(self, context: Context) -> None:
        self.pool.release(context.pages)
        del context.pages[:]
        context.computed = 0
        self._may_admit = True

    def _admit(self) -> None:
        """In order of arrival, except that a group which doesn't fit lets a limited number pass."""
        rows = sum(len(group.contexts) for group in self.running)
        blocked: list[Group] = []
        while len(blocked) < min(len(self.waiting), _LOOK_AHEAD):
            group = self.waiting[len(blocked)]
            if self._fits(group, rows):
                del self.waiting[len(blocked)]
                self._allocate(group)
                rows += len(group.contexts)
                for passed in blocked:
                    passed.overtaken += 1
            else:
                blocked.append(group)
            if any(each.overtaken >= _MOST_OVERTAKES for each in blocked):
                break
        self._may_admit = False

    def _fits(self, group: Group, rows: int) -> bool:
        contexts = group.contexts
        if rows and rows + len(contexts) > self.budget.rows:
            return False
        for context in contexts:
            extend_keys(context.keys, context.tokens, context.public, group.job.tenant)
        # A spare page for each running context keeps a newcomer from being preempted at once.
        return self.pool.cost((each.keys, len(each.tokens)) for each in contexts) + rows <= self.pool.available

    def _allocate(self, group: Group) -> None:
        self.pool.keep_warm(key for context in group.contexts for key in context.keys)
        for context in group.contexts:
            context.tokens, context.keys = list(context.tokens), list(context.keys)
            context.pages.extend(self.pool.take(key) for key in context.keys)
            context.pages.extend(self.pool.take() for _ in range(pages_for(len(context.tokens)) - len(context.keys)))
            self.totals.prefix_queries += context.backlog
        group.admitted_at = group.admitted_at or time.monotonic()
        self.running.append(group)

    def _prefill(self, context: Context, allowance: float, step: Step) -> float:
        """Skip the pages that are filled already, schedule what the allowance buys, and return its cost."""
        page = context.computed // PAGE_SIZE
        while page < len(context.keys) and self.pool.is_filled(context.pages[page]):
            page += 1
        start = max(context.computed, page * PAGE_SIZE)
        self.totals.prefix_hits += start - context.computed
        context.computed = start

        token_cost = 1 + start / self.budget.doubling_depth
        count = min(context.backlog, max(1, int(allowance / token_cost)))
        if count:
            context.computed += count
            step.chunks.append(Chunk(context, start, context.computed))
            for index in range(page, context.computed // PAGE_SIZE):
                self.pool.mark_filled(context.pages[index], context.keys[index])
        return allowance if context.backlog else count * token_cost

    def _decode(self, group: Group, step: Step) -> None:
        step.choices += group.choices
        for context in group.contexts:
            index = len(context.keys)
            if context.computed >= (index + 1) * PAGE_SIZE:  # the reply has filled a page, which a later turn can reuse
                extend_keys(context.keys, context.tokens, context.public, group.job.tenant)
                self.pool.mark_filled(context.pages[index], context.keys[index])
            context.computed += 1
