"""A module of this package as a child process, with a connection to it.

Not `multiprocessing.Process`, which would import the user's main script again in the child.
"""

import signal
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection


def start_child(module: str) -> tuple["subprocess.Popen[bytes]", Connection]:
    """Pickle is safe on this connection: it joins a parent to its child, and has no address."""
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-P", "-m", module, str(theirs.fileno())]
        return subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL), ours


def connect_to_parent() -> Connection:
    # A signal to the whole process group must not cut replies short: the parent drains, then hangs up.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return Connection(int(sys.argv[1]))
