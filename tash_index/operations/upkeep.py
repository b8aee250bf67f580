"""What an index does for itself as it changes: training, retraining, compacting, and warning of decay."""

import warnings
from typing import NamedTuple

from ..base.arrays import Array
from ..collection.collection import Collection, Encoded
from ..stores.protocol import Store

_ROWS_TO_TRAIN = 4096  # with a rerank store, which lets the index retrain as it grows
_ROWS_TO_TRAIN_ONCE = 20_000  # without one
_ROWS_PER_LIST = 16
_GROWTH_TO_RETRAIN = 4
_GROWTH_TO_WARN = 100
_AMPLE_TRAINING = 20_000
_MISFIT = 2.0  # as a ratio of squared distances
_MOST_MISFIT = 12.0  # what one row can count for
_JUDGED_SINGLY = 64
_WINDOW = 512  # rows whose fit is judged together
_DRIFTED_SHARE = 0.1
_REMOVED_SHARE = 0.25


class DecayWarning(UserWarning):
    """The index has outgrown or drifted from its training, and cannot or may not retrain itself."""


def _misfit(store: Store, codes: Array) -> float:
    """The rows' mean misfit. A bad one is judged again row by row, because a few outliers are no drift."""
    mean = store.misfit(codes[:: len(codes) // _WINDOW + 1])
    if mean <= _MISFIT:
        return mean
    some = codes[:: len(codes) // _JUDGED_SINGLY + 1]
    return sum(min(store.misfit(code[None]), _MOST_MISFIT) for code in some) / len(some)


class Upkeep(NamedTuple):
    """What has been seen of the rows added under one trained model."""

    drifted_rows: int = 0
    window_rows: int = 0
    window_misfit: float = 0.0
    warned: bool = False

    def after(self, collection: Collection, encoded: Encoded) -> "Upkeep":
        """With these rows seen too."""
        codes = encoded.codes
        if collection.store is None or codes is None or not len(codes):
            return self
        rows = self.window_rows + len(codes)
        misfit = self.window_misfit + len(codes) * _misfit(collection.store, codes)
        if rows < _WINDOW:
            return Upkeep(self.drifted_rows, rows, misfit, self.warned)
        return Upkeep(self.drifted_rows + rows * bool(misfit > _MISFIT * rows), warned=self.warned)

    def _drifted(self, ntotal: int) -> bool:
        return self.drifted_rows > _DRIFTED_SHARE * ntotal

    def wants_training(self, collection: Collection, ntotal: int) -> bool:
        """Whether the index should train itself once it has `ntotal` rows."""
        layout = collection.layout
        if collection.store is None:
            least = _ROWS_TO_TRAIN if layout.rerank else _ROWS_TO_TRAIN_ONCE
            return ntotal >= max(least, _ROWS_PER_LIST * layout.nlist if isinstance(layout.nlist, int) else 0)
        if not collection.trains_itself or collection.vectors is None:
            return False
        return ntotal >= _GROWTH_TO_RETRAIN * collection.trained_rows or self._drifted(ntotal)

    def warned_of_decay(self, collection: Collection, ntotal: int) -> "Upkeep":
        """Warns if there is cause, once per model."""
        trained = collection.trained_rows
        if self.warned or collection.store is None:
            return self
        if self._drifted(ntotal):
            cause = f"{self.drifted_rows:,} vectors lie far from the data that this index was trained on"
        elif ntotal > _GROWTH_TO_WARN * trained and (
            trained < _AMPLE_TRAINING or collection.layout.nlist == "auto"
        ):
            cause = f"this index was trained on {trained:,} vectors and has grown to {ntotal:,}"
        else:
            return self
        cure = "retrain()" if collection.vectors is not None else "retrain(vectors=...)"
        warnings.warn(f"{cause}, which costs recall or speed: call {cure}", DecayWarning, stacklevel=5)
        return self._replace(warned=True)


def wants_compacting(collection: Collection) -> bool:
    """Never while the rerank store is mapped: it may be larger than memory."""
    mapped = collection.vectors is not None and collection.vectors.is_mapped
    return collection.ids.removed > _REMOVED_SHARE * collection.ids.rows and not mapped
