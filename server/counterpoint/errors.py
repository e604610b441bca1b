"""The failures that reach users, each with a message that names its cause."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class StartupError(Exception):
    """The engine or the server cannot start. The message is one line."""


class EngineError(Exception):
    """The engine could not finish a valid request."""


class InputError(ValueError):
    """A file, a data set or a reward that cannot be used."""


class RequestError(ValueError):
    """A request that cannot be served as it stands."""

    def __init__(self, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.param = param
        self.code = code

    @classmethod
    def from_validation(cls, error: "ValidationError") -> "RequestError":
        """Describe the first of pydantic's findings, without echoing the input."""
        first = error.errors(include_url=False, include_input=False)[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, RequestError):
            return cause
        param = ".".join(str(part)[:64] for part in first["loc"]) or None
        message = first["msg"].removeprefix("Value error, ")
        return cls(f"{param}: {message}" if param else message, param)


def quoted(text: object, limit: int = 64) -> str:
    """A user's value, made short and printable for a message."""
    shown = str(text)
    return repr(shown if len(shown) <= limit else shown[:limit] + "...")


def first_line(error: BaseException | str) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
