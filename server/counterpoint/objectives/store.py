"""Changes to a folder of objectives. Each is all or nothing, even if the process is killed."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import yaml

from counterpoint.errors import RequestError, quoted
from counterpoint.objectives.files import NAME, PRESETS_STEM, Objective, ObjectiveFileError, objective_paths
from counterpoint.objectives.registry import Registry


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


def path_for(folder: Path, name: str) -> Path:
    check_name(name)
    return (objective_paths(folder) if folder.exists() else {}).get(name, folder / f"{name}.yaml")


def save(folder: Path, name: str, objective: Objective, overwrite: bool) -> Path:
    path = path_for(folder, name)
    if not overwrite and os.path.lexists(path):
        raise ObjectiveFileError(f"{path} exists already. Pass --force to replace it.")
    text = yaml.dump(objective.model_dump(exclude_defaults=True), None, _Dumper, allow_unicode=True, sort_keys=False)
    draft = folder / f".{name}.{secrets.token_hex(4)}.tmp"
    with _changing(folder):
        try:
            with draft.open("xb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return path


def remove(registry: Registry, name: str) -> None:
    """Removing a file that overrides a built-in objective brings that back."""
    if registry.folder is None or name not in objective_paths(registry.folder) or name == PRESETS_STEM:
        cause = "it is built in" if name in registry.built_in else "there is no such objective"
        raise RequestError(f"Cannot remove {quoted(name)}: {cause}.", "name")
    for preset, weights in registry.catalog.presets.items():
        if name in weights and name not in registry.built_in:
            raise RequestError(f"Cannot remove '{name}': the preset '{preset}' weighs it.", "name")
    with _changing(registry.folder):
        path_for(registry.folder, name).unlink()


@contextlib.contextmanager
def _changing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise ObjectiveFileError(f"Cannot write to {folder}: {error.strerror}.") from None
