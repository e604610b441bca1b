"""The Python API: the server's engine, in this process."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from counterpoint.engine.startup.load import build_engine
from counterpoint.errors import EngineError, RequestError
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.frontend import Frontend
from counterpoint.protocol.job import Failure
from counterpoint.protocol.reply import Reply
from counterpoint.protocol.request import Request
from counterpoint.settings import DEFAULT_MODEL, EngineSettings

ChatInput = str | Sequence[Mapping[str, Any]]


class LLM:
    """Loads a model. Keyword arguments are the server's engine flags, such as `dtype` and `objectives`."""

    def __init__(self, model: str = DEFAULT_MODEL, **settings: Any) -> None:
        checked = EngineSettings(model=str(model), **settings)
        registry = Registry(checked.objectives)
        self.engine, info = build_engine(checked)
        self.frontend = Frontend(info, registry, checked)
        self._lock = threading.RLock()
        self._running = False

    def chat(self, conversations: ChatInput | Sequence[ChatInput], **options: Any) -> list[Reply]:
        """Answer each conversation, all in one batch. A string is a conversation of one user message.

        Options are a request's fields: `preference`, `steering`, `temperature`, `max_tokens` and so on.
        """
        batch: Any = conversations
        if isinstance(batch, str) or (len(batch) and isinstance(batch[0], Mapping)):
            batch = [batch]
        try:
            requests = [Request.model_validate({"messages": _messages(each), **options}) for each in batch]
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
        with self._lock:
            if self._running:
                raise RuntimeError("Finish or close the previous as_completed() before starting another batch.")
            self._running = True
            try:
                for job in jobs:
                    self.engine.add(job)
                while pending:
                    for event in self.engine.step():
                        if isinstance(event, Failure):
                            raise EngineError(event.message)
                        _, reply = pending[event.job_id]
                        reply.add(event)
                        if reply.finished:
                            yield pending.pop(event.job_id)
            finally:
                self._running = False
                if pending:
                    self.engine.reset()


def _messages(conversation: ChatInput) -> Any:
    return [{"role": "user", "content": conversation}] if isinstance(conversation, str) else conversation
