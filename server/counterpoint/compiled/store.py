"""The maps' files. They are derived data, so one that is damaged counts as missing. Nothing here needs torch."""

import hashlib
from functools import lru_cache
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from counterpoint.protocol.job import MapFile
from counterpoint.system.files import stamp_of, write_atomically

Arrays = dict[str, np.ndarray]

_REVISION = 1  # goes up when a map's meaning changes


def folder_for(cache_folder: Path, *model_facts: object) -> Path:
    return cache_folder / "compiled" / _name(_REVISION, *model_facts)


def path_for(folder: Path, expert: str, adversary: str) -> Path:
    return folder / f"{_name(expert, adversary)}.safetensors"


def find(path: Path) -> MapFile | None:
    """It reads a file only if that has changed, and so is cheap enough for each request."""
    return _describe(path, stamp_of(path))


def read(path: Path) -> Arrays | None:
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
    except (OSError, SafetensorError, KeyError):  # a KeyError names a dtype that NumPy lacks
        return None
    checksum = arrays.pop("checksum", np.empty(0)).tobytes()
    return arrays if checksum == _checksum(arrays) else None


def write(path: Path, factors: Arrays, fidelity: float) -> None:
    arrays = {name: np.ascontiguousarray(each) for name, each in factors.items()} | {"fidelity": np.array([fidelity])}
    write_atomically(path, safetensors.numpy.save(arrays | {"checksum": np.frombuffer(_checksum(arrays), np.uint8)}))


@lru_cache(1024)
def _describe(path: Path, _stamp: object) -> MapFile | None:
    arrays = read(path)
    return None if arrays is None else MapFile(path, _checksum(arrays).hex(), arrays["fidelity"].item())


def _checksum(arrays: Arrays) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.digest()


def _name(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
