"""The vectors that an index was built from, found again in their files."""

from collections.abc import Iterator

import numpy as np

from ..base.arrays import Array
from ..collection.collection import Collection
from ..collection.ids import IdTable
from .identities import rows_for
from .locations import Location
from .reader import VectorReader
from .scratch import spilled

_CHUNK_VALUES = 1 << 21
_CHECKED_ROWS = 500
_MOST_MISMATCH = 0.9  # of the squared distance between unrelated rows


def originals(collection: Collection, reader: VectorReader, near: Location | None = None) -> Array:
    """float32 (ntotal, d), mapped: the input's vector for each live row. Other rows of the input are skipped.

    Rows are matched by the reader's id column. Without one, they are taken in order if there is one for each
    item, and otherwise their numbers are their ids, as in a build.
    """
    table = collection.ids
    has_ids = reader.columns.id is not None
    has_one_each = len(reader) == collection.ntotal
    if not has_ids and not has_one_each and (table.keys or "id_column" in collection.notes):
        raise ValueError(
            f"--vectors has {len(reader):,} rows, but the index has {collection.ntotal:,} items: "
            "name their ids with --id-column"
        )
    found: list[Array] = []

    def chunks() -> Iterator[Array]:
        for batch in reader.with_progress("Reading"):
            if has_ids or not has_one_each:
                found.append(rows_for(table, batch))
            yield batch.vectors

    vectors = spilled(chunks(), near)
    assert vectors is not None
    if found:
        places = _places(table, np.concatenate(found), collection.notes.get("duplicates"))
        if not np.array_equal(places, np.arange(len(vectors))):
            step = _CHUNK_VALUES // reader.d
            vectors = spilled((vectors[places[at : at + step]] for at in range(0, len(places), step)), near)
    if vectors is None:
        raise ValueError("the index has no items")
    _check_alike(collection, vectors)
    return vectors


def _places(table: IdTable, rows: Array, duplicates: object) -> Array:
    """For each live row, its place in the input. `rows` has the newest live row with each input row's id."""
    live = table.live_rows()
    given = np.flatnonzero(rows >= 0)
    if duplicates == "all" and len(given) == len(
        live
    ):  # ids cannot tell namesakes apart, but their order can
        namesakes = (
            table.newest_rows_with_keys(table.keys.take(live))
            if table.keys
            else table.newest_rows(table.ids_of(live))
        )
        places = np.empty(len(live), np.int64)
        places[np.argsort(namesakes, kind="stable")] = given[np.argsort(rows[given], kind="stable")]
        return places
    if duplicates == "first":
        given = given[::-1]
    by_row = np.full(table.rows, -1)
    by_row[rows[given]] = given  # the last assignment stands
    if len(missing := live[by_row[live] < 0]):
        name = table.keys.take(missing[:1])[0].as_py() or int(table.ids_of(missing)[0])
        raise ValueError(f"--vectors lack {len(missing):,} of the index's items, such as the id {name!r}")
    return by_row[live]


def _check_alike(collection: Collection, vectors: Array) -> None:
    places = np.random.default_rng(0).integers(len(vectors), size=_CHECKED_ROWS)
    given = collection.space.apply(vectors[places])
    held = collection.space.apply(collection.reconstruct(collection.ids.live_rows()[places]))
    related = np.square(given - held, dtype=np.float64).sum()
    unrelated = np.square(np.roll(given, 1, axis=0) - held, dtype=np.float64).sum()
    if np.ptp(given, axis=0).any() and related > _MOST_MISMATCH * unrelated:
        raise ValueError(
            "--vectors are not this index's vectors, by their ids or in the order they were added"
        )
