"""Reads a YAML mapping that a person typed, and refuses whatever YAML would silently cut or overwrite."""

import re
from pathlib import Path
from typing import Any

import yaml

from counterpoint.errors import InputError

MAX_FILE_BYTES = 2**20
_HASH_IN_TEXT = re.compile(r"[ \t]+#|\s*\n[ \t]+#\S")
# After a full stop, a key or two spaces, "# " is a comment. Anywhere else in a sentence it may well be a part of it.
_COMMENT = re.compile(r"(?<=[.!?:]) +#\s| {2,}#\s|[ \t]*\t#\s")

Entries = dict[str, tuple[int, Any]]  # each value by its lower-case key, with its line


class ObjectiveFileError(InputError):
    """Names the file and, where there is one, the line."""


class _Loader(yaml.BaseLoader):
    """Scalars stay the text that was typed."""

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node: yaml.ScalarNode = super().compose_scalar_node(anchor)
        if node.style is None and (lost := self._lost_text(node, anchor)):
            problem = f"YAML would drop the text that begins with '{lost}'. Put the whole value in quotes."
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.end_mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(self.construct_scalar(key)).lower()) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{name}' is given twice", problem_mark=key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)

    def _lost_text(self, node: yaml.ScalarNode, anchor: str | None) -> str | None:
        source, end = node.end_mark.buffer or "", node.end_mark.pointer or 0
        is_number = re.fullmatch(r"[-+.\deE]+", node.value)
        if not is_number and _HASH_IN_TEXT.match(source, end) and not _COMMENT.match(source, end):
            return "#"
        if node.tag.startswith("!"):
            return "!"
        return "&" if anchor and f"*{anchor}" not in source else None


def read_entries(path: Path) -> Entries:
    try:
        with path.open("rb") as file:
            return parse_entries(file.read(MAX_FILE_BYTES + 1), path)
    except OSError as error:
        raise ObjectiveFileError(f"{path}: {error.strerror}") from None


def parse_entries(data: bytes, path: Path) -> Entries:
    if len(data) > MAX_FILE_BYTES:
        raise ObjectiveFileError(f"{path}: the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        loader = _Loader(data)
        document = loader.get_single_node()
        if document is None:
            return {}
        if not isinstance(document, yaml.MappingNode):
            raise yaml.MarkedYAMLError(problem="expected lines of 'key: value'")
        values = loader.construct_mapping(document, deep=True)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ObjectiveFileError(f"{path}:{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError, RecursionError) as error:
        raise ObjectiveFileError(f"{path}: {' '.join(str(error).split())}") from None
    return {key.value.lower(): (key.start_mark.line + 1, values[key.value]) for key, _ in document.value}
