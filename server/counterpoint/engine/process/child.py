"""What runs in the engine's process."""

import contextlib
import gc
import logging
import os
import sys
import threading
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any

from counterpoint.engine.process.reports import Cancel, Load, Report
from counterpoint.errors import StartupError
from counterpoint.system.child_process import connect_to_parent
from counterpoint.system.logs import configure_logging


def serve_jobs(parent: Connection) -> None:
    inbox: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_receive_until_hangup, args=[parent, inbox], daemon=True).start()
    gc.disable()  # imports make many objects and no garbage
    # After the thread, since they take seconds.
    from counterpoint.engine.compiler import Compiler
    from counterpoint.engine.startup.load import load_engine

    gc.freeze()
    gc.enable()
    try:
        engine, info = load_engine(inbox.get())
    except StartupError as error:
        parent.send(error)
        return
    gc.freeze()  # or every full collection would walk the model's objects, in the middle of a stream
    compiler = Compiler(engine)
    parent.send(info)
    while True:
        while not engine.busy and inbox.empty() and engine.touch_next_page():
            pass
        for _ in range(inbox.qsize() if engine.busy else max(1, inbox.qsize())):
            message = inbox.get()
            if isinstance(message, Cancel):
                compiler.cancel(message.job_id)
            else:
                compiler.add(message)
        parent.send(Report(compiler.step(), Load.of(engine.scheduler)))


def _receive_until_hangup(parent: Connection, inbox: SimpleQueue[Any]) -> None:
    """The process ends with its parent, also in the middle of loading or of a step."""
    try:
        with contextlib.suppress(EOFError, OSError):
            while True:
                inbox.put(parent.recv())
    finally:
        os._exit(0)


if __name__ == "__main__":
    # OpenMP's threads spin for milliseconds by default. When other work puts two of them on one core, each of a
    # step's hundreds of kernels pays that in full. This is about enough to bridge the Python between two kernels.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    configure_logging()
    try:
        serve_jobs(connect_to_parent())
    except ConnectionError:
        pass
    except Exception:
        logging.getLogger("counterpoint").exception("the engine failed")
        sys.exit(1)
