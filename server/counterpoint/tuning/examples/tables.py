"""Rows from a file or a data set on the hub, with their column names in lower case."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from counterpoint.errors import InputError, first_line
from counterpoint.tuning.examples.delimited import delimited_rows

Row = dict[str, Any]
Located = Iterator[tuple[str, Any]]  # values, each with where it stands

_KINDS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
_NOT_SPACE = re.compile(r"\S")


def read_rows(source: str, wanted_columns: Collection[str]) -> Iterator[tuple[str, Row]]:
    """A delimited file's header has to name one of the wanted columns."""
    try:
        for place, value in _values(source, wanted_columns):
            fields = value if isinstance(value, dict) else {"messages" if isinstance(value, list) else "prompt": value}
            row = {name.strip().lower(): each for name, each in fields.items()}
            if len(row) < len(fields):
                raise ValueError(f"{place} has two columns whose names differ only in case")
            yield f"{source}, {place}", row
    except UnicodeDecodeError:
        raise InputError(f"{source}: the file is not in UTF-8. Save it again in that encoding.") from None
    except (OSError, EOFError, ValueError, RecursionError, zlib.error) as error:
        raise InputError(f"{source}: {getattr(error, 'strerror', None) or first_line(error)}") from None


def _values(source: str, wanted_columns: Collection[str]) -> Located:
    path = Path(source)
    zipped = path.suffix.lower() == ".gz"
    kind = Path(path.stem if zipped else path.name).suffix.lower()
    if kind not in _KINDS:
        if path.exists():
            raise ValueError(f"expected a file that ends in {', '.join(_KINDS)}, gzipped or not")
        return _hub(source)
    data = gzip.decompress(path.read_bytes()) if zipped else path.read_bytes()
    if kind == ".parquet":
        from pyarrow import parquet

        return _numbered(parquet.read_table(io.BytesIO(data)).to_pylist())
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    if kind == ".txt":
        return _numbered(text.split("\n"), "line")
    return delimited_rows(text, wanted_columns) if kind in (".csv", ".tsv") else _json(text)


def _json(text: str) -> Located:
    """One value after another, since JSON Lines are often saved as .json. A lone array is a list of rows."""
    decoder, values, position = json.JSONDecoder(), [], 0
    while start := _NOT_SPACE.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        values.append(value)
    return _numbered(values[0] if len(values) == 1 and isinstance(values[0], list) else values)


def _hub(source: str) -> Located:
    """OWNER/NAME[:CONFIG][@SPLIT]"""
    import datasets

    name, _, split = source.partition("@")
    name, _, config = name.partition(":")
    try:
        return _numbered(datasets.load_dataset(name, config or None, split=split or "train", streaming=True))
    except Exception as error:  # its errors have no base class in common
        raise ValueError(f"there is no such file, and as a data set on the hub: {first_line(error)}") from None


def _numbered(values: Any, unit: str = "row") -> Located:
    return ((f"{unit} {number}", value) for number, value in enumerate(values, 1))
