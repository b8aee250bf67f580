"""Which columns of a table hold the vector. Where two readings are plausible, the user must choose."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...base.arrays import Array
from .base import listed, named
from .cells import RowError, as_lists, holds_vectors, is_number, spelled_numbers
from .fields import is_string, plain_type

BOOKKEEPING_NAME = re.compile(
    r"|unnamed: 0|(.*[_ ])?(id|key|index|label|class|target)|row|idx", re.IGNORECASE
)
VECTOR_NAME = re.compile(r"(.*(embedding|vector)|(.*[\W_])?(emb|embed|vec|feature))s?[\W\d_]*", re.IGNORECASE)
CUT_LIST = re.compile(r"[\[({]\s*[-+]?\d[\d.]*([eE][-+]?\d+)?\s*$")  # the first cell of one without quotes
TELLING_COUNT = 16  # so many rows or numbers do not follow a pattern by chance

_TOKENS_NAME = re.compile(r"(.*[\W_])?(ids|tokens|mask|labels|indices|offsets)", re.IGNORECASE)
_NUMBERED_NAME = re.compile(r"(.*?)(\d+)")
_FRACTION = re.compile(r"\d\.\d+")
_SPOILED_NUMBER = re.compile(r"\s*-?\d+\.\d+[,;|\])].*|.*[,;|:]-?\d+\.\d+\s*")  # joined by another separator
_BASE64 = re.compile(r"[\w+/=-]{100,}")  # longer than a hash
_LONGEST_COORDINATES = 4  # a point or a box
_TRIED_CELLS = 3  # of a column of text, to see whether it holds lists
_NO_VALUES = np.empty(0)


class Profile(NamedTuple):
    """What a column's first rows show."""

    name: str
    kind: str  # "number", "list" or "other"
    values: Array = _NO_VALUES  # the numbers down the column, or those of its first list
    example: str = ""  # of a cell that is neither


class Choice(NamedTuple):
    positions: list[int]  # one column of lists, or a column for each dimension
    is_list: bool
    note: str = ""


class _Reading(NamedTuple):
    positions: list[int]
    is_list: bool
    length: int
    is_named: bool  # as "embedding" is, or v0, v1, v2
    doubt: str = ""


def text_profile(name: str, cells: Sequence[str]) -> Profile:
    """For cells of text that are not single numbers."""
    filled = [cell for cell in cells if cell.strip()][:_TRIED_CELLS]
    for numbers in map(spelled_numbers, filled):
        if len(numbers) > 1:
            return Profile(name, "list", as_floats(numbers))
    return Profile(name, "other", example=max(filled, key=len, default=""))


def typed_profile(name: str, column: pa.Array) -> Profile:
    column = getattr(column, "storage", column) if holds_vectors(column.type) else column
    if is_string(plain_type(column.type)):
        return text_profile(name, [cell for cell in column.to_pylist() if isinstance(cell, str)])
    if is_number(column.type):
        return Profile(name, "number", np.asarray(column.drop_null(), np.float64))
    if holds_vectors(column.type):
        with suppress(RowError):
            first = as_lists(column.drop_null()[:1]).flatten()
            return Profile(name, "list", np.asarray(first, np.float64))
    if pa.types.is_struct(column.type):  # its fields are judged one by one
        return Profile(name, "other")
    return Profile(name, "other", example=f"<values of type {column.type}>")


def as_floats(numbers: Sequence[str]) -> Array:
    return np.array([float(number.replace(",", ".")) for number in numbers])


def is_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())


def counts_up(values: Array) -> bool:
    return is_whole(values) and bool((np.diff(values) == 1).all())


def asked_choice(wanted: str, names: Sequence[str], id_at: int | None) -> Choice:
    """A column of lists by its name, or a range of columns such as 2-129."""
    span = re.fullmatch(r"(\d+)-(\d+)", wanted)
    if not span or wanted in names:
        return Choice([named(wanted, names)], is_list=True)
    first, last = map(int, span.groups())
    if not 1 <= first <= last <= len(names) or id_at in range(first - 1, last):
        raise ValueError(f"columns {wanted} are not among its {len(names)}, or include the id")
    return Choice(list(range(first - 1, last)), is_list=False)


def choose(
    profiles: Sequence[Profile], id_at: int | None, kept: Collection[int], *, is_text: bool, has_names: bool
) -> Choice:
    """The only plausible reading. In a text file, unlike a typed one, any columns of numbers may be it."""
    free = {at: profile for at, profile in enumerate(profiles) if at != id_at}
    readings = _plausible_readings(free, kept, is_text, has_names)
    if len(readings) > 1:
        options = listed([_option(reading, free) for reading in readings])
        raise ValueError(f"more than one column may hold the vectors ({options}): choose with --column")

    used = {*kept, *(readings[0].positions if readings else ())}
    rest = [profile for at, profile in free.items() if at not in used]
    for profile in rest:
        if _may_be_unread_vector(profile, readings):
            raise ValueError(
                f"column {profile.name!r} may hold the vectors, but {profile.example[:40]!r} is neither a "
                "number nor a list of them: mend it (in CSV, put lists in quotes), or choose with --column"
            )
    if not readings:
        raise ValueError(f"it has no column of vectors; it has {listed([one.name for one in profiles])}")

    (reading,) = readings
    if reading.doubt or (not reading.is_list and reading.length == 1 and rest):
        doubt = reading.doubt or "it has only one column of numbers"
        raise ValueError(f"{doubt}: say where the vector is with --column, as in {_option(reading, free)!r}")
    names = [profile.name for profile in rest if profile.kind == "list" or not reading.is_list]
    note = f"not part of the vectors: column {listed(names)} (see --id-column, --column)" if names else ""
    return Choice(reading.positions, reading.is_list, note)


def _plausible_readings(
    free: dict[int, Profile], kept: Collection[int], is_text: bool, has_names: bool
) -> list[_Reading]:
    unkept = {at: profile for at, profile in free.items() if at not in kept}
    lists = [_list_reading(at, profile) for at, profile in unkept.items() if profile.kind == "list"]
    series = _series(free) if has_names else []
    readings = lists + series
    loose = _loose_numbers(unkept, has_names)
    if loose and all(2 * one.length <= loose.length for one in series):  # no series makes up most of them
        if is_text:
            readings.append(loose)
        elif not lists:
            readings.append(loose._replace(doubt="its columns of numbers are not named like v0, v1, v2"))

    readings = [one for one in readings if not any(_gives_way(one, other, free) for other in readings)]
    longest_list = max((one.length for one in readings if one.is_list), default=0)
    return [one for one in readings if one.is_list or one.length > longest_list]


def _option(reading: _Reading, free: dict[int, Profile]) -> str:
    """What to pass as --column for this reading."""
    if reading.is_list:
        return free[reading.positions[0]].name
    return f"{min(reading.positions) + 1}-{max(reading.positions) + 1}"


def _list_reading(at: int, profile: Profile) -> _Reading:
    is_tokens = _TOKENS_NAME.fullmatch(profile.name) and is_whole(profile.values)
    doubt = f"column {profile.name!r} looks like tokens or labels" if is_tokens else ""
    return _Reading([at], True, len(profile.values), bool(VECTOR_NAME.fullmatch(profile.name)), doubt)


def _gives_way(reading: _Reading, other: _Reading, free: dict[int, Profile]) -> bool:
    """Tokens, tags and coordinates are no rivals of a vector that is named as one."""
    if not reading.is_list or reading.is_named or not other.is_named:
        return False
    if not other.is_list and other.length <= reading.length and not reading.doubt:
        return False
    is_short = reading.length <= _LONGEST_COORDINATES < other.length
    return is_short or is_whole(free[reading.positions[0]].values)


def _series(free: dict[int, Profile]) -> list[_Reading]:
    """Each run of columns named like v0, v1, v2, in the order of those numbers."""
    stems = defaultdict(list)
    for at, profile in free.items():
        if found := _NUMBERED_NAME.fullmatch(profile.name):
            stems[found[1].casefold()].append((int(found[2]), at))
    runs = [_between_numbers([at for _, at in sorted(members)], free) for members in stems.values()]
    return [_numbers_reading(run, free, [run[0], run[-1]], True) for run in runs if len(run) > 1]


def _between_numbers(positions: list[int], free: dict[int, Profile]) -> list[int]:
    """From the first column of numbers to the last. Text between them is then an error, not a gap."""
    numeric = [place for place, at in enumerate(positions) if free[at].kind == "number"]
    return positions[numeric[0] : numeric[-1] + 1] if numeric else []


def _loose_numbers(free: dict[int, Profile], has_names: bool) -> _Reading | None:
    """All the columns of numbers, bar ids, labels and one at either end that only counts the rows."""
    if has_names:
        positions = [
            at
            for at, one in free.items()
            if one.kind == "number" and not BOOKKEEPING_NAME.fullmatch(one.name)
        ]
    else:
        positions = _between_numbers(list(free), free)
    counting = [
        at for at in positions if len(free[at].values) >= TELLING_COUNT and counts_up(free[at].values)
    ]
    if len(positions) > 2 and counting in (positions[:1], positions[-1:]):
        positions.remove(counting[0])
    return _numbers_reading(positions, free, positions, False) if positions else None


def _numbers_reading(
    positions: list[int], free: dict[int, Profile], suspects: list[int], is_named: bool
) -> _Reading:
    strays = _strays({at: free[at].values for at in positions}, suspects)
    if not strays:
        return _Reading(positions, False, len(positions), is_named)
    doubt = (
        f"column {listed([free[at].name for at in strays], 3)} holds whole numbers unlike the others, "
        "perhaps ids (see --id-column) or counts"
    )
    others = [at for at in positions if at not in strays]
    return _Reading(others, False, len(positions), is_named, doubt)


def _strays(columns: dict[int, Array], suspects: list[int]) -> list[int]:
    """Columns of varying whole numbers among fractions, or at one end and far above all the others."""
    whole = [at for at, values in columns.items() if len(values) > 1 and is_whole(values)]
    varying = [at for at in whole if at in suspects and np.ptp(columns[at])]
    others = np.concatenate([_NO_VALUES, *(columns[at] for at in columns if at not in varying)])
    others = others[others != 0]
    if len(others) >= TELLING_COUNT and np.mean(others != np.round(others)) > 0.9:
        # In sparse data, a column may show nothing but 0 and 1 by chance.
        return [at for at in varying if 2 * len(whole) < len(columns) or columns[at].max() > 1]
    ends = [at for at in (min(columns), max(columns)) if at in varying and len(columns) > 2]
    return [at for at in ends if _towers(columns[at], [columns[other] for other in columns if other != at])]


def _towers(values: Array, others: list[Array]) -> bool:
    is_unique = len(np.unique(values)) == len(values) >= TELLING_COUNT
    return is_unique and bool(np.median(values) > 2 * np.abs(np.concatenate(others)).max(initial=0))


def _may_be_unread_vector(profile: Profile, readings: list[_Reading]) -> bool:
    """Whether a column that was not understood looks more like the vector than what was."""
    example = profile.example
    if any(one.is_named and one.is_list for one in readings):
        return False
    if CUT_LIST.search(example) or (VECTOR_NAME.fullmatch(profile.name) and len(example) > TELLING_COUNT):
        return True
    if any(one.is_named for one in readings):
        return False
    fractions = _FRACTION.findall(example)
    is_mostly_numbers = 3 * sum(map(len, fractions)) > len(example)
    if any(one.is_list for one in readings):
        return is_mostly_numbers and len(fractions) > readings[0].length
    if is_mostly_numbers and len(fractions) > 2:
        return True
    return bool(_BASE64.fullmatch(example) or _SPOILED_NUMBER.fullmatch(example))
