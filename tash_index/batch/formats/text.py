"""CSV, TSV and word vectors: a number in each cell, or a whole vector such as "[0.1, 0.2]" in one.

Arrow parses each block. Python's `csv` steps in for a block that Arrow refuses, to pass over empty rows and
uneven spacing or else to name the bad line.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...base.arrays import Array
from ..delimited import Line, lines, raw_lines
from .base import Columns, Rows, named
from .blocks import Block, BlockFile
from .cells import RowError, dimension, list_matrix, parsed_numbers
from .choosing import Profile, asked_choice, choose
from .fields import common_type, spelled_id_type, spelled_type
from .heading import Heading, find_separator, has_decimal_commas, profile, read_heading
from .quoting import QuoteError, check_quotes, swallowing_row

_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|average):?\s*", re.IGNORECASE)

Cells = dict[int, pa.Array]  # columns of text, by position


class TextFile(BlockFile):
    is_untyped = True

    def inspect(self, columns: Columns) -> None:
        try:
            self._inspect(columns, quoted=True)
        except QuoteError as stray:
            try:
                self._inspect(columns, quoted=False)
            except ValueError as error:
                raise ValueError(f'{stray}; and if " is not a quote, {error}') from None

    def _inspect(self, columns: Columns, quoted: bool) -> None:
        self.rows = self.d = 0
        self.notes = []
        self._quoted = quoted
        head = self.head(quoted)
        self._separator = find_separator(head)
        if quoted:
            check_quotes(head, self._separator, 1)
        heading = read_heading(head, self._separator, quoted)
        if not heading.rows:
            return
        self._choose(heading, columns)
        first_line = heading.rows[0].number
        rows = raw_lines(head, self._separator, quoted=quoted)
        self._parsed_width = len(next(line for line in rows if line.number == first_line).cells)
        self._irregular: set[int] = set()  # the offsets of the blocks that are not for Arrow
        self._totals_line: int | None = None
        self.survey(head, first_line, quoted)

        if heading.promised_rows not in (None, self.rows):
            raise ValueError(
                f"its first line promises {heading.promised_rows:,} rows, but it has {self.rows:,}"
            )
        if self.rows > 1 and self._totals_line:
            raise ValueError(
                f"line {self._totals_line} looks like a spreadsheet's totals: delete it, or move it up"
            )
        if heading.titles:
            self.notes.append(
                f"taken for titles or units, not rows: line {', '.join(map(str, heading.titles))}"
            )

    def _choose(self, heading: Heading, columns: Columns) -> None:
        """Decide which columns to read, and how."""
        self._width = heading.width
        names = heading.names or [str(number) for number in range(1, self._width + 1)]
        cells = heading.columns()
        self._id = None if columns.id is None else _position(columns.id, names)
        self._kept = [_position(name, names) for name in columns.kept]
        if columns.vector is None:
            profiles = list(map(profile, names, cells))
            if heading.promised_rows is not None:  # words, even if they spell numbers
                profiles[0] = Profile(names[0], "other")
            choice = choose(profiles, self._id, self._kept, is_text=True, has_names=bool(heading.names))
        else:
            choice = asked_choice(columns.vector, names, self._id)
        self._vector = choice.positions
        self._is_list = choice.is_list
        if choice.note:
            self.notes.append(choice.note)
        self.id_type = None if self._id is None else int
        self.kept_types = [pa.null()] * len(self._kept)
        if choice.is_list:
            self._decimal_comma = self._separator == ";" and any(
                "," in cell for at in self._kept for cell in cells[at]
            )
            try:
                self.d = dimension(pa.array(cells[self._vector[0]]))
            except RowError as error:
                raise ValueError(f"row 0 (line {heading.rows[0].number}) {error.cause}") from None
        else:
            self.d = len(self._vector)
            self.names = [names[at].casefold() for at in self._vector] if heading.names else None
            numbers = [cell for at in self._vector for cell in cells[at]]
            self._decimal_comma = has_decimal_commas(numbers, self._separator)

    @property
    def _beside(self) -> list[int]:
        """The id and the kept columns."""
        return self._kept if self._id is None else [self._id, *self._kept]

    def _by_arrow(self, data: bytes, texts: Iterable[int], numbers: Iterable[int] = ()) -> Cells:
        types = dict.fromkeys(numbers, pa.float32()) | dict.fromkeys(texts, pa.string())
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=list(map(str, range(self._parsed_width))),
            ),
            pyarrow.csv.ParseOptions(delimiter=self._separator, quote_char='"' if self._quoted else False),
            pyarrow.csv.ConvertOptions(
                column_types={str(at): kind for at, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=[],
                decimal_point="," if self._decimal_comma else ".",
            ),
        )
        columns = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table)
        return dict(zip(types, columns, strict=True))

    def _lines(self, block: Block, data: bytes) -> Iterator[Line]:
        """The block's rows, each filled up to the table's width."""
        needed = max(self._vector if self._id is None else [self._id, *self._vector]) + 1
        for row, line in enumerate(
            lines(data, self._separator, quoted=self._quoted, first=block.line), block.row
        ):
            if not needed <= len(line.cells) <= self._width:
                kind = QuoteError if any("\n" in cell for cell in line.cells) else ValueError
                raise kind(f"row {row} (line {line.number}) has {len(line.cells)} cells, not {self._width}")
            line.cells.extend([""] * (self._width - len(line.cells)))
            yield line

    def count(self, block: Block, data: bytes) -> int:
        has_quotes = self._quoted and b'"' in data
        others = sorted({*range(self._width)} - {*self._vector}) if has_quotes else []
        texts = sorted({0, *self._beside, *others})
        cells = None
        if not has_quotes or check_quotes(data, self._separator, block.line):
            cells = self._regular_cells(data, texts)
        if cells is None:
            self._irregular.add(block.offset)
            cells = _columns(list(self._lines(block, data)), texts)

        for at in others:
            if (row := swallowing_row(cells[at], self._separator, self._width, self.d)) is not None:
                raise QuoteError(f"the quote in line {self.line_of(block, data, row)} encloses whole rows")
        if self._id is not None and self.id_type is int:
            self.id_type = spelled_id_type(cells[self._id])
        self.kept_types = [
            common_type([kind, spelled_type(cells[at], self._decimal_comma)], "", is_text=True)
            for at, kind in zip(self._kept, self.kept_types, strict=True)
        ]
        rows = len(cells[0])
        if rows and self._separator != " ":  # among word vectors, "total" is a word
            is_total = _TOTAL.fullmatch(cells[0][-1].as_py())
            self._totals_line = self.line_of(block, data, rows - 1) if is_total else None
        return rows

    def _regular_cells(self, data: bytes, texts: list[int]) -> Cells | None:
        """These columns, if no row is empty, short or long."""
        spare = range(self._width, self._parsed_width)  # after a separator at the end of each line
        last = max(self._vector)
        try:
            cells = self._by_arrow(data, [*texts, last, *spare])
        except (pa.ArrowInvalid, pa.ArrowKeyError):
            return None
        if _are_blank(cells[last]).any() or not all(_are_blank(cells[at]).all() for at in spare):
            return None
        return {at: _unindented(cells[at]) for at in texts}

    def parse(self, block: Block, data: bytes) -> Rows:
        if block.offset not in self._irregular:
            with suppress(pa.ArrowInvalid):
                if rows := self._regular_rows(data):
                    return rows
        parsed = list(self._lines(block, data))
        if self._is_list:
            cells = _columns(parsed, [*self._vector, *self._beside])
            return self._rows(list_matrix(cells[self._vector[0]], self.d), cells)
        numbers = pa.array([line.cells[at] for line in parsed for at in self._vector], pa.string())
        try:
            values = parsed_numbers(numbers, self._decimal_comma).reshape(-1, self.d)
        except RowError as error:
            raise RowError(error.row // self.d, error.cause) from None
        return self._rows(values, _columns(parsed, self._beside))

    def parse_ids(self, block: Block, data: bytes) -> pa.Array:
        at = self._beside[0]
        if block.offset in self._irregular:
            return _columns(list(self._lines(block, data)), [at])[at]
        return _unindented(self._by_arrow(data, [at])[at])

    def _regular_rows(self, data: bytes) -> Rows | None:
        """None if a value is not finite, which the slower way reports as the file spells it."""
        if self._is_list:
            cells = self._by_arrow(data, [*self._vector, *self._beside])
            return self._rows(list_matrix(cells[self._vector[0]], self.d), cells)
        cells = self._by_arrow(data, self._beside, self._vector)
        values = np.stack(
            [cells[at].cast(pa.float32()) if at in self._beside else cells[at] for at in self._vector]
        ).T
        return self._rows(values, cells) if np.isfinite(values).all() else None

    def _rows(self, values: Array, cells: Cells) -> Rows:
        ids = None if self._id is None else _unindented(cells[self._id])
        return Rows(values, ids, [_unindented(cells[at]) for at in self._kept])

    def line_of(self, block: Block, data: bytes, row: int) -> int:
        return next(islice(self._lines(block, data), row, None)).number


def _columns(rows: list[Line], positions: Iterable[int]) -> Cells:
    return {at: pa.array([line.cells[at] for line in rows], pa.string()) for at in positions}


def _unindented(cells: pa.Array) -> pa.Array:
    return pc.ascii_ltrim(cells, " ")


def _are_blank(cells: pa.Array) -> Array:
    return np.asarray(pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)))


def _position(wanted: str, names: list[str]) -> int:
    """A column by its name, or by its number from 1; -1 is the last."""
    if wanted not in names and re.fullmatch(r"-?[1-9]\d*", wanted) and abs(int(wanted)) <= len(names):
        return int(wanted) - 1 if int(wanted) > 0 else len(names) + int(wanted)
    return named(wanted, names)
