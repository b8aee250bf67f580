"""Rows of cells from CSV-like text, as spreadsheets and people save it."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from .locations import Location

HEAD_ROWS = 64  # enough to tell a file's layout

_SEPARATORS = "\t;,| "  # the first wins a tie, since a comma may also be a decimal mark
_LONGEST_CELL = 1 << 24  # a cell may hold a whole vector, or a document


class Line(NamedTuple):
    number: int  # from 1, as an editor counts
    cells: list[str]  # without the empty ones at the end


def lines(location: Location, separator: str) -> Iterator[Line]:
    """The rows that are not empty."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    with io.TextIOWrapper(location.open(), "utf-8-sig", newline="") as text:
        reader, number = csv.reader(text, delimiter=separator, skipinitialspace=True), 1
        try:
            for cells in reader:
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells:
                    yield Line(number, cells)
                number = reader.line_num + 1
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text: save it as CSV UTF-8") from None
        except csv.Error as error:
            raise ValueError(f"line {number} cannot be read: {error}") from None


def best_separator(location: Location, sense: Callable[[list[str]], int]) -> str:
    """The separator under which the first rows make the most `sense`."""

    def total(separator: str) -> int:
        return sum(sense(line.cells) for line in islice(lines(location, separator), HEAD_ROWS))

    return max(_SEPARATORS, key=total)
