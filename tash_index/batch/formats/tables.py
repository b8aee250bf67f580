"""What Parquet, Arrow and JSON Lines share: typed columns, perhaps nested, found by their dotted names."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

from .base import Columns, Rows, named
from .cells import (
    Path,
    dimension,
    holds_vectors,
    is_number,
    list_matrix,
    name_of,
    stacked_matrix,
)
from .choosing import asked_choice, choose, typed_profile
from .fields import is_string, plain_type

Reach = Callable[[Path], pa.Array]  # a column of some rows


class Selection(NamedTuple):
    """The columns to read."""

    vector: list[Path]
    is_list: bool
    id: Path | None
    kept: list[Path]
    note: str

    @property
    def beside(self) -> list[Path]:
        """The id and the kept columns."""
        return self.kept if self.id is None else [self.id, *self.kept]

    def dimension(self, head: Reach) -> int:
        return dimension(head(self.vector[0])) if self.is_list else len(self.vector)

    def rows(self, reach: Reach, d: int) -> Rows:
        columns = [reach(path) for path in self.vector]
        values = list_matrix(columns[0], d) if self.is_list else stacked_matrix(columns)
        return Rows(values, None if self.id is None else reach(self.id), [reach(path) for path in self.kept])


def select(columns: Columns, paths: Sequence[Path], head: Reach) -> Selection:
    """Find what the user named among `paths`, and else the vector by the first rows."""
    names = [name_of(path) for path in paths]
    id_at = None if columns.id is None else named(columns.id, names)
    kept = [named(name, names) for name in columns.kept]
    if columns.vector is None:
        profiles = [typed_profile(name, head(path)) for name, path in zip(names, paths, strict=True)]
        choice = choose(profiles, id_at, kept, is_text=False, has_names=True)
    else:
        choice = asked_choice(columns.vector, names, id_at)
    for at in choice.positions:
        kind = head(paths[at]).type
        if choice.is_list and not (holds_vectors(kind) or is_string(plain_type(kind))):
            raise ValueError(f"column {names[at]!r} holds {kind}, not lists of numbers")
        if not choice.is_list and not is_number(kind):
            raise ValueError(f"column {names[at]!r} holds {kind}, not numbers")
    return Selection(
        [paths[at] for at in choice.positions],
        choice.is_list,
        None if id_at is None else paths[id_at],
        [paths[at] for at in kept],
        choice.note,
    )
