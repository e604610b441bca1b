"""What to try after a step has failed: smaller steps if memory ran out, or else fewer jobs until one is left."""

import logging
from collections import deque

from counterpoint.engine.budget import LEAST_STEP_TOKENS, Budget
from counterpoint.engine.scheduler import Scheduler
from counterpoint.errors import first_line
from counterpoint.protocol.events import Failure
from counterpoint.protocol.step import Step

logger = logging.getLogger(__name__)

STEPS_BEFORE_GROWING = 64


class Recovery:
    """The `after_` methods return a failure once a single job is to blame."""

    def __init__(self) -> None:
        self._suspects: deque[set[str]] = deque()
        self._full_budget: Budget | None = None  # set while a shortage of memory holds the budget down
        self._steps_since_shortage = 0

    def next_suspects(self) -> set[str] | None:
        """The jobs that the next step is held to, while a search is on."""
        return self._suspects.popleft() if self._suspects else None

    def after_error(self, step: Step, error: Exception) -> Failure | None:
        job_ids = list(dict.fromkeys(span.job_id for span in step.spans))
        logger.error("a step failed", exc_info=error, extra={"fields": {"job_ids": job_ids}})
        if len(job_ids) == 1:
            return Failure(job_ids[0], f"This request failed: {first_line(error)}")
        if job_ids:
            middle = len(job_ids) // 2
            self._suspects.extendleft([set(job_ids[middle:]), set(job_ids[:middle])])
        return None

    def after_out_of_memory(self, step: Step, scheduler: Scheduler) -> Failure | None:
        running, contexts, budget = scheduler.running, scheduler.running_contexts, scheduler.budget
        logger.warning("out of memory", extra={"fields": {"requests": len(running), "contexts": contexts}})
        self._steps_since_shortage = 0
        if len(running) == 1 and min(step.prefill_len, budget.idle_tokens) <= LEAST_STEP_TOKENS:
            return Failure(running[0].job.id, "The device ran out of memory for this request.")
        self._full_budget = self._full_budget or budget
        scheduler.set_budget(budget.halved(contexts, step.prefill_len))
        return None

    def regrow_budget(self, scheduler: Scheduler) -> None:
        """The shortage may have been another program's, or one request's, so the budget grows back."""
        if self._full_budget is None:
            return
        self._steps_since_shortage += 1
        if not (scheduler.running or scheduler.waiting):
            scheduler.set_budget(self._full_budget)
        elif self._steps_since_shortage % STEPS_BEFORE_GROWING == 0:
            scheduler.set_budget(scheduler.budget.doubled(self._full_budget))
        if scheduler.budget == self._full_budget:
            self._full_budget = None
