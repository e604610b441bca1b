"""What every HTTP request passes through: an id, the key check, error replies and a log line.

Pure ASGI, because Starlette's BaseHTTPMiddleware hides a client's disconnect from the route.
"""

import logging
import re
import time
import uuid

from prometheus_client import Counter
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from counterpoint.api.access import PUBLIC_PATHS, Access
from counterpoint.api.errors import ApiError

logger = logging.getLogger(__name__)

_REQUEST_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")


class Gate:
    def __init__(self, app: ASGIApp, access: Access, refusals: Counter) -> None:
        self.app, self._access, self._refusals = app, access, refusals

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, began = Headers(scope=scope), time.monotonic()
        offered_id = headers.get("x-request-id", "")
        request_id = offered_id if _REQUEST_ID.fullmatch(offered_id) else uuid.uuid4().hex
        entry = {"request_id": request_id, "method": scope["method"], "path": scope["path"][:200], "status": None}
        scope["state"] = {"began": began, "log": entry}

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                entry["status"] = message["status"]
            await send(message)

        try:
            if scope["path"] not in PUBLIC_PATHS:
                scope["state"]["caller"] = self._access.identify(headers)
            await self.app(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        except Exception as error:
            refusal = ApiError.of(error)
            if refusal.status == 500 and refusal is not error:
                logger.exception("unexpected error", extra={"fields": {"request_id": request_id}})
            entry["error"] = refusal.code
            if scope["path"] not in PUBLIC_PATHS:
                self._refusals.labels(refusal.status).inc()
            if entry["status"] is None:
                await refusal.response()(scope, receive, send_with_id)
        if scope["path"] not in PUBLIC_PATHS:
            logger.info("request", extra={"fields": {**entry, "seconds": round(time.monotonic() - began, 3)}})
