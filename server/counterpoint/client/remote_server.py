"""A client for a running server."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import httpx

from counterpoint.errors import EngineError, RequestError, first_line
from counterpoint.objectives.files import Objective
from counterpoint.objectives.store import check_name


class RemoteServer:
    def __init__(self, url: str, api_key: str | None = None) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._http = httpx.Client(headers=headers, timeout=httpx.Timeout(600, connect=10))

    def call(self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None) -> Any:
        with self._open(method, path, body, headers) as response:
            return json.loads(response.read())

    def objectives(self) -> dict[str, str]:
        """Each one's description."""
        return {each["id"]: each["description"] for each in self.call("GET", "/v1/objectives")["data"]}

    def objective(self, name: str) -> Objective:
        fields = self.call("GET", _path_of(name))
        return Objective(**{key: fields[key] for key in Objective.model_fields})

    def add(self, name: str, objective: Objective, force: bool) -> None:
        self.call("PUT", _path_of(name), objective.model_dump(), {} if force else {"If-None-Match": "*"})

    def remove(self, name: str) -> None:
        self.call("DELETE", _path_of(name))

    def model_name(self) -> str:
        return str(self.call("GET", "/v1/models")["data"][0]["id"])

    def stream_chat(self, body: dict[str, Any]) -> Iterator[tuple[str, str]]:
        """Pieces of the thought and of the answer."""
        with self._open("POST", "/v1/chat/completions", {**body, "stream": True}) as response:
            # Not iter_lines, which also breaks at the Unicode separators that a reply may hold.
            unfinished = b""
            for data in response.iter_bytes():
                *lines, unfinished = (unfinished + data).split(b"\n")
                for chunk in (
                    json.loads(line.removeprefix(b"data: ")) for line in lines if line.startswith(b"data: {")
                ):
                    if "error" in chunk:
                        raise EngineError(chunk["error"]["message"])
                    delta = chunk["choices"][0]["delta"]
                    yield delta.get("reasoning") or "", delta.get("content") or ""

    @contextlib.contextmanager
    def _open(
        self, method: str, path: str, body: Any, headers: dict[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, self.url + path, json=body, headers=headers) as response:
                if not response.is_success:
                    raise RequestError(_refusal(response))
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise EngineError(f"Cannot reach {self.url} ({first_line(error)}). Is the server running?") from None


def _path_of(objective: str) -> str:
    check_name(objective)
    return f"/v1/objectives/{objective}"


def _refusal(response: httpx.Response) -> str:
    try:
        return str(json.loads(response.read())["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return f"{response.url} answered {response.status_code} {response.reason_phrase}."
