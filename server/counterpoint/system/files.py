"""Files that other processes may be reading or replacing."""

import os
import secrets
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """No reader sees half of it, and no killed process leaves that."""
    draft = path.with_name(f".{path.stem}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def stamp_of(path: Path) -> object:
    """It follows links, so it sees Kubernetes swap the folder that a ConfigMap's links lead into."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
