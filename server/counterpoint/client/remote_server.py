"""A running Counterpoint server."""

from collections.abc import Iterator
from typing import Any

from counterpoint.client.sdk import connect, explained
from counterpoint.errors import EngineError
from counterpoint.objectives.files import Objective
from counterpoint.objectives.store import check_name


class RemoteServer:
    def __init__(self, url: str, api_key: str | None = None) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
        self._sdk = connect(f"{self.url}/v1", api_key, retries=0)

    def objectives(self) -> dict[str, str]:
        """Each one's description."""
        return {each["id"]: each["description"] for each in self._get("/objectives")["data"]}

    def objective(self, name: str) -> Objective:
        fields = self._get(_path_of(name))
        return Objective(**{key: fields[key] for key in Objective.model_fields})

    def add(self, name: str, objective: Objective, force: bool) -> None:
        headers = {} if force else {"If-None-Match": "*"}
        with explained(self.url):
            self._sdk.put(_path_of(name), cast_to=object, body=objective.model_dump(), options={"headers": headers})

    def remove(self, name: str) -> None:
        with explained(self.url):
            self._sdk.delete(_path_of(name), cast_to=object)

    def model_name(self) -> str:
        return str(self._get("/models")["data"][0]["id"])

    def steers_by_default(self) -> bool:
        with explained(self.url):
            reply = self._sdk.completions.create(model="", prompt="Hello", max_tokens=1)
        return hasattr(reply, "steering")

    def stream_chat(self, model: str, messages: Any, **fields: Any) -> Iterator[tuple[str, str, bool]]:
        """Pieces of the thought and of the answer, each with whether it says that the guard has acted."""
        create = self._sdk.chat.completions.create
        with explained(self.url), create(model=model, messages=messages, stream=True, extra_body=fields) as chunks:
            for chunk in chunks:
                delta = chunk.choices[0].delta
                yield (
                    getattr(delta, "reasoning", ""),
                    delta.content or "",
                    getattr(chunk, "steering", {}).get("guarded", False),
                )

    def _get(self, path: str) -> dict[str, Any]:
        with explained(self.url):
            answer = self._sdk.get(path, cast_to=object)
        if not isinstance(answer, dict):
            raise EngineError(f"{self.url} did not answer as a Counterpoint server does.")
        return answer


def _path_of(objective: str) -> str:
    check_name(objective)
    return f"/objectives/{objective}"
