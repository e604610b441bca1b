"""What the generation routes' bodies have in common."""

from itertools import filterfalse, islice
from typing import Any

from pydantic import ConfigDict, model_validator

from counterpoint.api.errors import ApiError
from counterpoint.api.openai.unsupported import check_unknown_field
from counterpoint.errors import RequestError, quoted
from counterpoint.objectives.registry import Catalog
from counterpoint.protocol.request import Options, Request
from counterpoint.protocol.validation import MAX_FIELDS, OpenModel


class StreamOptions(OpenModel):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class GenerationBody(Options):
    """Unknown fields are accepted, as clients send many, unless ignoring one would change the answer."""

    model_config = ConfigDict(extra="ignore")

    model: str = ""
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @model_validator(mode="before")
    @classmethod
    def _check_unknown_fields(cls, fields: Any) -> Any:
        if isinstance(fields, dict):
            # An object with more fields than are looked at here is refused for that.
            for name in islice(filterfalse(cls.model_fields.__contains__, fields), MAX_FIELDS):
                check_unknown_field(name, fields[name])
        return fields

    def to_request(self, served_name: str, catalog: Catalog) -> Request:
        options = {name: getattr(self, name) for name in Options.model_fields}
        options["preference"] = self._preference(served_name, catalog)
        return Request.model_construct(**options | self._own_fields())

    def _own_fields(self) -> dict[str, Any]:
        """The request's fields that this route spells in its own way."""
        raise NotImplementedError

    def _preference(self, served_name: str, catalog: Catalog) -> Any:
        if self.model in ("", served_name):
            return self.preference
        if not self.model.startswith(f"{served_name}:"):
            message = f"The model {quoted(self.model, 200)} is not served here. Use '{served_name}'."
            raise ApiError(404, message, "model_not_found", "model")
        if self.preference is not None:
            raise RequestError("Give weights in the model name or in 'preference', not in both.", "preference")
        return catalog.weights_named(self.model.removeprefix(f"{served_name}:"))
