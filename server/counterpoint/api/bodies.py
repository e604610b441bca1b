"""How a request's body is read, and described in /openapi.json."""

import asyncio
from typing import Any

from pydantic import BaseModel
from starlette.requests import Request as HttpRequest

from counterpoint.api.errors import ApiError
from counterpoint.errors import quoted

MAX_BODY_BYTES = 4 * 2**20


async def read_body(http: HttpRequest, timeout: float) -> bytes:
    if (encoding := http.headers.get("content-encoding", "").lower()) not in ("", "identity"):
        message = f"The content encoding {quoted(encoding)} is not supported: send the body uncompressed."
        raise ApiError(415, message, "unsupported_encoding")
    too_large = ApiError(
        413, f"The request body is above the limit of {MAX_BODY_BYTES // 2**20} MiB.", "body_too_large"
    )
    if int(http.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(timeout):
            async for part in http.stream():
                body += part
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise ApiError(408, f"The request body did not arrive within {timeout:g} seconds.", "body_timeout") from None
    return bytes(body)


def described_body(kind: type[BaseModel]) -> dict[str, Any]:
    """For /openapi.json: routes read their own bodies, so FastAPI doesn't know them."""
    schema = kind.model_json_schema()

    def inlined(node: Any) -> Any:
        if isinstance(node, dict):
            own = {key: inlined(value) for key, value in node.items() if key not in ("$ref", "$defs")}
            return inlined(schema["$defs"][node["$ref"].rpartition("/")[2]]) | own if "$ref" in node else own
        return list(map(inlined, node)) if isinstance(node, list) else node

    return {"requestBody": {"required": True, "content": {"application/json": {"schema": inlined(schema)}}}}
