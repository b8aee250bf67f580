"""What an index holds, row by row: codes, rerank vectors and ids. It takes checked input and no locks.

`append` and `remove` change a collection in place; every other change builds a new one, which the index
then swaps in.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from ..base import checks
from ..base.arrays import Array, aligned_zeros, held_out_rows, sample_rows
from ..base.parallel import map_chunks, map_rows
from ..encoder.space import Space
from ..storage import Tree, equal_trees
from ..storage.tree import tree_bytes
from ..stores.calibration import Calibration
from ..stores.exhaustive import ExhaustiveSearcher
from ..stores.protocol import Layout, Searcher, Store, Surroundings
from ..stores.rerank import RerankStore, choose_centre
from .ids import IdTable
from .layout import first_rerank_kind, possible_code_sizes, store_class, with_fitted_nbits
from .supervision import Supervision

CHUNK = 960  # rows per task
NO_ROWS = np.empty(0, np.int64)
_CENTRING_ROWS = 4096  # enough for a mean
_RETRAINING_VALUES = 1 << 27  # the most floats that retraining gathers from the rerank store

Source = Callable[[Array], Array]  # from row numbers to their float32 vectors


class Encoded(NamedTuple):
    """Rows that are ready to be appended. A part is None where the collection has no such store."""

    codes: Array | None
    vectors: Array | None

    @classmethod
    def joined(cls, parts: Sequence["Encoded"]) -> "Encoded":
        """One or more parts end to end."""
        return cls(
            *(None if alike[0] is None else np.concatenate(alike) for alike in zip(*parts, strict=True))
        )


@dataclass(eq=False)
class Collection:
    layout: Layout
    space: Space
    store: Store | None  # None until trained
    vectors: RerankStore | None  # until trained, always there and float32
    ids: IdTable = field(default_factory=IdTable)
    supervision: Supervision = field(default_factory=Supervision)
    trained_rows: int = 0
    trains_itself: bool = True  # no caller has chosen the training data
    fits_nbits: bool = False  # each training chooses `layout.nbits` anew
    notes: dict[str, Any] = field(default_factory=dict)  # JSON values that outer packages keep in the file
    calibration: Calibration = field(default_factory=lambda: Calibration({}))  # of the store's model
    holds_decoded: bool = False  # some vectors came from another index's codes, so they are not the truth
    filters: dict[Any, Any] = field(default_factory=dict, init=False)  # dropped on a change
    # The settings and k of the latest direct search, and its call, which the next may repeat as it is.
    last_call: tuple[Any, Any, Any] = field(default=(None, None, None), init=False)
    # The index's settings and the latest call's parameters, and the two combined.
    last_params: tuple[Any, Any, Any] = field(default=(None, None, None), init=False)
    _searcher: Searcher | None = field(default=None, init=False)
    _exhaustive: ExhaustiveSearcher | None = field(default=None, init=False)

    @classmethod
    def untrained(cls, layout: Layout, space: Space | None = None) -> Self:
        space = space or Space(layout.metric, layout.d)
        return cls(layout, space, None, RerankStore("float32", space, np.zeros(layout.d, np.float32)))

    @property
    def ntotal(self) -> int:
        return self.ids.rows - self.ids.removed

    def trained_store(self, purpose: str) -> Store:
        if self.store is None:
            raise RuntimeError(f"{purpose} needs a trained index: call train first")
        return self.store

    def searcher(self) -> Searcher:
        """Valid until the collection changes. Readers that race each make their own."""
        if self.store is None:
            return self.exhaustive()
        if self._searcher is None:
            around = Surroundings(self.space, self.vectors, self.ntotal, self.ids.explicit, self.calibration)
            self._searcher = self.store.searcher(around)
        return self._searcher

    def exhaustive(self) -> ExhaustiveSearcher:
        """As `searcher`, for a collection with a rerank store."""
        if self._exhaustive is None:
            assert self.vectors is not None
            live = self.ids.live_rows() if self.store is None else None
            self._exhaustive = ExhaustiveSearcher(self.vectors, self.ids.explicit, live)
        return self._exhaustive

    def _forget_searches(self) -> None:
        self.filters.clear()
        self.last_call = None, None, None
        self._searcher = self._exhaustive = None

    def encode(self, x: Array) -> Encoded:
        return self._encode(len(x), x.__getitem__, None)

    def _encode(
        self, count: int, take: Callable[[slice], Array], kept: Callable[[slice], Array] | None
    ) -> Encoded:
        """Codes for the vectors that `take` gives, and rerank rows: from `kept` if given, else encoded."""
        store, vectors = self.store, self.vectors

        def encode(part: slice) -> Encoded:
            x = take(part)
            codes = None if store is None else store.encode(self.space.apply(x))
            if vectors is None:
                return Encoded(codes, None)
            return Encoded(codes, vectors.encode(x) if kept is None else vectors.convert(kept(part)))

        if count <= CHUNK:
            return encode(slice(0, count))
        shapes = [None if like is None else (count, like.shape[1]) for like in encode(slice(0, 1))]
        whole = Encoded(*(shape and aligned_zeros(shape, np.uint8) for shape in shapes))

        def fill(part: slice) -> None:
            for into, piece in zip(whole, encode(part), strict=True):
                if into is not None:
                    into[part] = piece

        map_chunks(fill, count, CHUNK, "Encoding")
        return whole

    def encoded(self, rows: Array) -> Encoded:
        """A copy of what is stored for these live rows."""
        return Encoded(*(None if part is None else part.codes(rows) for part in (self.store, self.vectors)))

    def check_room(self, count: int) -> None:
        checks.integer(self.ids.rows + count, "ntotal", 0, checks.MAX_ROWS)

    def append(
        self,
        encoded: Encoded,
        ids: Array,
        keys: pa.Array | None = None,
        columns: pa.Table | None = None,
        replaced: Array = NO_ROWS,
    ) -> None:
        """All of the rows or, on an error, none. The collection may keep the arrays of `encoded`.

        The distinct live rows in `replaced` are removed. Labels stay with the ids that come back.
        """
        table = self.ids
        before = table.rows, table.next_id, table.columns
        self.check_room(len(ids))
        supervision = self._prepare_removal(replaced, ids) if len(replaced) else self.supervision
        self._forget_searches()
        try:
            if len(ids):
                table.append(ids, keys, columns)
                self._append_rows(encoded)
        except BaseException:
            table.roll_back(*before)
            if self.vectors is not None:
                self.vectors.truncate(table.rows)
            raise
        if len(replaced):
            self._remove(replaced, supervision)

    def _append_rows(self, encoded: Encoded) -> None:
        if self.vectors is not None and encoded.vectors is not None:
            self.vectors.append(encoded.vectors)
        if self.store is not None and encoded.codes is not None:
            self.store.append(encoded.codes)  # last, because it cannot be taken back

    def remove(self, rows: Array) -> None:
        """Tombstone distinct live rows."""
        self._remove(rows, self._prepare_removal(rows, NO_ROWS))

    def _prepare_removal(self, rows: Array, returning_ids: Array) -> Supervision:
        """Allocates what removing needs, and returns the labels that will be left."""
        self.ids.prepare_removal()
        ids = self.ids.ids_of(rows)
        return self.supervision.without(ids[~np.isin(ids, returning_ids)] if len(returning_ids) else ids)

    def _remove(self, rows: Array, supervision: Supervision) -> None:
        self._forget_searches()
        if self.store is not None:
            self.store.remove(rows)
        self.ids.remove(rows)
        self.supervision = supervision

    def decode(self, encoded: Encoded) -> Array:
        """The best float32 vectors that these rows allow, in the user's space."""
        if self.vectors is not None and encoded.vectors is not None:
            return self.vectors.decode(encoded.vectors)
        assert encoded.codes is not None
        return self.space.invert(self.trained_store("decoding").decode(encoded.codes))

    def reconstruct(self, rows: Array) -> Array:
        def decode(some: Array) -> Array:
            if self.vectors is None:
                return self.decode(self.encoded(some))
            return self.decode(Encoded(None, self.vectors.codes(some)))

        return map_rows(decode, rows, CHUNK)

    def reconstruct_one(self, row: int) -> Array:
        if self.vectors is None and self.space.matrix is None and self.store is not None:
            return self.store.decode_row(row)
        return self.reconstruct(np.array([row]))[0]

    def standalone_size(self) -> int:
        """Before training, the least that it can turn out to be."""
        if self.store is not None:
            return self.store.code_size + (0 if self.vectors is None else self.vectors.row_bytes)
        kind = first_rerank_kind(self.layout)
        rerank_bytes = 0 if kind is None else RerankStore(kind, self.space, self.space.origin).row_bytes
        return store_class(self.layout).least_code_size(self.layout) + rerank_bytes

    def split_standalone(self, codes: Any) -> Encoded:
        """A checked copy of the user's standalone codes."""
        store, codes = self.trained_store("reading codes"), np.asarray(codes)
        size = self.standalone_size()
        if self.layout.manages_lists and codes.ndim == 2 and self.vectors is not None:
            # The lists may have changed since these codes were made, and with them the codes' length.
            is_possible = codes.shape[1] - self.vectors.row_bytes in possible_code_sizes(self.layout)
            size = codes.shape[1] if is_possible else size
        if codes.dtype != np.uint8 or codes.shape[1:] != (size,):
            raise ValueError(f"codes must be uint8 (n, {size}), not {codes.dtype} {codes.shape}")
        if self.vectors is None:
            codes = codes.copy()
            store.check_codes(codes)
            return Encoded(codes, None)
        own, rest = (part.copy() for part in np.split(codes, [size - self.vectors.row_bytes], axis=1))
        self.vectors.check_codes(rest)
        if self.layout.manages_lists:
            return Encoded(None, rest)
        store.check_codes(own)
        return Encoded(own, rest)

    def completed(self, encoded: Encoded) -> Encoded:
        """With codes for these rerank rows, if they have none."""
        if encoded.codes is not None or encoded.vectors is None:
            return encoded
        rows = encoded.vectors
        return self._encode(len(rows), lambda part: self.decode(Encoded(None, rows[part])), rows.__getitem__)

    def emptied(self) -> Self:
        """The same model with no rows and no labels."""
        return replace(
            self,
            store=None if self.store is None else self.store.emptied(),
            vectors=None if self.vectors is None else self.vectors.emptied(),
            ids=IdTable(),
            supervision=self.supervision.emptied(),
        )

    def compacted(self) -> Self:
        """A copy without the removed rows."""
        rows = self.ids.live_rows()
        result = replace(self.emptied(), ids=self.ids.subset(rows), supervision=self.supervision)
        if len(rows):
            result._append_rows(self.encoded(rows))
        return result

    def renumbered(self) -> Self:
        """As `compacted`, but each item's id becomes its new row. Keys, columns and labels follow it."""
        old = self.ids
        live = old.live_rows()
        result = self.compacted()
        result.ids = IdTable()
        if len(live):
            result.ids.append(*old.entries(live)._replace(ids=np.arange(len(live))))
        result.supervision = self.supervision.renumbered(lambda ids: live.searchsorted(old.newest_rows(ids)))
        return result

    def with_rerank(self, kind: str, source: Source) -> Self:
        """The live rows with a new rerank store of this kind, made from the vectors that `source` gives."""
        result = replace(self.compacted(), layout=self.layout._replace(rerank=kind))
        if self.store is not None:
            live = self.ids.live_rows()
            sample = (
                source(sample_rows(live, _CENTRING_ROWS, np.random.default_rng(0)))
                if len(live)
                else self.space.origin[None]
            )
            result.vectors = vectors = RerankStore(kind, self.space, choose_centre(kind, sample))
            if len(live):
                vectors.append(map_rows(lambda rows: vectors.encode(source(rows)), live, CHUNK))
        return result

    def originals(self, purpose: str, vectors: Any = None) -> Source:
        """The live rows' vectors: the user's, in the order of `index.ids`, or else the rerank store's."""
        if vectors is not None:
            given, live = checks.vectors(vectors, self.layout.d, "vectors"), self.ids.live_rows()
            if len(given) != len(live):
                raise ValueError(
                    f"vectors must have a row for each of the {len(live):,} items, in the order of "
                    f"index.ids, not {len(given):,} rows"
                )
            return lambda rows: given[np.searchsorted(live, rows)]
        if self.vectors is None and self.ntotal:
            raise ValueError(
                f"{purpose} needs the original vectors, and this index holds only codes: pass them as "
                'vectors=, in the order of index.ids, or create the index with rerank="sq8"'
            )
        return self.reconstruct

    def retrained(
        self, source: Source, x: Array | None = None, space: Space | None = None, expected_rows: int = 0
    ) -> Self:
        """The live rows under a new model, trained on `x` or else on themselves, in `space` if given."""
        layout, space, live = self.layout, space or self.space, self.ids.live_rows()
        rng = np.random.default_rng(layout.seed)
        if x is None:
            most = _RETRAINING_VALUES // layout.d
            seen = (
                live
                if len(live) <= most
                else sample_rows(np.delete(live, held_out_rows(len(live))), most, rng)
            )
            x = map_rows(source, seen, CHUNK)
        mapped = space.apply(x) if space.is_identity else map_rows(space.apply, x, CHUNK)
        if self.fits_nbits:
            layout = with_fitted_nbits(layout, mapped)
        store = store_class(layout).train(layout, mapped, max(len(x), len(live), expected_rows))
        if self.store is not None and len(live):
            result = self.reencoded(source, space, store)
        else:  # the rerank store is made now, to suit the data
            result = replace(self, space=space, store=store, vectors=None, ids=self.ids.subset(live))
            if kind := first_rerank_kind(layout):
                result.vectors = RerankStore(
                    kind, space, choose_centre(kind, sample_rows(x, _CENTRING_ROWS, rng))
                )
            if len(live):
                result._append_rows(result._encode(len(live), lambda part: source(live[part]), None))
        result.layout = layout
        result.calibration = self.calibration.outdated()
        result.trained_rows = max(len(x), len(live), expected_rows)
        return result

    def retrained_with(
        self, encoded: Encoded, ids: Array, keys: pa.Array | None, columns: pa.Table | None, replaced: Array
    ) -> Self:
        """As `append` and then `retrained` on the rerank store's vectors, but leaving this one as it is."""
        assert self.vectors is not None
        grown = replace(self, store=None, ids=self.ids.copy(), vectors=self.vectors.copy())
        grown.append(encoded, ids, keys, columns, replaced)
        grown.store = self.store  # only to show that the rerank rows are rounded already
        return grown.retrained(grown.reconstruct)

    def reencoded(self, source: Source, space: Space, store: Store | None) -> Self:
        """The live rows in `space` and in the empty `store`. Rerank rows are never rounded a second time."""
        live, old = self.ids.live_rows(), self.vectors
        result = replace(
            self, space=space, store=store, vectors=None, calibration=self.calibration.outdated()
        )
        # A mapped store may be larger than memory, so it stays where it is, removed rows and all.
        shared = old is not None and space is self.space and (old.is_mapped or not self.ids.removed)
        if old is not None and not shared:
            result.vectors = old.emptied(space)
        result.ids = self.ids.copy() if shared and len(live) else self.ids.subset(live)
        if len(live):
            kept = None if old is None else lambda part: old.codes(live[part])
            encoded = result._encode(len(live), lambda part: source(live[part]), kept)
            if result.ids.removed and store is not None and encoded.codes is not None:
                self._fill(store, encoded.codes)
            else:
                result._append_rows(encoded)
        if old is not None and shared:
            result.vectors = old.copy() if len(live) else old.emptied()
        return result

    def _fill(self, store: Store, codes: Array) -> None:
        """Append the live rows' codes to an empty store, under their numbers here."""
        if not self.ids.removed:
            store.append(codes)
            return
        store.append(codes[np.cumsum(self.ids.live) - 1])  # any code will do for a tombstone
        store.remove(np.flatnonzero(~self.ids.live))

    def with_store(self, store: Store, codes: Array) -> Self:
        """The same rows in the empty `store`, given the live rows' codes for it."""
        self._fill(store, codes)
        return replace(self, store=store)

    def model(self) -> Tree:
        """All that must be equal for two collections to exchange encoded rows."""
        return {
            "space": self.space.tree(),
            "store": {} if self.store is None else self.store.model(),
            "rerank": {} if self.vectors is None else self.vectors.model(),
        }

    def can_take_vectors_of(self, other: "Collection") -> bool:
        """Whether to merge by encoding anew, since lists that an index manages change as it is filled."""
        mine, theirs = (c.layout._replace(seed=0, nbits=0) for c in (self, other))
        return mine.manages_lists and mine == theirs and equal_trees(self.space.tree(), other.space.tree())

    def same_model(self, other: "Collection") -> bool:
        mine, theirs = (c.layout._replace(seed=0, nlist=c.layout.nlist is None) for c in (self, other))
        return mine == theirs and equal_trees(self.model(), other.model())

    def tree(self) -> Tree:
        """The rows come first, so that a batch job can write them, tune on them, and then write the rest."""
        return {
            "layout": self.layout._asdict(),
            "trained_rows": self.trained_rows,
            "trains_itself": self.trains_itself,
            "fits_nbits": self.fits_nbits,
            "ids": self.ids.tree(),
            "store": {} if self.store is None else self.store.content(),
            "rerank": {} if self.vectors is None else self.vectors.content(self.ids.live),
            "model": self.model(),
            "supervision": self.supervision.tree(),
            "notes": self.notes,
            "calibration": self.calibration.tree(),
            "holds_decoded": self.holds_decoded,
        }

    @classmethod
    def restore(cls, tree: Tree, layout: Layout) -> Self:
        # Every row takes a byte somewhere, so a small file cannot ask for much memory.
        model, ids = tree["model"], IdTable.restore(tree["ids"], min(tree_bytes(tree), checks.MAX_ROWS))
        space = Space.restore(model["space"], layout.metric, layout.d)
        store = vectors = None
        if model["store"]:
            store = store_class(layout).restore(layout, model["store"], tree["store"], ids.live)
        if kind := "float32" if store is None else layout.rerank:
            vectors = RerankStore.restore(model["rerank"], tree["rerank"], kind, space, ids.rows)
        supervision = Supervision.restore(tree["supervision"], layout.d)
        trained_rows = checks.integer(tree["trained_rows"], "trained_rows", 0)
        trains_itself = bool(tree["trains_itself"])
        result = cls(layout, space, store, vectors, ids, supervision, trained_rows, trains_itself)
        # Version 1 has none of these.
        result.notes = dict(tree.get("notes", {}))
        result.fits_nbits = bool(tree.get("fits_nbits"))
        result.holds_decoded = bool(tree.get("holds_decoded"))
        if "calibration" in tree:
            result.calibration = Calibration.restore(tree["calibration"], layout.d)
        return result
