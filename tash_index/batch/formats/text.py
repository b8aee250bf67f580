"""CSV and TSV: a number in each cell, or a whole vector such as "[0.1, 0.2]" in one."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice, pairwise

import numpy as np
import pyarrow as pa

from ...base.arrays import Array
from ..delimited import HEAD_ROWS, Line, best_separator, lines
from .base import Columns, Rows, VectorFile, listed, named, only
from .fields import spelled_type

_NUMBER = re.compile(r"\s*[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)\s*", re.IGNORECASE)
_INTEGER = re.compile(r"\s*(0|-?[1-9][0-9]{0,18})\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_MISSING = re.compile(r"\s*(|na|n/a|#n/a|null|none)\s*", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"|unnamed: 0|(.*[_ ])?(id|key|index|label|class|target)|row|idx", re.IGNORECASE)
_NUMBERED = re.compile(r"(\D*)\d+")
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|average):?\s*", re.IGNORECASE)
_LEAST_COUNTING_ROWS = 16
_BATCH_CELLS = 1 << 17


def _items(cell: str) -> list[str]:
    return cell.strip().strip("[]{}()").replace(",", " ").split()


def _numbers_in(cell: str) -> int:
    if _NUMBER.fullmatch(cell):
        return 1
    items = _items(cell)
    is_list = cell.lstrip().startswith(("[", "{", "(")) or len(items) > 2
    return len(items) if is_list and all(map(_NUMBER.fullmatch, items)) else 0


def _sense(cells: list[str]) -> int:
    """A row that splits into numbers beats the same row read as one list."""
    return sum(2 * count - (count > 1) for count in map(_numbers_in, cells)) if cells[1:] else 0


def _counts_up(cells: list[str]) -> bool:
    return all(map(_INTEGER.fullmatch, cells)) and all(int(b) - int(a) == 1 for a, b in pairwise(cells))


def _is_default_header(cells: list[str], below: list[Line]) -> bool:
    """pandas names a matrix's columns 0, 1, 2..."""
    numbers = [cell.strip() for cell in cells if _NUMBER.fullmatch(cell)]
    if numbers[:2] != ["0", "1"] or not _counts_up(numbers) or not below:
        return False
    after = [cell for cell in below[0].cells if _NUMBER.fullmatch(cell)]
    if len(after) > len(numbers) or any("." in cell or "," in cell for cell in after):
        return True
    return len(numbers) >= _LEAST_COUNTING_ROWS and not _counts_up(after)


def _split_head(head: list[Line]) -> tuple[list[str] | None, list[Line]]:
    """The column names, if any, and the first rows of data. Titles and comments above them are dropped."""
    counts = [sum(map(_numbers_in, line.cells)) for line in head]
    usual = Counter(count for count in reversed(counts) if count).most_common(1)
    first = 0
    for line, count in zip(head, counts, strict=True):
        is_text = not count and not all(map(_MISSING.fullmatch, line.cells[1:] or line.cells))
        is_dated_title = count == 1 and usual[0][1] > 1 and usual[0][0] > 2 and not _numbers_in(line.cells[0])
        if not (is_text or is_dated_title or _is_default_header(line.cells, head[first + 1 :])):
            break
        first += 1
    above, data = head[:first], head[first:]
    if above and not data and len(above) > 1:
        raise ValueError("it has no rows of numbers")
    widths = Counter(len(line.cells) for line in data).most_common(1)
    names = [line.cells for line in above if not widths or len(line.cells) >= widths[0][0]]
    # A title above the names has fewer cells, and a row of units below them repeats itself.
    return max(reversed(names), key=lambda cells: len(set(cells)), default=None), data


class TextFile(VectorFile):
    entries = (0,)
    is_untyped = True

    def inspect(self, columns: Columns) -> None:
        self._separator = best_separator(self.location, _sense)
        header, head = _split_head(list(islice(lines(self.location, self._separator), HEAD_ROWS)))
        self.rows = self.d = 0
        if not head:
            return
        self._first_line = head[0].number
        self._width = (
            len(header) if header else Counter(len(line.cells) for line in head).most_common(1)[0][0]
        )
        names = [name.strip() for name in header or map(str, range(1, self._width + 1))]
        cells = [[line.cells[at] for line in head if at < len(line.cells)] for at in range(self._width)]
        self._id = None if columns.id is None else _position(columns.id, names)
        self._choose(columns.vector, names, cells, header is not None)
        self._count()
        self._kept = [_position(name, names) for name in columns.kept]
        self.kept_types = [spelled_type(_cells(self._lines(), at), self._decimal_comma) for at in self._kept]

    def _choose(self, wanted: str | None, names: list[str], cells: list[list[str]], has_header: bool) -> None:
        """Decide which columns hold the vector, from their names and first cells."""
        others = [at for at in range(self._width) if at != self._id]
        sizes = {at: max(map(_numbers_in, cells[at]), default=0) for at in others}
        lists = [names[at] for at in others if sizes[at] > 1]
        has_long_list = max(sizes.values(), default=0) >= max(list(sizes.values()).count(1), 2)
        span = re.fullmatch(r"(\d+)-(\d+)", wanted or "")
        self._in_one_cell = not span and (bool(wanted) or has_long_list)
        if span:
            self._columns = list(range(int(span[1]) - 1, int(span[2])))
            if not self._columns or not set(self._columns) <= set(others):
                raise ValueError(f"columns {wanted} are not among its {self._width}, or include the id")
        elif self._in_one_cell:
            self._columns = [named(only(wanted, lists, "list-of-numbers column"), names)]
        else:
            self._columns = (
                _named_columns(others, names, sizes) if has_header else _bare_columns(sizes, cells)
            )
        if not self._columns:
            raise ValueError("it has no columns of numbers")
        if not self._in_one_cell and (rest := [names[at] for at in others if at not in self._columns]):
            self.notes.append(f"not part of the vectors: column {listed(rest)} (see --id-column, --column)")
        first = cells[self._columns[0]]
        self.d = len(_items(first[0])) if self._in_one_cell else len(self._columns)
        self._decimal_comma = False
        if not self._in_one_cell:
            self.names = [names[at].casefold() for at in self._columns] if has_header else None
            self._find_decimal_mark([cell for at in self._columns for cell in cells[at]])

    def _find_decimal_mark(self, cells: list[str]) -> None:
        marked = [cell for cell in cells if ("," in cell or "." in cell) and _NUMBER.fullmatch(cell)]
        self._decimal_comma = any("," in cell for cell in marked)
        among_integers = self._separator != "," and 0 < 2 * len(marked) < len(cells)
        if (self._decimal_comma or among_integers) and all(map(_THOUSANDS.fullmatch, marked)):
            raise ValueError(f"{marked[0]!r} may have a mark for decimals or thousands: save plain numbers")

    def _lines(self) -> Iterator[Line]:
        return dropwhile(lambda line: line.number < self._first_line, lines(self.location, self._separator))

    def _count(self) -> None:
        self.id_type = None if self._id is None else int
        needed = max(self._columns[-1], self._id or 0) + 1
        for number, cells in self._lines():
            if not needed <= len(cells) <= self._width:
                raise ValueError(f"row {self.rows} (line {number}) has {len(cells)} cells, not {self._width}")
            if self._id is not None and not _is_int64(cells[self._id]):
                self.id_type = str
            self.rows += 1
        if self.rows > 1 and _TOTAL.fullmatch(cells[0]):
            raise ValueError(f"line {number} looks like a spreadsheet's totals: delete it, or move it up")

    @property
    def batch_rows(self) -> int:
        return _BATCH_CELLS // max(self.d, 1) + 1

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        remaining = islice(self._lines(), start, stop)
        for low, high in self.spans(start, stop):
            batch, ids = list(islice(remaining, high - low)), None
            if self.id_type and self._id is not None:
                ids = pa.array([self.id_type(line.cells[self._id]) for line in batch])
            values = np.array([self._vector(row, line) for row, line in enumerate(batch, low)])
            yield Rows(values, ids, [_cells(batch, at) for at in self._kept])

    def _vector(self, row: int, line: Line) -> Array:
        cells = [line.cells[at] for at in self._columns]
        cells = _items(cells[0]) if self._in_one_cell else cells
        where = f"row {row} (line {line.number})"
        if len(cells) != self.d:
            raise ValueError(f"{where} has {len(cells):,} values, but row 0 has {self.d:,}")
        vector = self._parsed(cells)
        if vector is None:
            bad = next(cell for cell in cells if self._parsed([cell]) is None)
            marks = ", since other rows have decimal commas" * (self._decimal_comma and "." in bad)
            raise ValueError(f"{where} holds {bad!r}, which is not a finite number{marks}")
        return vector

    def _parsed(self, cells: list[str]) -> Array | None:
        if self._decimal_comma:  # a point could then mark thousands
            cells = [cell.replace(".", "?").replace(",", ".") for cell in cells]
        try:
            values = np.array(cells, np.float64)
        except ValueError:
            return None
        return values if np.isfinite(values).all() else None


def _cells(rows: Iterable[Line], at: int) -> pa.Array:
    return pa.array([(line.cells[at:] or [""])[0] for line in rows], pa.string())


def _is_int64(cell: str) -> bool:
    """Only as an integer prints: 007 is a string."""
    return bool(_INTEGER.fullmatch(cell)) and abs(int(cell)) < 1 << 63


def _position(wanted: str, names: list[str]) -> int:
    """A column by its name, or by its number from 1; -1 is the last."""
    if wanted not in names and _INTEGER.fullmatch(wanted) and 0 < abs(int(wanted)) <= len(names):
        return (int(wanted) - (int(wanted) > 0)) % len(names)
    return named(wanted, names)


def _named_columns(columns: list[int], names: list[str], sizes: dict[int, int]) -> list[int]:
    """The columns named like v0, v1, v2 if most are; otherwise those with numbers, bar ids and labels."""
    stems = {at: found[1].casefold() for at in columns if (found := _NUMBERED.fullmatch(names[at]))}
    numeric = [at for at in columns if sizes[at] == 1 and not _BOOKKEEPING.fullmatch(names[at])]
    series = {stem for at, stem in stems.items() if at in numeric}
    numbered = [at for at, stem in stems.items() if stem in series]
    if len(series) == 1:
        numbered.sort(key=lambda at: int(names[at][len(stems[at]) :]))
    return numbered if 2 * len(numbered) > len(numeric) + 1 else numeric


def _bare_columns(sizes: dict[int, int], cells: list[list[str]]) -> list[int]:
    """From the first column with numbers to the last, bar one at either end that only counts the rows."""
    numeric = [
        at for at, size in sizes.items() if size or all(map(_MISSING.fullmatch, cells[at][:1] or [""]))
    ]
    numeric = [at for at in numeric if cells[at] and (at > 0 or sizes[at])]
    counting = [at for at in numeric if len(cells[at]) >= _LEAST_COUNTING_ROWS and _counts_up(cells[at])]
    if len(numeric) > 2 and counting in (numeric[:1], numeric[-1:]):
        numeric.remove(counting[0])
    return [at for at in sizes if numeric and numeric[0] <= at <= numeric[-1]]
