"""The engine's own process, which keeps the step's Python off the HTTP process's GIL."""

import contextlib
import gc
import signal
import sys
from multiprocessing.connection import Connection

from counterpoint.engine.messages import Cancel, Load, Report
from counterpoint.errors import StartupError
from counterpoint.logs import configure_logging


def serve_jobs(connection: Connection) -> None:
    from counterpoint.engine.build import build_engine

    try:
        engine, info = build_engine(connection.recv())
    except StartupError as error:
        connection.send(error)
        return
    gc.freeze()  # or every full collection would walk the model's objects, in the middle of a stream
    connection.send(info)
    while True:
        while not engine.busy and not connection.poll() and engine.commit_ahead():
            pass
        timeout = 0 if engine.busy else None
        while connection.poll(timeout):
            message, timeout = connection.recv(), 0
            if isinstance(message, Cancel):
                engine.cancel(message.job_id)
            else:
                engine.add(message)
        connection.send(Report(engine.step(), Load.of(engine.scheduler)))


if __name__ == "__main__":
    # A signal to the whole process group must not cut replies short: the parent drains, then hangs up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    configure_logging()
    with contextlib.suppress(EOFError, ConnectionError):
        serve_jobs(Connection(int(sys.argv[1])))
