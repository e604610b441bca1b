"""The objective file, NAME.yaml, and which files in a folder are such."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from counterpoint.errors import RequestError
from counterpoint.objectives.yaml_entries import Entries, ObjectiveFileError, read_entries

NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
SUFFIXES = (".yaml", ".yml")
PRESETS_STEM = "presets"
MAX_PROMPT_CHARACTERS = 16_000


class Objective(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    description: str = Field("", max_length=1000)
    expert: str = Field(min_length=1, max_length=MAX_PROMPT_CHARACTERS)
    adversary: str = Field(min_length=1, max_length=MAX_PROMPT_CHARACTERS)
    provenance: dict[str, str] = Field({}, max_length=16)  # how it was made

    @model_validator(mode="after")
    def _require_contrast(self) -> "Objective":
        if self.expert == self.adversary:
            raise ValueError("'expert' and 'adversary' are the same, so there is nothing to contrast")
        return self


class Listing(NamedTuple):
    """A folder's YAML files. Hidden ones, such as editors and Kubernetes leave, don't count."""

    paths: dict[str, list[Path]]  # by name
    strays: list[str]  # why each of the others can be no objective

    def path_of(self, name: str) -> Path:
        first, *others = self.paths[name]
        if others:
            raise ObjectiveFileError(f"{others[0]}: {first.name} already defines '{name}'")
        return first


def list_folder(folder: Path) -> Listing:
    try:
        found = sorted(folder.iterdir())
    except OSError as error:
        raise ObjectiveFileError(f"{folder}: cannot read this folder of objectives: {error.strerror}") from None
    paths, strays = defaultdict(list), []
    for path in found:
        if path.suffix.lower() not in SUFFIXES or path.name.startswith("."):
            continue
        if not NAME.fullmatch(path.stem.lower()):
            strays.append(f"{path}: name it with up to 64 letters, digits, '-' and '_'")
        elif os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 - Path's can raise
            strays.append(f"{path}: it is not a regular file")
        else:
            paths[path.stem.lower()].append(path)
    return Listing(dict(paths), strays)


def read_objective(path: Path) -> Objective:
    return objective_from(read_entries(path), path)


def objective_from(entries: Entries, path: Path) -> Objective:
    try:
        return Objective.model_validate({name: value for name, (_, value) in entries.items()})
    except ValidationError as error:
        finding = RequestError.from_validation(error)
        line, _ = entries.get(finding.param or "", (1, None))
        raise ObjectiveFileError(f"{path}:{line}: {finding}") from None
