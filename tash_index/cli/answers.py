"""Reading a table of labelled pairs or of clicks, as it comes back from a spreadsheet or a script."""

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
from ..index import TASHIndex, access
from .tables import readings


class Kind(NamedTuple):
    """A kind of table: two columns that name a pair, and one for the answer."""

    columns: tuple[str, str, str]
    other_headings: tuple[set[str], set[str], set[str]]  # in lower case and without punctuation
    needs_answers: bool  # if not, a table without the third column holds only yeses


PAIRS = Kind(
    ("id_a", "id_b", "similar"),
    (
        {"a", "id1", "left", "leftid", "idleft"},
        {"b", "id2", "right", "rightid", "idright"},
        {"label", "answer", "same", "match"},
    ),
    needs_answers=True,
)
CLICKS = Kind(
    ("query", "id", "clicked"),
    (
        {"ida", "queryid", "queryrow", "qid"},
        {"idb", "item", "itemid", "doc", "docid"},
        {"click", "similar", "relevant", "label", "answer"},
    ),
    needs_answers=False,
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
_HEADER_WORTH = 99  # in choosing a separator, against 1 for a line of three cells that ends in an answer


class Answer(NamedTuple):
    place: str  # the file and line
    names: tuple[str, str]
    similar: bool | None  # None if the labeller declined
    is_verbatim: bool  # not from text, so the names carry no marks


def _positions(cells: list[str], kind: Kind) -> list[int] | None:
    """Where the columns are, if this is the header. Our own names win over the others."""
    plain = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
    positions: list[int] = []
    for ours, accepted in zip(kind.columns, kind.other_headings, strict=True):
        found = [at for at, name in enumerate(plain) if name == ours.replace("_", "")]
        found = found or [at for at, name in enumerate(plain) if name in accepted]
        # Another column might hold the answers under a name that we do not know.
        if not found and len(positions) == len(list(filter(None, plain))) == 2 and not kind.needs_answers:
            return positions
        if len(found) != 1:
            return None
        positions += found
    return positions


def _is_bare_answer(cells: list[str], kind: Kind) -> bool:
    return len(cells) == 3 and cells[2].strip().casefold() in _ANSWERS and _positions(cells, kind) is None


def _typed_lines(location: Location) -> Iterator[Line]:
    with location.open() as file:
        table = pq.read_table(file) if location.suffix == ".parquet" else pa.ipc.open_file(file).read_all()
    yield Line(-1, table.schema.names)
    for number, row in enumerate(zip(*(column.to_pylist() for column in table.columns), strict=True)):
        yield Line(number, ["" if cell is None else str(cell) for cell in row])


def _text_lines(location: Location, kind: Kind) -> Iterator[Line]:
    def fit(cells: list[str]) -> int:
        return _HEADER_WORTH if _positions(cells, kind) else int(_is_bare_answer(cells, kind))

    return lines(location, best_separator(location, fit))


def read_answers(location: Location, kind: Kind) -> tuple[list[Answer], int]:
    """The answered rows, and how many were left blank."""
    is_typed = location.suffix in (".parquet", ".arrow", ".feather")
    with naming(location):
        if location.suffix in (".xlsx", ".xls", ".ods"):
            raise ValueError("save the sheet as CSV UTF-8")
        rows = list(_typed_lines(location) if is_typed else _text_lines(location, kind))
        header = next((at for at, row in enumerate(rows) if _positions(row.cells, kind)), None)
        if header is not None:
            positions = _positions(rows[header].cells, kind) or []
            rows = rows[header + 1 :]
        elif not is_typed and any(_is_bare_answer(row.cells, kind) for row in rows):
            positions = [0, 1, 2]
        else:
            or_else = "" if kind.needs_answers else ", or with only the first two"
            raise ValueError(f"it has no header with one each of {', '.join(kind.columns)}{or_else}")

        answers = []
        blanks = 0
        for number, cells in rows:
            a, b, *rest = (cells[at] if at < len(cells) else "" for at in positions)
            given = rest[0] if rest else "yes"
            word = given.strip().casefold()
            place = f"{'row' if is_typed else 'line'} {number}"
            if _positions(cells, kind) or not any(map(str.strip, cells)):  # tables joined end to end
                continue
            if word in _BLANKS:
                blanks += bool(a and b)
            elif word in _ANSWERS:
                answers.append(Answer(f"{location}, {place}", (a, b), _ANSWERS[word], is_typed))
            else:
                raise ValueError(f"{place} has the answer {given!r}: use yes, no, skip, or leave it blank")
    return answers, blanks


def query_rows(answers: list[Answer], queries: int) -> Array:
    """int64 (m,): the row numbers in the first column of a table of clicks."""
    rows = [_whole_number(answer.names[0]) for answer in answers]
    for answer, row in zip(answers, rows, strict=True):
        if row is None or not 0 <= row < queries:
            raise InputError(
                f"{answer.place}: the query {answer.names[0]!r} is not a row number of --queries, "
                f"from 0 to {queries - 1}"
            )
    return np.array(rows, np.int64)


def item_ids(index: TASHIndex, answers: list[Answer], side: int) -> tuple[Array, Array]:
    """The index's own int64 ids for the names on one side of the pairs, and whether each item is still there.

    A name that cannot be that of a removed item is an error.
    """
    names = [answer.names[side] for answer in answers]
    numbers = [_whole_number(name) for name in names]
    is_number = np.array([number is not None for number in numbers], bool)
    ids = np.array([number or 0 for number in numbers], np.int64)
    # The number behind a string id is never taken for it: 7 may be what a spreadsheet left of "007".
    present = is_number & index.contains(ids) & ~index.keys_of(ids).astype(bool)
    if index.has_keys:
        forms = [
            [name] if each.is_verbatim else readings(name) for each, name in zip(answers, names, strict=True)
        ]
        found = index.ids_with_keys({text for texts in forms for text in texts if text})
        known = dict(zip(index.keys_of(found), found.tolist(), strict=True))
        for row, texts in enumerate(forms):
            if text := next((text for text in texts if text in known), None):
                ids[row] = known[text]
                present[row] = True

    with access.reading(index) as collection:
        next_id = collection.ids.next_id
    may_be_gone = np.full(len(ids), next_id > index.ntotal) if index.has_keys else is_number & (ids < next_id)
    if (unknown := ~present & ~may_be_gone).any():
        row = unknown.argmax()
        raise InputError(f"{answers[row].place}: the id {names[row]!r} is not in the index")
    return ids, present


def _whole_number(name: str) -> int | None:
    found = _WHOLE_NUMBER.fullmatch(name.strip())
    return int(found[1]) if found and abs(int(found[1])) < 1 << 63 else None
