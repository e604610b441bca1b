"""Chat models behind an OpenAI-compatible endpoint."""

from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cache
from typing import Any

import openai

from counterpoint.client.remote_server import RemoteServer
from counterpoint.client.sdk import connect, explained
from counterpoint.errors import EngineError, InputError
from counterpoint.objectives.files import Objective
from counterpoint.tuning.chat_models.base import Answer, ChatFields, ChatModel, Deliver
from counterpoint.tuning.chat_models.journal import Journal
from counterpoint.tuning.settings import TuningSettings

_RETRIES = 5
_OPTIONAL_FIELDS = ("temperature", "top_p", "seed", "top_logprobs", "max_completion_tokens")
_THINKING_TOKENS = 8192


class Endpoint(ChatModel):
    """Takes the same fields as `LLM` does."""

    def __init__(self, url: str, model: str, key: str | None, journal: Journal, parallel: int = 8) -> None:
        super().__init__(model, [url, model], journal)
        self._url, self._parallel = url, parallel
        self._sdk = connect(url, key, _RETRIES)
        self._fetch = cache(lambda name: RemoteServer(url, key).objective(name))

    def objective(self, name: str) -> Objective:
        return self._fetch(name)

    def _run(self, bodies: list[ChatFields], deliver: Deliver) -> None:
        # Each thread delivers for itself, so an answer that was paid for is kept even if another call fails.
        def ask_and_deliver(index: int) -> None:
            with explained(self._url):
                deliver(index, self._ask(bodies[index]))

        pool = ThreadPoolExecutor(self._parallel)
        try:
            for call in as_completed([pool.submit(ask_and_deliver, index) for index in range(len(bodies))]):
                call.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _ask(self, body: ChatFields) -> Answer:
        sent = {"model": self.name, **body} | ({"logprobs": True} if "top_logprobs" in body else {})
        try:
            reply: Any = self._sdk.post("/chat/completions", cast_to=object, body=sent)
            choice, tokens = reply["choices"][0], (reply.get("usage") or {}).get("completion_tokens", 0)
            text, ended = str(choice["message"]["content"] or ""), choice.get("finish_reason") != "length"
            first_token = ((choice.get("logprobs") or {}).get("content") or [])[:1]
            top = {each["token"]: each["logprob"] for token in first_token for each in token["top_logprobs"]}
            return Answer(text, ended, tokens, (reply.get("steering") or {}).get("guarded", False), top or None)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise EngineError(f"{self._url} did not answer with a chat completion.") from None


class HostedModel(Endpoint):
    """A writer or a judge. Reasoning models refuse some fields and think before they answer, so it adapts to them."""

    continues_messages = False

    def __init__(self, url: str, model: str, key: str | None, journal: Journal) -> None:
        super().__init__(url, model, key, journal)
        self._refused: set[str] = set()
        self._thinks = False

    def _ask(self, body: ChatFields) -> Answer:
        thinks = self._thinks
        sent = {name: value for name, value in body.items() if name not in self._refused}
        if limit := sent.pop("max_tokens", None):
            name = "max_tokens" if "max_completion_tokens" in self._refused else "max_completion_tokens"
            sent[name] = limit + _THINKING_TOKENS if thinks else limit
        try:
            answer = super()._ask(sent)
        except (openai.BadRequestError, openai.PermissionDeniedError, openai.UnprocessableEntityError) as error:
            named = {
                name for name in _OPTIONAL_FIELDS if name.replace("top_logprobs", "logprobs") in error.response.text
            }
            if not named & sent.keys():
                raise
            self._refused |= named
            return self._ask(body)
        if answer.text or answer.ended or thinks:
            return answer
        self._thinks = True  # its thought took all the tokens
        return self._ask(body)


def hosted_model(role: str, settings: TuningSettings, journal: Journal) -> HostedModel | None:
    """What --ROLE-url, --ROLE-model and --ROLE-key name."""
    url, model, key = (getattr(settings, f"{role}_{part}") for part in ("url", "model", "key"))
    if bool(url) != bool(model):
        raise InputError(f"--{role}-url and --{role}-model go together.")
    return HostedModel(url, model, key, journal) if url else None
