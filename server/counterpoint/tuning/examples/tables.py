"""Rows from a file or a data set on the hub, with their column names in lower case."""

import csv
import gzip
import io
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from counterpoint.errors import InputError, first_line

Row = dict[str, Any]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # rows


def read_rows(source: str, known_columns: Collection[str]) -> Iterator[tuple[str, Row]]:
    """Each row with where it came from. The known columns tell a CSV file's header from a title above it."""
    path = Path(source)
    zipped = path.suffix.lower() == ".gz"
    kind = Path(path.stem if zipped else path.name).suffix.lower()
    readers = {".jsonl": _json, ".ndjson": _json, ".json": _json, ".csv": _csv, ".tsv": _csv, ".txt": _lines}
    try:
        if kind in (*readers, ".parquet"):
            data = gzip.decompress(path.read_bytes()) if zipped else path.read_bytes()
            text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig")
            rows = _parquet(data) if kind == ".parquet" else readers[kind](text.read(), known_columns)
        elif path.exists():
            raise ValueError(f"expected a file that ends in {', '.join(readers)} or .parquet, gzipped or not")
        else:
            rows = _hub(source)
        for place, row in rows:
            fields = row if isinstance(row, dict) else {"messages" if isinstance(row, list) else "prompt": row}
            yield f"{source}, {place}", {name.strip().lower(): value for name, value in fields.items()}
    except UnicodeDecodeError:
        raise InputError(f"{source}: the file is not in UTF-8. Save it again in that encoding.") from None
    except (OSError, EOFError, ValueError, csv.Error, RecursionError) as error:
        raise InputError(f"{source}: {getattr(error, 'strerror', None) or first_line(error)}") from None


def _lines(text: str, _known: Collection[str]) -> Iterator[tuple[str, Any]]:
    return ((f"line {number}", line) for number, line in enumerate(text.split("\n"), 1))


def _json(text: str, _known: Collection[str]) -> Iterator[tuple[str, Any]]:
    """One value after another, which covers JSON Lines too. A lone array is a list of rows."""
    decoder, values, position = json.JSONDecoder(), [], 0
    while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
        value, position = decoder.raw_decode(text, position)
        values.append(value)
    return _numbered(values[0] if len(values) == 1 and isinstance(values[0], list) else values)


def _csv(text: str, known: Collection[str]) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))

    def header_in(delimiter: str) -> tuple[tuple[bool, int], int, list[str]]:
        """The likeliest header among the first rows: its rank, its index and its names."""
        first = zip(range(_HEADER_WITHIN), csv.reader(io.StringIO(text), delimiter=delimiter), strict=False)
        rows = [(index, [cell.strip().lower() for cell in cells]) for index, cells in first] or [(0, [])]
        ranked = [
            ((any(name in known for name in names), sum(map(bool, names))), index, names) for index, names in rows
        ]
        return next((each for each in ranked if each[0][0]), max(ranked, key=lambda each: each[0]))

    headers = {delimiter: header_in(delimiter) for delimiter in _DELIMITERS}
    best, errors = max(rank for rank, _, _ in headers.values()), []
    # Several delimiters tie where there is one column, and then the one that splits no row is right.
    for delimiter, (_, index, names) in (each for each in headers.items() if each[1][0] == best):
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        rows = [(f"line {reader.line_num}", cells) for cells in reader][index + 1 :]
        width = max((column + 1 for column, name in enumerate(names) if name), default=0)
        if overlong := next((place for place, cells in rows if "".join(cells[width:]).strip()), None):
            errors.append(f"{overlong} has more cells than the header. Put quotes around text with a {delimiter!r}.")
            continue
        if twice := [name for name in names if name in known and names.count(name) > 1]:
            raise ValueError(f"there are two columns named '{twice[0]}'")
        filled = [
            (place, cells + [""] * len(names)) for place, cells in rows if [c.strip().lower() for c in cells] != names
        ]
        return ((place, dict(zip(names, cells, strict=False))) for place, cells in filled)
    raise ValueError(errors[0])


def _parquet(data: bytes) -> Iterator[tuple[str, Any]]:
    from pyarrow import parquet

    return _numbered(parquet.read_table(io.BytesIO(data)).to_pylist())


def _hub(source: str) -> Iterator[tuple[str, Any]]:
    """OWNER/NAME[:CONFIG][@SPLIT]"""
    import datasets

    name, _, split = source.partition("@")
    name, _, config = name.partition(":")
    try:
        return _numbered(datasets.load_dataset(name, config or None, split=split or "train", streaming=True))
    except Exception as error:  # its errors have no base class in common
        raise ValueError(f"there is no such file, and as a data set on the hub: {first_line(error)}") from None


def _numbered(rows: Any) -> Iterator[tuple[str, Any]]:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))
