"""The engine's own process, which keeps the step's Python off the HTTP process's GIL."""

import contextlib
import gc
import pickle
import selectors
import signal
import socket
import sys
from typing import Any

from counterpoint.engine.process.messages import LENGTH_BYTES, Cancel, Load, Report, framed
from counterpoint.errors import StartupError
from counterpoint.system.logs import configure_logging


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)

    def poll(self, timeout: float | None = 0) -> bool:
        return bool(self._selector.select(timeout))

    def send(self, message: object) -> None:
        self._socket.sendall(framed(message))

    def receive(self) -> Any:
        return pickle.loads(self._read(int.from_bytes(self._read(LENGTH_BYTES))))

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (part := self._socket.recv(size - len(data))):
                raise EOFError
            data += part
        return data


def serve_jobs(channel: Channel) -> None:
    from counterpoint.engine.startup.load import build_engine

    try:
        engine, info = build_engine(channel.receive())
    except StartupError as error:
        channel.send(error)
        return
    gc.freeze()  # or every full collection would walk the model's objects, in the middle of a stream
    channel.send(info)
    while True:
        while not engine.busy and not channel.poll() and engine.commit_ahead():
            pass
        timeout = 0 if engine.busy else None
        while channel.poll(timeout):
            message, timeout = channel.receive(), 0
            if isinstance(message, Cancel):
                engine.cancel(message.job_id)
            else:
                engine.add(message)
        channel.send(Report(engine.step(), Load.of(engine.scheduler)))


if __name__ == "__main__":
    # A signal to the whole process group must not cut replies short: the parent drains, then hangs up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    configure_logging()
    with contextlib.suppress(EOFError, ConnectionError):
        serve_jobs(Channel(int(sys.argv[1])))
