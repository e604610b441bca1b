"""CSV and TSV. The header is the first row with more than one cell, so what the data holds can never move it."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from counterpoint.errors import quoted

_MOST_TITLES = 20
_TAB = "\t"
_DELIMITERS = (_TAB, ",", ";", "|")  # a file of one column reads as the first, which splits no sentence


class _Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]


def delimited_rows(text: str, wanted: Collection[str]) -> Iterator[tuple[str, dict[str, str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter, header_line, names = _find_header(text, wanted)
    if twice := [name for name in names if name in wanted and names.count(name) > 1]:
        raise ValueError(f"there are two columns named '{twice[0]}'")

    width = len(names)
    while width and not names[width - 1]:
        width -= 1
    for line, cells in _records(text, delimiter):
        if line <= header_line or _as_names(cells) == names:  # files that were joined repeat their header
            continue
        if "".join(cells[width:]).strip():
            raise ValueError(
                f"line {line} has more cells than the header. Put quotes around text with a {delimiter!r}."
            )
        yield f"line {line}", dict(zip(names, cells + [""] * width, strict=False))


def _find_header(text: str, wanted: Collection[str]) -> _Header:
    """Above it there may be titles, of one cell each."""
    by_delimiter = [list(_filled_rows(text, delimiter)) for delimiter in _DELIMITERS]
    firsts = [rows[0] for rows in by_delimiter if rows]
    if not firsts:
        return _Header(_TAB, 0, [])
    wide = [row for rows in by_delimiter for row in islice(filter(_is_wide, rows), 1)]
    wide.sort(key=lambda row: (row.line, -len(row.names)))
    header = next((row for row in wide if _names_any(row.names, wanted) and not _is_data(row, wide)), None)
    lone = next((row for row in firsts if _is_lone_header(row, wanted)), None)
    if lone and header:
        raise ValueError(f"both line {lone.line} and line {header.line} look like the header. Remove the other.")
    titled = (row for row in _below_a_title(by_delimiter[0]) if _is_lone_header(row, wanted))
    header = header or lone or next(titled, None)
    if header is None:
        names = ", ".join(filter(None, (wide or firsts)[0].names))[:300]
        raise ValueError(
            f"no column holds a query. Name one with --column; there are: {names}. "
            f"The file begins with {quoted(firsts[0].names[0])}: if that is a title, remove it."
        )
    return header


def _filled_rows(text: str, delimiter: str) -> Iterator[_Header]:
    """The first few, each as if it were the header."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter)
    rows = (_Header(delimiter, reader.line_num, _as_names(cells)) for cells in reader if "".join(cells).strip())
    return islice(rows, _MOST_TITLES + 1)


def _is_data(row: _Header, wide: list[_Header]) -> bool:
    """Whether it is a row under an earlier header, and only seems one because a cell holds another delimiter."""
    return any(above.line < row.line and above.delimiter in "".join(row.names) for above in wide)


def _below_a_title(rows: list[_Header]) -> list[_Header]:
    """In a file of one column, a title looks like a row. It is the first line, or all before the first empty one."""
    after_gaps = (row for above, row in pairwise(rows) if row.line > above.line + 1)
    return [*rows[1:2], *islice(after_gaps, 1)]


def _is_lone_header(row: _Header, wanted: Collection[str]) -> bool:
    return not _is_wide(row) and _names_any(row.names, wanted)


def _records(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    records: list[tuple[int, list[str]]] = []
    try:
        records.extend((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        if delimiter == _TAB:  # its quotes are no spreadsheet's, so they were typed as part of the text
            return list(enumerate(csv.reader(io.StringIO(text), delimiter=_TAB, quoting=csv.QUOTE_NONE), 1))
        line = records[-1][0] + 1 if records else 1
        remedy = "A cell that begins with a quote must end with one, and double those inside it."
        raise ValueError(f"line {line}: {error}. {remedy}") from None
    return records


def _as_names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _is_wide(row: _Header) -> bool:
    """A spreadsheet pads its titles with empty cells."""
    return any(row.names[1:])


def _names_any(names: list[str], wanted: Collection[str]) -> bool:
    return any(name in wanted for name in names)
