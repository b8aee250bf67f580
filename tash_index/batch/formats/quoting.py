"""Whether the " signs in a text file are CSV's quotes, or just signs, as in GloVe files and SQL dumps."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..delimited import raw_lines


class QuoteError(ValueError):
    """The file cannot be read with " as a quote."""


def _matches_csv(data: bytes, separator: str, indent: str) -> bool:
    """Whether each cell that opens with a quote, after `indent`, also closes with one."""
    mark = re.escape(separator).replace("\\\t", r"\t").replace("\\ ", " ")
    padding = "" if separator == " " else " *"
    quoted = f'{indent}"(?:[^"]|"")*"{padding}'
    bare = rf'{padding}(?:[^" {mark}\r\n][^{mark}\r\n]*)?'
    pattern = rf"^(?:\xef\xbb\xbf)?(?:(?:{quoted}|{bare})(?:[{mark}\r\n]|$))*$"
    return bool(pc.match_substring_regex(pa.scalar(data, pa.large_binary()), pattern).as_py())


def check_quotes(data: bytes, separator: str, first_line: int) -> bool:
    """Refuse a quote that is not closed. Returns whether Arrow can parse them: it allows no space before."""
    if b'"' not in data or _matches_csv(data, separator, ""):
        return True
    if _matches_csv(data, separator, " *"):
        return False
    try:
        for _ in raw_lines(data, separator, strict=True, first=first_line):
            pass
    except ValueError as error:
        raise QuoteError(str(error)) from None
    return False


def swallowing_row(cells: pa.Array, separator: str, width: int, d: int) -> int | None:
    """The first cell that holds whole rows, because it runs from a stray " to one on a later line."""
    breaks = np.asarray(pc.count_substring(cells, "\n"))
    rows = np.flatnonzero(breaks)
    separators = np.asarray(pc.count_substring(cells.take(rows), separator))
    if separator == " ":
        separators = separators + 1  # one at the cell's start was dropped
    rows = rows[separators >= breaks[rows] * (width - 1)]
    numbers = np.asarray(pc.count_substring_regex(cells.take(rows), r"\d[\d.]*"))
    return next(iter(rows[numbers >= breaks[rows] * d].tolist()), None)
