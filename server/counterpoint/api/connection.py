"""Limits on the size of a request's headers and the time that they take, which uvicorn's fast parser lacks."""

import asyncio
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from counterpoint.api.errors import ApiError

MAX_HEADER_BYTES = 64 * 1024


def limited_protocol(header_timeout: float) -> type[asyncio.Protocol]:
    class LimitedProtocol(_LimitedProtocol):
        timeout = header_timeout

    return LimitedProtocol


class _LimitedProtocol(HttpToolsProtocol):
    timeout: float
    _header_bytes = 0  # since the parser last handed anything on, so that a chunked body's trailers count too
    _timer: asyncio.TimerHandle | None = None
    _between_requests = True
    _refused = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        # uvicorn starts this clock only after a first response.
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data and not self._refused and not self.transport.is_closing():
            if self._header_bytes >= MAX_HEADER_BYTES:
                message = f"The request's headers are above the limit of {MAX_HEADER_BYTES // 1024} KiB."
                self._refuse(ApiError(431, message, "headers_too_large"))
                return
            # A body that is read has a limit of its own. One that was refused unread would have none.
            if self._timer is None and (self._between_requests or self.cycle.response_complete):
                self._timer = self.loop.call_later(self.timeout, self._time_out)
            room = MAX_HEADER_BYTES - self._header_bytes
            piece, data = data[:room], data[room:]
            self._header_bytes += len(piece)
            super().data_received(piece)

    def on_headers_complete(self) -> None:
        self._header_bytes, self._between_requests = 0, False
        self._stop_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes, self._between_requests = 0, True
        self._stop_timer()
        super().on_message_complete()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        if self.cycle and not self.cycle.response_complete:  # bytes after a request that is still being answered
            self._timer = self.loop.call_later(self.timeout, self._time_out)
        else:
            message = f"The request's headers did not arrive within {self.timeout:g} seconds."
            self._refuse(ApiError(408, message, "headers_timeout"))

    def _refuse(self, error: ApiError) -> None:
        self._refused = True
        self._stop_timer()
        if self.transport.is_closing() or (self.cycle and not self.cycle.response_complete):
            self.transport.close()
            return
        body = bytes(error.response().body)
        status = f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}"
        headers = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.transport.write(f"{status}\r\n{headers}\r\n\r\n".encode() + body)
        # Closing on unread data would reset the connection, and the client could lose the refusal.
        self.transport.write_eof()
        self._timer = self.loop.call_later(1, self.transport.close)
