"""Errors in OpenAI's shape."""

from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from counterpoint.errors import RequestError

# LiteLLM reads "invalid_request_error" as a 400 whatever the status, so other statuses need other types.
_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 429: "rate_limit_error"}
_HEADERS = {
    408: {"Connection": "close"},
    401: {"WWW-Authenticate": "Bearer"},
    415: {"Accept-Encoding": "identity"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.headers = dict(_HEADERS.get(status, {}))

    @classmethod
    def of(cls, error: Exception) -> "ApiError":
        match error:
            case ApiError():
                return error
            case ValidationError():
                return cls.of(RequestError.from_validation(error))
            case RequestError():
                return cls(400, str(error), error.code, error.param)
            case HTTPException():
                converted = cls(error.status_code, f"{error.detail}.")
                converted.headers.update(error.headers or {})
                return converted
        return cls(500, "Internal error. The server's log has the details.")

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, self.headers)
