"""Writing tables, with ids that stay text in a spreadsheet and come back unchanged."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable
from itertools import chain
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..base.arrays import Array
from ..batch import ShardedIndex
from ..batch.locations import Location
from ..batch.outputs import check_output
from ..index import TASHIndex

TEXT_SEPARATORS = {".csv": ",", ".tsv": "\t"}

_MARK = "'"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA_STARTS = "=+-@"
_NUMERIC_WORDS = re.compile(rf"{_MONTH}|(?<=\d)\s*[ap]m?\b|(?<=\d)t(?=\d\d:)|(?<=\d)z$", re.IGNORECASE)
_SCIENTIFIC = re.compile(r"[\d.,]+e[-+]?\d+%?\s*", re.IGNORECASE)
_CONSTANT = re.compile(r"(true|false|#n/a|#[a-z/0]+[!?])\s*", re.IGNORECASE)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_EXACT_INTEGERS = 10**11  # a spreadsheet shows longer ones, and saves them, as 1.23457E+11


def _is_altered(text: str) -> bool:
    """Whether a spreadsheet could run the text, or take it for a number, date, time, error or truth value."""
    first = unicodedata.normalize("NFKC", text[0])[0]  # some read full-width signs as formulas too
    if first in f'{_FORMULA_STARTS}{_MARK}"' or first.isspace() or not first.isprintable():
        return True
    if _UUID.fullmatch(text):
        return False
    if _CONSTANT.fullmatch(text) or _SCIENTIFIC.fullmatch(text):
        return True
    rest = _NUMERIC_WORDS.sub("", text)
    return any(map(str.isdigit, rest)) and not any(letter.isalpha() or letter == "_" for letter in rest)


def as_cell(value: Any) -> Any:
    """An apostrophe marks what a spreadsheet would run or change. Lists and structs become JSON."""
    if isinstance(value, list | dict | bytes):
        value = json.dumps(value, default=str, ensure_ascii=False)
    if isinstance(value, str):
        return _MARK + value if value and _is_altered(value) else value
    return f"{_MARK}{value}" if isinstance(value, int) and abs(value) >= _EXACT_INTEGERS else value


def _cells(column: pa.Array) -> Iterable[Any]:
    if not pa.types.is_floating(column.type):
        return map(as_cell, column.to_pylist())
    values = np.asarray(column)  # NumPy prints a float32 with no more digits than it has
    if not column.null_count:
        return values
    return (
        value if valid else None for value, valid in zip(values, np.asarray(column.is_valid()), strict=True)
    )


def readings(cell: str) -> list[str]:
    """The ids that a cell may stand for, likeliest first: editors drop marks, add spaces, split accents."""
    forms = cell, cell.strip(), unicodedata.normalize("NFC", cell.strip())
    return [text for cell in forms for text in (cell.removeprefix(_MARK), cell)]


def names_of(index: TASHIndex | ShardedIndex, ids: Array) -> Any:
    """The ids as the user knows them, in a flat Arrow array: strings if the index has string ids."""
    ids = ids.ravel()
    if not (index.shards[0] if isinstance(index, ShardedIndex) else index).has_keys:
        return pa.array(ids)
    return pa.array(
        [str(id_) if key is None else key for id_, key in zip(ids, index.keys_of(ids), strict=True)],
        pa.string(),
    )


def check_table_output(output: Location, inputs: Iterable[Location]) -> None:
    check_output(output, inputs, holds_index=False)
    if output.suffix not in (*TEXT_SEPARATORS, ".parquet", ".arrow"):
        raise ValueError(f"cannot write {output}: a table's name must end in .csv, .tsv, .parquet or .arrow")


def write_text(text: TextIO, batches: Iterable[Any], separator: str = ",") -> None:
    plain = csv.writer(text, delimiter=separator, lineterminator="\n")
    # A spreadsheet may split on another separator than ours, and so find a formula inside a bare cell.
    quoted = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for number, batch in enumerate(batches):
        if not number:
            plain.writerow(map(as_cell, batch.schema.names))
        for row in zip(*map(_cells, batch.columns), strict=True):
            is_plain = not any(isinstance(cell, str) and re.search(r"[,;\s]", cell) for cell in row)
            (plain if is_plain else quoted).writerow(row)


def write_table(output: Location, batches: Iterable[Any]) -> None:
    """One or more record batches, in the format that the name asks for."""
    first = next(batches := iter(batches))
    batches = chain([first], batches)
    with output.replacing() as file:
        if output.suffix in TEXT_SEPARATORS:
            # Excel reads CSV as UTF-8 only after a byte-order mark, which other readers may trip on.
            is_ascii = all(
                str(cell).isascii()
                for column in first.columns
                if not pa.types.is_primitive(column.type)
                for cell in column.to_pylist()
            )
            text = io.TextIOWrapper(file, "utf-8" if is_ascii else "utf-8-sig", newline="")
            write_text(text, batches, TEXT_SEPARATORS[output.suffix])
            text.detach()
            return
        with (pq.ParquetWriter if output.suffix == ".parquet" else pa.ipc.new_file)(
            file, first.schema
        ) as writer:
            for batch in batches:
                writer.write_batch(batch)
