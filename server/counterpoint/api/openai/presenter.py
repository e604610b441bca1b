"""How a route words a reply, whole or as server-sent events."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import to_json

from counterpoint.api.errors import ApiError
from counterpoint.api.openai.body import GenerationBody
from counterpoint.protocol.events import Delta, Token
from counterpoint.protocol.job import Job
from counterpoint.protocol.reply import Reply

Json = dict[str, Any]


def frame(payload: Json) -> bytes:
    return b"data: " + to_json(payload) + b"\n\n"


def token_logprobs(tokens: Iterable[Token]) -> Iterator[Json]:
    """Made one by one as they are serialised, since all at once they would take many times the reply's size."""

    def entry(token: Token) -> Json:
        return {"token": token.text, "logprob": token.logprob, "bytes": list(token.spelling)}

    return (entry(token) | {"top_logprobs": list(map(entry, token.top))} for token in tokens)


class Presenter(ABC):
    def __init__(self, body: GenerationBody, job: Job, served_name: str) -> None:
        self.body, self.job = body, job
        self.reply = Reply.begin(job)  # holds each delta by the time it is presented
        self.model = body.model or served_name
        self.created = int(time.time())

    @property
    def keeps_tokens(self) -> bool:
        """Whether anything will be said about the tokens after they have passed."""
        return True

    @abstractmethod
    def whole(self) -> Json: ...

    @abstractmethod
    def opening(self) -> Iterator[bytes]: ...

    @abstractmethod
    def update(self, delta: Delta) -> Iterator[bytes]: ...

    @abstractmethod
    def heartbeat(self) -> bytes:
        """An event that adds nothing. Not a comment, on which some clients fail."""

    @abstractmethod
    def closing(self) -> Iterator[bytes]: ...

    def failure(self, error: ApiError) -> bytes:
        return frame(error.body())

    def steering(self) -> Json:
        return {"steering": self.reply.steering} if self.reply.steering else {}

    def trace(self, tokens: Iterable[Token]) -> Json:
        if not self.job.contrast.trace:
            return {}
        return {"trace": [{"token": token.text, "objectives": token.trace} for token in tokens]}
