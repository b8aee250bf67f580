"""Splitting swollen lists and dropping emptied ones. Only the rows that move are encoded again."""

from typing import NamedTuple

import numpy as np

from ..base.arrays import Array, are_held_out, sample_rows
from ..base.parallel import map_rows, serial_blas
from ..collection.collection import CHUNK, Collection
from ..encoder.lists.kmeans import cluster_each, split_by_list
from ..encoder.lists.model import trailer
from ..stores.lists.store import InvertedStore

_SWOLLEN = 3.0  # times the ideal size; fresh lists hardly ever reach it
_EMPTIED = 0.15

_SAMPLED_SHARE = 0.1  # of the other rows, tried against the new lists
_ROWS_PER_NEW_LIST = 64  # that clustering looks at
_MOST_NEW_LISTS = 512  # from one list in one step; clustering takes time in their square


class Imbalance(NamedTuple):
    """Lists are sized by the rows whose nearest list they are."""

    lists: Array  # int32 (live rows, copies)
    sizes: Array  # (nlist,)
    ideal: float

    @property
    def swollen(self) -> Array:
        return self.sizes > _SWOLLEN * self.ideal

    @property
    def emptied(self) -> Array:
        return self.sizes < _EMPTIED * self.ideal


def imbalance_of(collection: Collection) -> Imbalance | None:
    """None if these lists cannot be split."""
    store = collection.store
    if not isinstance(store, InvertedStore) or store.quantizer.model.shells or not collection.ntotal:
        return None
    lists = store.lists.lists_of(collection.ids.live_rows())
    # An index that is still being filled is judged by the size that it was trained for.
    rows = max(collection.ntotal, collection.trained_rows)
    ideal = rows / store.quantizer.ideal_nlist(collection.layout, rows)
    return Imbalance(lists, np.bincount(lists[:, 0], minlength=store.nlist), ideal)


def rebalanced(collection: Collection, imbalance: Imbalance, drop_emptied: bool) -> Collection:
    """The same rows under the same numbers, with the same vectors and ids."""
    old = collection.store
    assert isinstance(old, InvertedStore)
    live = collection.ids.live_rows()
    kept = ~(imbalance.swollen | (imbalance.emptied & drop_emptied))
    with serial_blas():
        added = _split(collection, old, imbalance, live)
        if np.count_nonzero(kept) + len(added) < old.quantizer.copies:
            return collection
        store = InvertedStore(old.quantizer.with_lists(kept, added))

    codes = old.codes(live)
    numbers = np.cumsum(kept, dtype=np.int32) - 1
    fields = trailer(codes.reshape(imbalance.lists.size, -1))
    fields["list"] = numbers[fields["list"]]
    moves = np.asarray(~kept[imbalance.lists].all(axis=1))
    if len(added):
        moves |= _drawn_away(collection, store, imbalance.lists[:, 0], ~moves, store.nlist - len(added))
    moved = np.flatnonzero(moves)
    if len(moved):
        codes[moved] = map_rows(lambda rows: store.encode(_mapped(collection, rows)), live[moved], CHUNK)
    return collection.with_store(store, codes)


def _drawn_away(
    collection: Collection, store: InvertedStore, lists: Array, stays: Array, first_new: int
) -> Array:
    """A bool per live row: whether a new list is nearer than the one in which it `stays`.

    Left there, it would rank behind many new lists. A sample shows which `lists` have such rows.
    """
    live = collection.ids.live_rows()

    def prefer_new(places: Array) -> Array:
        if not len(places):
            return places
        nearest = map_rows(
            lambda rows: store.quantizer.assign(_mapped(collection, rows)), live[places], CHUNK
        )
        return places[nearest[:, 0] >= first_new]

    sample = np.flatnonzero(stays & (np.random.default_rng(0).random(len(live)) < _SAMPLED_SHARE))
    drawn = np.zeros(len(live), bool)
    drawn[prefer_new(np.flatnonzero(stays & np.isin(lists, lists[prefer_new(sample)])))] = True
    return drawn


def _mapped(collection: Collection, rows: Array) -> Array:
    return collection.space.apply(collection.reconstruct(rows))


def _split(collection: Collection, store: InvertedStore, imbalance: Imbalance, live: Array) -> Array:
    """float32 (new lists, d): the centroids, less the centre, that take the swollen lists' place."""
    centroids = store.quantizer.model.centroids
    inside = imbalance.swollen[imbalance.lists[:, 0]] & ~are_held_out(collection.ids.ids_of(live))
    if not inside.any():
        return centroids.centred[:0]
    rng = np.random.default_rng(collection.layout.seed)
    members = split_by_list(live[inside], imbalance.lists[inside, 0])
    sizes = imbalance.sizes[np.unique(imbalance.lists[inside, 0])]
    counts = np.minimum(
        np.rint(sizes / imbalance.ideal), [min(len(rows), _MOST_NEW_LISTS) for rows in members]
    )
    counts = counts.astype(np.int64)
    samples = [
        sample_rows(rows, _ROWS_PER_NEW_LIST * count, rng)
        for rows, count in zip(members, counts, strict=True)
    ]
    x = _mapped(collection, np.concatenate(samples))
    parts = np.split(np.arange(len(x)), np.cumsum([len(sample) for sample in samples])[:-1])
    return cluster_each(x, parts, counts, centroids.centre, centroids.spherical, rng)[0]
