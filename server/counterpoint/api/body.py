"""What the generation routes' bodies have in common, and how a body is read."""

import difflib
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from starlette.requests import Request as HttpRequest

from counterpoint.api.errors import ApiError
from counterpoint.errors import RequestError, quoted
from counterpoint.objectives.preference import parse_weights
from counterpoint.request import Model, Options, Request, Steering

MAX_BODY_BYTES = 4 * 2**20
MAX_FIELDS = 128

Parsed = TypeVar("Parsed", bound=BaseModel)


async def read_body(http: HttpRequest) -> bytes:
    too_large = ApiError(
        413, f"The request body is above the limit of {MAX_BODY_BYTES // 2**20} MiB.", "body_too_large"
    )
    if int(http.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for part in http.stream():
        body += part
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)


def parse(kind: type[Parsed], body: bytes) -> Parsed:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        raise RequestError.from_validation(error) from None


class StreamOptions(Model):
    model_config = ConfigDict(extra="ignore")

    include_usage: bool = False
    continuous_usage_stats: bool = False


class GenerationBody(Options):
    """Unknown fields are accepted, as clients send many, unless they look like an attempt to steer."""

    model_config = ConfigDict(extra="ignore")

    model: str = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _refuse_misplaced_steering(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            if len(fields) > MAX_FIELDS:
                raise RequestError(f"The request has more than {MAX_FIELDS} fields.")
            for name in fields.keys() - cls.model_fields.keys():
                if fields[name] is not None and (hint := _steering_hint(name, fields[name])):
                    raise RequestError(f"{quoted(name)} would not steer the reply: {hint}.", name[:64])
        return fields

    def to_request(self, served_name: str) -> Request:
        options = {name: getattr(self, name) for name in Options.model_fields}
        options["preference"] = self._preference(served_name)
        return Request.model_construct(**options | self._own_fields())

    def _own_fields(self) -> dict[str, Any]:
        """The request's fields that this route spells in its own way."""
        raise NotImplementedError

    def _preference(self, served_name: str) -> Any:
        if self.model in ("", served_name):
            return self.preference
        if not self.model.startswith(f"{served_name}:"):
            message = f"The model {quoted(self.model, 200)} is not served here. Use '{served_name}'."
            raise ApiError(404, message, "model_not_found", "model")
        if self.preference is not None:
            raise RequestError("Give weights in the model name or in 'preference', not in both.", "preference")
        return parse_weights(self.model.removeprefix(f"{served_name}:"))


def _steering_hint(name: str, value: Any) -> str | None:
    if isinstance(value, dict) and name != "metadata" and value.keys() & {"preference", "preferences", "steering"}:
        return "put what it holds at the top level of the body (extra_body is an argument of the Python SDK only)"
    if name in Steering.model_fields:
        return "put it inside 'steering'"
    if name in ("weights", "objectives"):
        return "the field is called 'preference'"
    close = difflib.get_close_matches(name[:64].lower(), ("preference", "steering"), n=1, cutoff=0.8)
    return f"the field is called '{close[0]}'" if close else None
