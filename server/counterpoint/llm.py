"""The Python API: the server's engine, in this process."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from counterpoint.engine.compiler import Compiler
from counterpoint.engine.startup.load import load_engine
from counterpoint.errors import EngineError, RequestError
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.compile_plan import CompilePlanner
from counterpoint.prepare.frontend import Frontend
from counterpoint.prepare.policy import Policy
from counterpoint.protocol.events import Failure
from counterpoint.protocol.job import CompilePlan, Job
from counterpoint.protocol.reply import Reply
from counterpoint.protocol.request import Request, conversation_of
from counterpoint.settings import DEFAULT_MODEL, EngineSettings, ModelSettings
from counterpoint.system.logs import progress_bar

ChatInput = str | Sequence[Mapping[str, Any]]


class LLM:
    """Loads a model. Keyword arguments are the server's engine flags, such as `dtype` and `objectives`.

    Any thread may call it, and batches that are in progress at the same time share the engine's steps.
    """

    def __init__(self, model: str = DEFAULT_MODEL, **settings: Any) -> None:
        checked = EngineSettings(model=str(model), **settings)
        registry = Registry(checked.objectives)
        policy = Policy(checked, registry)
        self.engine, info = load_engine(checked)
        self.frontend = Frontend(info, registry, policy)
        self._lock = threading.Lock()  # never held across a yield
        self._inboxes: dict[str, deque[Any]] = {}  # by job; a batch's jobs share one
        self._finished_with: deque[str] = deque()
        self._compiler = Compiler(self.engine)
        for name in registry.catalog.objectives if checked.default_rule == "compiled" else ():
            self.compile(name)

    def chat(self, conversations: ChatInput | Sequence[ChatInput], **options: Any) -> list[Reply]:
        """Answer each conversation, all in one batch. A string is a conversation of one user message.

        Options are a request's fields: `preference`, `steering`, `temperature`, `max_tokens` and so on.
        """
        batch: Any = conversations
        if isinstance(batch, str) or (len(batch) and isinstance(batch[0], Mapping)):
            batch = [batch]
        try:
            requests = [Request.model_validate({"messages": conversation_of(each), **options}) for each in batch]
        except ValidationError as error:
            raise RequestError.from_validation(error) from None
        return self.generate(requests)

    def generate(self, requests: Iterable[Request]) -> list[Reply]:
        """Answer requests that each have their own options, all in one batch."""
        replies = dict(self.as_completed(requests))
        return [replies[index] for index in range(len(replies))]

    def as_completed(self, requests: Iterable[Request]) -> Iterator[tuple[int, Reply]]:
        """Like `generate`, but yields each request's index and reply as soon as it is finished."""
        jobs = [self.frontend.prepare(request) for request in requests]
        pending = {job.id: (index, Reply.begin(job)) for index, job in enumerate(jobs)}
        with self._submitted(jobs) as inbox:
            while pending:
                event = self._next_event(inbox)
                _, reply = pending[event.job_id]
                reply.add(event)
                if reply.finished:
                    yield pending.pop(event.job_id)

    def compile(self, name: str, queries: Sequence[ChatInput] | None = None, force: bool = False) -> float:
        """Fit an objective for the `compiled` rule, and return its fidelity.

        One that is compiled already is fitted again only with `queries` or `force`.
        """
        frontend = self.frontend
        objective = frontend.registry.catalog.objective(name)
        if queries is None and not force and (file := frontend.map_of(objective)):
            return file.fidelity
        plan = CompilePlanner(frontend.contexts, frontend.info, queries).plan(objective, frontend.map_path(objective))
        with self._submitted([plan]) as inbox, progress_bar(f"Compiling {name}", len(plan.samples)) as bar:
            for _ in plan.samples:
                progress = self._next_event(inbox)
                bar.update()
        return float(progress.fidelity)

    @contextmanager
    def _submitted(self, jobs: Sequence[Job | CompilePlan]) -> Iterator[deque[Any]]:
        inbox: deque[Any] = deque()
        try:
            with self._lock:
                for job in jobs:
                    self._inboxes[job.id] = inbox
                    self._compiler.add(job)
            yield inbox
        finally:
            # Left for the next step to cancel, since the garbage collector may get here in the middle of one.
            self._finished_with += [job.id for job in jobs]

    def _next_event(self, inbox: deque[Any]) -> Any:
        while not inbox:
            with self._lock:
                if not inbox:
                    self._step()
        if isinstance(event := inbox.popleft(), Failure):
            raise EngineError(event.message)
        return event

    def _step(self) -> None:
        try:
            while self._finished_with:
                job_id = self._finished_with.popleft()
                self._inboxes.pop(job_id, None)
                self._compiler.cancel(job_id)
            for event in self._compiler.step():
                self._inboxes[event.job_id].append(event)
        except BaseException:
            self.engine.reset()
            for job_id, inbox in self._inboxes.items():
                inbox.append(Failure(job_id, "Another batch was interrupted in the middle of a step."))
            raise


def model_to_compile_on(settings: ModelSettings) -> LLM:
    """For a command's settings, which name a folder of objectives. Compiling needs no guard."""
    return LLM(**settings.model_dump(include={*ModelSettings.model_fields, "objectives"}), guard="off")
