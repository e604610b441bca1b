"""A chat model behind any OpenAI-compatible endpoint."""

import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache

import httpx

from counterpoint.client.remote_server import RemoteServer
from counterpoint.errors import EngineError, InputError, first_line
from counterpoint.objectives.files import Objective
from counterpoint.settings import ModelSettings
from counterpoint.tuning.chat_models.base import Answer, Body, ChatModel, Deliver
from counterpoint.tuning.chat_models.journal import Journal

_TIMEOUT = 600
_ATTEMPTS = 6
_LONGEST_WAIT = 300
_PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}


class Endpoint(ChatModel):
    def __init__(self, url: str, model: str, key: str | None, journal: Journal, parallel: int = 8) -> None:
        super().__init__(model, [url, model], journal)
        self._url, self._parallel = url.rstrip("/") + "/chat/completions", parallel
        self._http = httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=_TIMEOUT)
        self._fetch = cache(lambda name: RemoteServer(url, key).objective(name))

    def objective(self, name: str) -> Objective:
        return self._fetch(name)

    def _run(self, bodies: list[Body], deliver: Deliver) -> None:
        # Each thread delivers for itself, so an answer that was paid for is kept even if another call fails.
        pool = ThreadPoolExecutor(self._parallel)
        calls = [
            pool.submit(lambda index: deliver(index, self._ask(bodies[index])), each) for each in range(len(bodies))
        ]
        try:
            for call in as_completed(calls):
                call.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _ask(self, body: Body) -> Answer:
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
                    return self._answer_in(response, body)
                cause, wait = (
                    f"{response.status_code} {' '.join(response.text.split())[:300]}",
                    _wait_asked(response, wait),
                )
                if response.status_code not in _PASSING_STATUSES or wait > _LONGEST_WAIT:
                    break
            if attempt + 1 < _ATTEMPTS:
                time.sleep(wait)
        raise EngineError(f"{self._url} failed: {cause}")

    def _answer_in(self, response: httpx.Response, body: Body) -> Answer:
        try:
            reply = response.json()
            choice, tokens = reply["choices"][0], (reply.get("usage") or {}).get("completion_tokens", 0)
            answer = Answer(str(choice["message"]["content"] or ""), choice.get("finish_reason") != "length", tokens)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise EngineError(f"{self._url} did not answer with a chat completion.") from None
        if reply.get("steering") and "min_p" in body:  # which only the unsteered baselines set
            raise EngineError(f"{self._url} steers every request, so it has no plain baseline to compare with.")
        return answer


def endpoint_for(role: str, settings: ModelSettings, journal: Journal) -> Endpoint | None:
    """What --ROLE-url, --ROLE-model and --ROLE-key name."""
    url, model, key = (getattr(settings, f"{role}_{part}") for part in ("url", "model", "key"))
    if bool(url) != bool(model):
        raise InputError(f"--{role}-url and --{role}-model go together.")
    return Endpoint(url, model, key, journal) if url else None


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
