"""Reading a table of labelled pairs, as it comes back from a spreadsheet or a script."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..base.arrays import Array
from ..batch import InputError
from ..batch.delimited import Line, best_separator, lines
from ..batch.locations import Location
from ..batch.reader import naming
from ..index import TASHIndex
from .tables import readings

COLUMNS = ("id_a", "id_b", "similar")

# Headings, in lower case and without punctuation.
_HEADINGS = (
    {"ida", "a", "id1", "left", "leftid", "idleft"},
    {"idb", "b", "id2", "right", "rightid", "idright"},
    {"similar", "label", "answer", "same", "match"},
)
# Spreadsheets save TRUE and FALSE in their own language.
_ANSWERS: dict[str, bool | None] = {
    **dict.fromkeys(("yes", "y", "true", "t", "1", "1.0", "1,0", "1.00", "similar", "same"), True),
    **dict.fromkeys(("wahr", "vrai", "verdadero", "vero", "waar", "ja", "oui", "sí"), True),
    **dict.fromkeys(("no", "n", "false", "f", "0", "0.0", "0,0", "0.00", "dissimilar", "different"), False),
    **dict.fromkeys(("falsch", "faux", "falso", "onwaar", "nein", "non"), False),
    **dict.fromkeys(("skip", "unsure", "?"), None),
}
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_WHOLE_NUMBER = re.compile(r"'?([-+]?[0-9]{1,19})([.,]00?)?")


class Answer(NamedTuple):
    place: str  # the file and line
    names: tuple[str, str]
    similar: bool | None  # None if the labeller declined
    is_verbatim: bool  # not from text, so the names carry no marks


def _positions(cells: list[str]) -> list[int] | None:
    """Where the three columns are, if this is the header. Our own names win over the others."""
    plain = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    positions = []
    for ours, accepted in zip(COLUMNS, _HEADINGS, strict=True):
        found = [at for at, name in enumerate(plain) if name == ours.replace("_", "")]
        found = found or [at for at, name in enumerate(plain) if name in accepted]
        if len(found) != 1:
            return None
        positions += found
    return positions


def _is_bare_answer(cells: list[str]) -> bool:
    return len(cells) == 3 and cells[2].strip().casefold() in _ANSWERS and _positions(cells) is None


def _typed_lines(location: Location) -> Iterator[Line]:
    with location.open() as file:
        table = pq.read_table(file) if location.suffix == ".parquet" else pa.ipc.open_file(file).read_all()
    yield Line(-1, table.schema.names)
    for number, row in enumerate(zip(*(column.to_pylist() for column in table.columns), strict=True)):
        yield Line(number, ["" if cell is None else str(cell) for cell in row])


def read_answers(location: Location) -> tuple[list[Answer], int]:
    """The answered rows, and how many were left blank."""
    is_typed = location.suffix in (".parquet", ".arrow", ".feather")
    with naming(location):
        if location.suffix in (".xlsx", ".xls", ".ods"):
            raise ValueError("save the sheet as CSV UTF-8")
        if is_typed:
            rows = list(_typed_lines(location))
        else:
            separator = best_separator(
                location, lambda cells: 99 * bool(_positions(cells)) + _is_bare_answer(cells)
            )
            rows = list(lines(location, separator))
        header = next((at for at, row in enumerate(rows) if _positions(row.cells)), None)
        if header is None and (is_typed or not any(_is_bare_answer(row.cells) for row in rows)):
            raise ValueError(f"it has no header with one each of {', '.join(COLUMNS)}")
        positions = [0, 1, 2] if header is None else _positions(rows[header].cells) or []
        answers, blanks = [], 0
        for number, cells in rows if header is None else rows[header + 1 :]:
            a, b, given = (cells[at] if at < len(cells) else "" for at in positions)
            word, place = given.strip().casefold(), f"{'row' if is_typed else 'line'} {number}"
            if word in _BLANKS or _positions(cells):
                blanks += bool(a and b) and word in _BLANKS
            elif word not in _ANSWERS:
                raise ValueError(f"{place} has the answer {given!r}: use yes, no, skip, or leave it blank")
            else:
                answers.append(Answer(f"{location}, {place}", (a, b), _ANSWERS[word], is_typed))
    return answers, blanks


def numeric_ids(index: TASHIndex, answers: list[Answer]) -> Array:
    """int64 (m, 2): the index's own ids for the names in the table."""
    names = [(answer, name) for answer in answers for name in answer.names]
    forms = [[name] if answer.is_verbatim else readings(name) for answer, name in names]
    known: dict[str, int] = {}
    if index.has_keys:
        found = index.ids_with_keys({text for texts in forms for text in texts if text})
        known = dict(zip(index.keys_of(found), found.tolist(), strict=True))
    ids = []
    for (answer, name), texts in zip(names, forms, strict=True):
        id_ = next((known[text] for text in texts if text in known), None)
        ids.append(_unnamed_id(index, name) if id_ is None else id_)
        if ids[-1] is None:
            raise InputError(f"{answer.place}: the id {name!r} is not in the index")
    return np.array(ids, np.int64).reshape(-1, 2)


def _unnamed_id(index: TASHIndex, name: str) -> int | None:
    """The number behind a string id is never taken for it: 7 may be what a spreadsheet left of "007"."""
    found = _WHOLE_NUMBER.fullmatch(name.strip())
    if not found or abs(id_ := int(found[1])) >= 1 << 63:
        return None
    return id_ if index.contains([id_])[0] and index.keys_of([id_])[0] is None else None
