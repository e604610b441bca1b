"""Changes to a folder of objectives. Each is all or nothing, even if the process is killed, and they take turns."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

import yaml

from counterpoint.errors import RequestError, quoted
from counterpoint.objectives.files import NAME, PRESETS_STEM, Objective, list_folder, objective_from
from counterpoint.objectives.yaml_entries import ObjectiveFileError, parse_entries
from counterpoint.system.files import write_atomically


class ObjectiveExistsError(ObjectiveFileError):
    pass


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        if any(separator in value for separator in "\x85\u2028\u2029"):  # outside quotes, YAML rewrites these
            return super().represent_scalar(tag, value, '"')
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def check_name(name: str) -> None:
    """A valid name has no dot or slash, so its file cannot lie outside the folder."""
    if not NAME.fullmatch(name) or name == PRESETS_STEM:
        rule = f"up to 64 lower-case letters, digits, '-' and '_', and not '{PRESETS_STEM}'"
        raise RequestError(f"{quoted(name)} cannot name an objective: use {rule}.", "name")


def path_for(folder: Path, name: str, overwrite: bool = True) -> Path:
    check_name(name)
    listing = list_folder(folder) if folder.exists() else None
    path = listing.path_of(name) if listing and name in listing.paths else folder / f"{name}.yaml"
    if not overwrite and os.path.lexists(path):
        raise ObjectiveExistsError(f"{path} exists already. Pass --force to replace it.")
    return path


def save(folder: Path, name: str, objective: Objective, overwrite: bool) -> Path:
    data = _encoded(name, objective)
    with _changing(folder):
        path = path_for(folder, name, overwrite)
        write_atomically(path, data)
    return path


def delete(folder: Path, name: str) -> None:
    with _changing(folder):
        path_for(folder, name).unlink()


def _encoded(name: str, objective: Objective) -> bytes:
    """It is read back first, so that nothing is written which would not load."""
    check_name(name)
    fields, path = objective.model_dump(exclude_defaults=True), Path(f"{name}.yaml")
    data = yaml.dump(fields, None, _Dumper, allow_unicode=True, sort_keys=False).encode()
    try:
        objective_from(parse_entries(data, path), path)
    except ObjectiveFileError as error:
        raise RequestError(f"This objective would not load again: {error}") from None
    return data


@contextlib.contextmanager
def _changing(folder: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it holds against the command line and other servers too."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ObjectiveFileError(f"Cannot write to {folder}: {error.strerror}.") from None
