"""The objective file: NAME.yaml."""

import re
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from counterpoint.errors import InputError, RequestError

NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
SUFFIXES = (".yaml", ".yml")
PRESETS_STEM = "presets"
MAX_PROMPT_CHARACTERS = 16_000
_MAX_FILE_BYTES = 2**20
_Note = Annotated[str, Field(max_length=2000)]


class ObjectiveFileError(InputError):
    """Names the file and, where there is one, the line."""


class Objective(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    description: str = Field("", max_length=1000)
    expert: str = Field(min_length=1, max_length=MAX_PROMPT_CHARACTERS)
    adversary: str = Field(min_length=1, max_length=MAX_PROMPT_CHARACTERS)
    provenance: dict[_Note, _Note] = Field({}, max_length=16)  # how it was made

    @model_validator(mode="after")
    def _require_contrast(self) -> "Objective":
        if self.expert == self.adversary:
            raise ValueError("'expert' and 'adversary' are the same, so there is nothing to contrast")
        return self


def objective_paths(folder: Path) -> dict[str, Path]:
    """Each objective's file by name. Hidden files, such as editors and Kubernetes leave, don't count."""
    try:
        found = sorted(folder.iterdir())
    except OSError as error:
        raise ObjectiveFileError(f"{folder}: cannot read this folder of objectives: {error.strerror}") from None
    paths: dict[str, Path] = {}
    for path in found:
        if path.suffix.lower() not in SUFFIXES or path.name.startswith("."):
            continue
        name = path.stem.lower()
        if not NAME.fullmatch(name):
            raise ObjectiveFileError(f"{path}: name it with up to 64 letters, digits, '-' and '_'")
        if name in paths:
            raise ObjectiveFileError(f"{path}: {paths[name].name} already defines '{name}'")
        paths[name] = path
    return paths


def read_entries(path: Path) -> dict[str, tuple[int, Any]]:
    """A YAML mapping's values by lower-case key, each with its line. Scalars stay the text that was typed."""
    entries: dict[str, tuple[int, Any]] = {}
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ObjectiveFileError(f"{path}: the file is larger than {_MAX_FILE_BYTES >> 20} MiB")
        loader = yaml.BaseLoader(path.read_bytes())
        document = loader.get_single_node()
        if document is not None and not isinstance(document, yaml.MappingNode):
            raise ObjectiveFileError(f"{path}:1: expected lines of 'key: value'")
        for key, value in document.value if document else ():
            name, line = str(loader.construct_scalar(key)).lower(), key.start_mark.line + 1
            if name in entries:
                raise ObjectiveFileError(f"{path}:{line}: '{name}' is given twice")
            entries[name] = line, loader.construct_object(value, deep=True)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ObjectiveFileError(f"{path}:{line}: {error.problem}") from None
    except (yaml.YAMLError, OSError, RecursionError) as error:
        raise ObjectiveFileError(f"{path}: {' '.join(str(error).split())}") from None
    return entries


def read_objective(path: Path) -> Objective:
    entries = read_entries(path)
    try:
        return Objective.model_validate({name: value for name, (_, value) in entries.items()})
    except ValidationError as error:
        finding = RequestError.from_validation(error)
        line, _ = entries.get(finding.param or "", (1, None))
        raise ObjectiveFileError(f"{path}:{line}: {finding}") from None
