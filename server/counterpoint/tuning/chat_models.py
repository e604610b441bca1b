"""Chat models that answer batches of requests: the local one, or any OpenAI-compatible endpoint."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

import httpx
from tqdm import tqdm

from counterpoint.errors import EngineError, first_line
from counterpoint.llm import LLM
from counterpoint.request import Request
from counterpoint.tuning.journal import Journal

Body = dict[str, Any]  # of a chat completion
Deliver = Callable[[int, str], None]

_ATTEMPTS = 6
_LONGEST_WAIT = 300
_PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}


class ChatModel(ABC):
    def __init__(self, name: str, identity: object, journal: Journal) -> None:
        self.name, self._identity, self._journal = name, identity, journal

    def answer(self, bodies: Sequence[Body], task: str) -> list[str]:
        missing = [body for body in bodies if self._journal.get([self._identity, body]) is None]
        if missing:
            self._prepare()
            with tqdm(desc=task, total=len(bodies), initial=len(bodies) - len(missing), unit=" replies") as progress:

                def deliver(index: int, text: str) -> None:
                    self._journal.put([self._identity, missing[index]], text.strip())
                    progress.update()

                self._run(missing, deliver)
        return [self._journal.get([self._identity, body]) or "" for body in bodies]

    def _prepare(self) -> object:
        """Whatever should happen before the progress bar appears."""
        return None

    @abstractmethod
    def _run(self, bodies: list[Body], deliver: Deliver) -> None: ...


class LocalModel(ChatModel):
    def __init__(self, settings: dict[str, Any], journal: Journal) -> None:
        super().__init__(settings["model"], {name: str(value) for name, value in settings.items()}, journal)
        self._settings = settings

    @cached_property
    def _llm(self) -> LLM:
        return LLM(**self._settings, allow_inline_objectives=True)

    def _prepare(self) -> LLM:
        return self._llm

    def _run(self, bodies: list[Body], deliver: Deliver) -> None:
        for index, reply in self._llm.as_completed(Request(**body) for body in bodies):
            deliver(index, reply.text)


class Endpoint(ChatModel):
    def __init__(self, url: str, model: str, key: str | None, journal: Journal, timeout: float = 120) -> None:
        super().__init__(model, [url, model], journal)
        self._url = url.rstrip("/") + "/chat/completions"
        self._http = httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=timeout)

    def _run(self, bodies: list[Body], deliver: Deliver) -> None:
        # Each thread delivers for itself, so an answer that was paid for is kept even if another call fails.
        pool = ThreadPoolExecutor(8)
        calls = [
            pool.submit(lambda index: deliver(index, self._ask(bodies[index])), each) for each in range(len(bodies))
        ]
        try:
            for call in as_completed(calls):
                call.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _ask(self, body: Body) -> str:
        for attempt in range(_ATTEMPTS):
            wait = 2.0**attempt
            try:
                response = self._http.post(self._url, json={"model": self.name, **body})
            except (httpx.UnsupportedProtocol, httpx.InvalidURL) as error:
                raise EngineError(f"{self._url}: {first_line(error)}") from None
            except httpx.TransportError as error:
                cause = first_line(error)
            else:
                if response.is_success:
                    return self._text_of(response)
                cause, wait = (
                    f"{response.status_code} {' '.join(response.text.split())[:300]}",
                    _wait_asked(response, wait),
                )
                if response.status_code not in _PASSING_STATUSES or wait > _LONGEST_WAIT:
                    break
            if attempt + 1 < _ATTEMPTS:
                time.sleep(wait)
        raise EngineError(f"{self._url} failed: {cause}")

    def _text_of(self, response: httpx.Response) -> str:
        try:
            return str(response.json()["choices"][0]["message"]["content"] or "")
        except (ValueError, LookupError, TypeError):
            raise EngineError(f"{self._url} did not answer with a chat completion.") from None


def _wait_asked(response: httpx.Response, otherwise: float) -> float:
    """Retry-After holds seconds or a date."""
    asked = response.headers.get("retry-after", "")
    try:
        seconds = (
            float(asked) if asked[:1].isdigit() else (parsedate_to_datetime(asked) - datetime.now(UTC)).total_seconds()
        )
    except (ValueError, TypeError):
        return otherwise
    return max(seconds, 0)
