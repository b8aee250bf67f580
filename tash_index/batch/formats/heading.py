"""What a text file's first rows show: its separator, titles, header, decimal mark and kinds of column."""

import re
from collections import Counter
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np

from ..delimited import HEAD_ROWS, Line, best_separator, lines
from .cells import NUMBER, spelled_numbers
from .choosing import (
    BOOKKEEPING_NAME,
    CUT_LIST,
    TELLING_COUNT,
    VECTOR_NAME,
    Profile,
    as_floats,
    counts_up,
    text_profile,
)
from .fields import MISSING

_MISSING = re.compile(MISSING, re.IGNORECASE)
_DIGITS = re.compile(r"\s*\d+\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_LEAST_NUMBERED_COLUMNS = 8  # fewer ascending whole numbers may well be a vector


class Heading(NamedTuple):
    names: list[str] | None  # from the header
    rows: list[Line]  # the first rows of data
    titles: list[int]  # the lines above them, other than the header
    promised_rows: int | None  # by a word2vec or fastText file's first line

    @property
    def width(self) -> int:
        return len(self.names) if self.names else _usual_width(self.rows)

    def columns(self) -> list[list[str]]:
        """The first cells of each column."""
        padded = zip_longest(
            [""] * self.width, *(line.cells[: self.width] for line in self.rows), fillvalue=""
        )
        return [list(column[1:]) for column in padded]


def find_separator(text: bytes) -> str:
    return best_separator(text, _sense)


def read_heading(text: bytes, separator: str, quoted: bool) -> Heading:
    head = list(islice(lines(text, separator, quoted=quoted), HEAD_ROWS))
    if separator.isspace() and _starts_as_word2vec(head):
        return Heading(None, head[1:], [], int(head[0].cells[0]))
    first = _first_row(head)
    if first == len(head) > 1:
        raise ValueError("it has no rows of numbers")
    above = head[:first]
    width = _usual_width(head[first:])
    header = max(reversed([line for line in above if len(line.cells) >= width]), key=_aptness, default=None)
    if header is not None:
        # Below the header, only a row of units is no data. Any other has lost its vector, which is an error.
        first = above.index(header) + 1
        while first < len(above) and len({*head[first].cells}) < len(head[first].cells) >= width:
            first += 1
    titles = [line.number for line in head[:first] if line is not header]
    return Heading(header and _names(header, width), head[first:], titles, None)


def _sense(cells: list[str]) -> int:
    """A row that splits into numbers beats the same row read as one list, which beats a list cut apart."""
    counts = [len(spelled_numbers(cell)) for cell in cells]
    if any(CUT_LIST.search(cell) for cell, count in zip(cells, counts, strict=True) if not count):
        return sum(counts)
    return 2 * sum(counts) - sum(count > 1 for count in counts)


def _usual_width(rows: list[Line]) -> int:
    return Counter(len(line.cells) for line in rows).most_common(1)[0][0] if rows else 0


def _starts_as_word2vec(head: list[Line]) -> bool:
    """The numbers of rows and of dimensions, and then a word before each vector."""
    if len(head) < 2 or len(head[0].cells) != 2 or not all(map(_DIGITS.fullmatch, head[0].cells)):
        return False
    return _usual_width(head[1:]) == int(head[0].cells[1]) + 1 > 2


def _first_row(head: list[Line]) -> int:
    """How many lines are titles, comments or names."""
    counts = [sum(len(spelled_numbers(cell)) for cell in line.cells) for line in head]
    usual, times = (Counter(count for count in reversed(counts) if count).most_common(1) or [(0, 0)])[0]
    for at, (line, count) in enumerate(zip(head, counts, strict=True)):
        is_text = not count and not all(map(_MISSING.fullmatch, line.cells[1:] or line.cells))
        is_dated_title = count == 1 and times > 1 and usual > 2 and not spelled_numbers(line.cells[0])
        if not (is_text or is_dated_title or _numbers_its_columns(line.cells, head[at + 1 :])):
            return at
    return len(head)


def _numbers_its_columns(cells: list[str], below: list[Line]) -> bool:
    """Whether this is a header such as pandas's 0, 1, 2, or id, 1, 2, 3."""
    spelled = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if len(spelled) < 2 or not below or not all(map(_DIGITS.fullmatch, spelled)):
        return False
    numbers = as_floats(spelled)
    after = [cell for cell in below[0].cells if NUMBER.fullmatch(cell)]
    is_above_fractions = any("." in cell or "," in cell for cell in after)
    is_long_count = counts_up(numbers) and len(numbers) >= TELLING_COUNT
    if numbers[0] <= 1 and is_long_count and not counts_up(as_floats(after)):
        return True
    if numbers[0] == 0 and counts_up(numbers):
        return is_above_fractions or len(after) > len(numbers)
    is_labelled = bool(BOOKKEEPING_NAME.fullmatch(cells[0].strip()))
    ascends = bool((np.diff(numbers) > 0).all())
    if is_labelled and ascends and len(after) > len(numbers):
        return True
    return ascends and is_above_fractions and (is_labelled or len(numbers) >= _LEAST_NUMBERED_COLUMNS)


def _aptness(line: Line) -> tuple[int, bool]:
    """As a header. A title has fewer cells, and a row of units repeats itself."""
    names = [cell.strip() for cell in line.cells]
    return len({*names}), any(
        VECTOR_NAME.fullmatch(name) or BOOKKEEPING_NAME.fullmatch(name) for name in names
    )


def _names(header: Line, width: int) -> list[str]:
    """Without the # that `numpy.savetxt` puts first."""
    names = [cell.strip() for cell in header.cells]
    if names[0] == "#" and len(names) > width:
        return names[1:]
    return [names[0].removeprefix("# "), *names[1:]]


def profile(name: str, cells: list[str]) -> Profile:
    """A column holds numbers if half of its cells do. The others are then errors, not reasons to skip it."""
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if len(numbers) == len(cells):
        return Profile(name, "number", as_floats(numbers))
    filled = [cell for cell in cells if not _MISSING.fullmatch(cell)]
    if any(map(str.strip, cells)) and 2 * len(numbers) >= len(filled):
        return Profile(name, "number", as_floats(numbers))
    return text_profile(name, filled)


def has_decimal_commas(cells: list[str], separator: str) -> bool:
    marked = [cell for cell in cells if ("," in cell or "." in cell) and NUMBER.fullmatch(cell)]
    has_commas = any("," in cell for cell in marked)
    is_among_integers = separator != "," and 0 < 2 * len(marked) < len(cells)
    if (has_commas or is_among_integers) and all(map(_THOUSANDS.fullmatch, marked)):
        raise ValueError(f"{marked[0]!r} may have a mark for decimals or thousands: save plain numbers")
    return has_commas
