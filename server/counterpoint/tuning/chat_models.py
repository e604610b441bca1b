"""Chat models that answer batches of requests: the local one, or any OpenAI-compatible endpoint."""

import gc
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import httpx
from tqdm import tqdm

from counterpoint.engine.adapters import parse_adapters
from counterpoint.errors import EngineError, InputError, first_line, quoted
from counterpoint.llm import LLM
from counterpoint.objectives.files import Objective
from counterpoint.objectives.registry import Registry
from counterpoint.remote import RemoteServer
from counterpoint.request import Request
from counterpoint.settings import ModelSettings
from counterpoint.tuning.journal import Journal

Body = dict[str, Any]  # of a chat completion


class Answer(NamedTuple):
    text: str
    ended: bool  # by itself, before the token limit
    tokens: int


Deliver = Callable[[int, Answer], None]

_TIMEOUT = 600
_ATTEMPTS = 6
_LONGEST_WAIT = 300
_PASSING_STATUSES = {408, 409, 429, 500, 502, 503, 504}


class ChatModel(ABC):
    def __init__(self, name: str, identity: object, journal: Journal) -> None:
        self.name, self.identity, self._journal = name, identity, journal

    def answer(self, bodies: Sequence[Body], task: str) -> list[str]:
        return [each.text for each in self.complete(bodies, task)]

    def complete(self, bodies: Sequence[Body], task: str) -> list[Answer]:
        calls = list(map(self._call, bodies))
        missing = [index for index, call in enumerate(calls) if self._journal.get(call) is None]
        if missing:
            self._prepare()
            with tqdm(desc=task, total=len(bodies), initial=len(bodies) - len(missing), unit=" replies") as progress:

                def deliver(index: int, answer: Answer) -> None:
                    self._journal.put(calls[missing[index]], answer._replace(text=answer.text.strip()))
                    progress.update()

                self._run([bodies[index] for index in missing], deliver)
        return [Answer(*self._journal.get(call)) for call in calls]

    def _call(self, body: Body) -> object:
        """All that an answer depends on, so that none outlives an edit to an objective."""
        named = [self.objective(name) for name in body.get("preference", ()) if name not in body.get("objectives", ())]
        return [self.identity, body, [(each.expert, each.adversary) for each in named]]

    def _prepare(self) -> object:
        """Whatever should happen before the progress bar appears."""
        return None

    @abstractmethod
    def objective(self, name: str) -> Objective: ...

    @abstractmethod
    def _run(self, bodies: list[Body], deliver: Deliver) -> None: ...


class LocalModel(ChatModel):
    def __init__(self, settings: ModelSettings, journal: Journal, objectives: Path | None = None) -> None:
        self._settings = settings.model_dump(include=set(ModelSettings.model_fields))
        self._settings["objectives"] = objectives
        self._objectives = Registry(objectives).catalog.objectives
        super().__init__(settings.model, model_identity(settings), journal)

    def objective(self, name: str) -> Objective:
        if name not in self._objectives:
            raise InputError(f"There is no objective {quoted(name)}. There are: {', '.join(self._objectives)}.")
        return self._objectives[name]

    def unload(self) -> None:
        vars(self).pop("_llm", None)
        gc.collect()

    @cached_property
    def _llm(self) -> LLM:
        return LLM(**self._settings, allow_inline_objectives=True)

    def _prepare(self) -> LLM:
        return self._llm

    def _run(self, bodies: list[Body], deliver: Deliver) -> None:
        for index, reply in self._llm.as_completed(Request(**body) for body in bodies):
            deliver(index, Answer(reply.text, reply.choices[0].finish_reason != "length", reply.completion_tokens))


def model_identity(settings: ModelSettings) -> object:
    """What decides a local model's answers. Training again into the same folder makes another model."""
    sources = [settings.model, *(each.source for each in parse_adapters(settings.adapter)), settings.chat_template]
    paths = [Path(source) for source in sources if source]
    files = sorted(file for path in paths for file in (path, *path.glob("*")) if file.is_file())
    options = settings.model_dump(include={"model", "adapter", "dtype", "quantize", "chat_template"})
    return [options, [file.stat().st_mtime_ns for file in files]]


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
