"""Rows of cells from CSV-like text, as spreadsheets and people save it. For small tables and first rows."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from .locations import Location

HEAD_ROWS = 64  # enough to tell a file's layout
LONGEST_ROW = 1 << 26  # a cell may hold a whole vector, or a document
NOT_UTF8 = "it is not UTF-8 text: save it as CSV UTF-8"

_SEPARATORS = "\t;,| "  # the first wins a tie, since a comma may also be a decimal mark
# A few long vectors tell the separator as well as many, which would take longer than a small file's rows.
_FEW_ROWS = 4
_AMPLE_SENSE = 500

Text = Location | bytes


class Line(NamedTuple):
    number: int  # from 1, as an editor counts
    cells: list[str]  # without the empty ones at the end


def raw_lines(
    text: Text, separator: str, *, quoted: bool = True, strict: bool = False, first: int = 1
) -> Iterator[Line]:
    """Every row with all its cells, numbered from `first`. Unless `quoted`, a " is like any other sign."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    file = io.BytesIO(text) if isinstance(text, bytes) else text.open()
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as decoded:
        reader = csv.reader(
            decoded, delimiter=separator, skipinitialspace=True, quoting=quoting, strict=strict
        )
        number = first
        try:
            for cells in reader:
                yield Line(number, cells)
                number = first + reader.line_num
        except UnicodeDecodeError:
            raise ValueError(NOT_UTF8) from None
        except csv.Error as error:
            raise ValueError(f"line {number} cannot be read: {error}") from None


def lines(text: Text, separator: str, *, quoted: bool = True, first: int = 1) -> Iterator[Line]:
    """The rows that are not empty."""
    for line in raw_lines(text, separator, quoted=quoted, first=first):
        while line.cells and not line.cells[-1].strip():
            line.cells.pop()
        if line.cells:
            yield line


def best_separator(text: Text, sense: Callable[[list[str]], int]) -> str:
    """The separator under which the first rows make the most `sense`, even if a stray " hides some."""
    start = b"".join(islice(io.BytesIO(text), HEAD_ROWS)) if isinstance(text, bytes) else b""
    ways = (True, False) if b'"' in start else (True,)

    def total(separator: str, rows: int) -> int:
        readings = (islice(lines(text, separator, quoted=quoted), rows) for quoted in ways)
        return max(sum(sense(line.cells) for line in reading) for reading in readings)

    totals = {separator: total(separator, _FEW_ROWS) for separator in _SEPARATORS}
    if max(totals.values()) < _AMPLE_SENSE:
        totals = {separator: total(separator, HEAD_ROWS) for separator in _SEPARATORS}
    return max(totals, key=totals.__getitem__)
