"""What an index does for itself as it changes, so that its recall and speed hold.

Each step builds a new collection beside the old one, on which searches go on. Each is due only after a share
of the rows has changed, so its cost per row is bounded.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ..base.arrays import Array
from ..collection.collection import Collection, Encoded
from ..search.parameters import SearchParameters
from ..stores.calibration import DEFAULT_TARGET, Calibration
from ..stores.protocol import Store
from .calibrating import USUAL_KS, calibrate
from .rebalancing import imbalance_of, rebalanced
from .rounding import Originals, finer_kind, loss_above, permitted_loss, truth_source, with_finer_rerank
from .trial import Trial

_ROWS_TO_TRAIN = 4096  # with a rerank store, which lets the index retrain as it grows
_ROWS_TO_TRAIN_ONCE = 20_000  # without one
_ROWS_PER_LIST = 16
_GROWTH_TO_RETRAIN = 4
_ROWS_TO_SPLIT_INSTEAD = 1_000_000  # a model trained for this many only has its lists split as it grows
_GROWTH_TO_WARN = 100
_AMPLE_TRAINING = 20_000
_MISFIT = 2.0  # as a ratio of squared distances
_MOST_MISFIT = 12.0  # what one row can count for
_JUDGED_SINGLY = 64
_WINDOW = 512  # rows whose fit is judged together
_DRIFTED_SHARE = 0.1
_REMOVED_SHARE = 0.25
_ROUNDING_WINDOW = 256  # rows whose rounding is judged together, and whose originals are kept till then
_ROWS_TO_REBALANCE = 4096  # fewer are scanned quickly however they lie
_SHARE_TO_LOOK = 0.02  # of the rows, changed between two looks at the lists' sizes
_SHARE_TO_REBALANCE = 0.02  # of the rows that are in swollen lists, or of the lists that are emptied
_ROWS_TO_CALIBRATE = 1000  # fewer give too few queries, and are searched generously anyway
_SHARE_TO_CALIBRATE = 0.5  # of the rows, changed: as after doubling


class DecayWarning(UserWarning):
    """The index's model or rerank store no longer suits its rows, and it cannot or may not change them."""


def _misfit(store: Store, codes: Array) -> float:
    """The rows' mean misfit. A bad one is judged again row by row, because a few outliers are no drift."""
    mean = store.misfit(codes[:: len(codes) // _WINDOW + 1])
    if mean <= _MISFIT:
        return mean
    some = codes[:: len(codes) // _JUDGED_SINGLY + 1]
    return sum(min(store.misfit(code[None]), _MOST_MISFIT) for code in some) / len(some)


class Drift(NamedTuple):
    """How the rows added under one trained model fit it."""

    drifted_rows: int = 0
    window_rows: int = 0
    window_misfit: float = 0.0
    warned: bool = False

    def after(self, collection: Collection, encoded: Encoded) -> "Drift":
        """With these rows seen too."""
        codes = encoded.codes
        if collection.store is None or codes is None or not len(codes):
            return self
        rows = self.window_rows + len(codes)
        misfit = self.window_misfit + len(codes) * _misfit(collection.store, codes)
        if rows < _WINDOW:
            return Drift(self.drifted_rows, rows, misfit, self.warned)
        return Drift(self.drifted_rows + (rows if misfit > _MISFIT * rows else 0), warned=self.warned)

    def _drifted(self, ntotal: int) -> bool:
        return self.drifted_rows > _DRIFTED_SHARE * ntotal

    def wants_training(self, collection: Collection, ntotal: int) -> bool:
        """Whether the index should train itself once it has `ntotal` rows."""
        layout = collection.layout
        if collection.store is None:
            least = _ROWS_TO_TRAIN if layout.rerank else _ROWS_TO_TRAIN_ONCE
            return ntotal >= max(least, _ROWS_PER_LIST * layout.nlist if isinstance(layout.nlist, int) else 0)
        if collection.vectors is None or not (collection.trains_itself or layout.manages_lists):
            return False
        outgrown = ntotal >= _GROWTH_TO_RETRAIN * collection.trained_rows
        splits = layout.manages_lists and collection.trained_rows >= _ROWS_TO_SPLIT_INSTEAD
        return (outgrown and not splits) or self._drifted(ntotal)

    def warned_of_decay(self, collection: Collection, ntotal: int) -> "Drift":
        """Warns if there is cause, once per model."""
        trained = collection.trained_rows
        if self.warned or collection.store is None or collection.layout.manages_lists:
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


class Upkeep:
    """What has changed in one index since each step was last taken. Used under the write lock."""

    def __init__(self, drift: Drift | None = None, uncalibrated: int = 0, unbalanced: int = 0) -> None:
        self.drift = drift or Drift()
        self.uncalibrated = uncalibrated  # rows added or removed
        self.unbalanced = unbalanced
        self._has_removed = False
        self._unsplittable = 0  # rows that the last rebalancing left in swollen lists, such as copies
        self._originals: list[tuple[Array, Array]] = []
        self._unjudged = 0
        self._warned_of_rounding = False

    def note(self, added: int, removed: int) -> None:
        self.uncalibrated += added + removed
        self.unbalanced += added + removed
        self._has_removed |= removed > 0

    def remember(self, collection: Collection, rows: Array, x: Array) -> None:
        """Keep the float32 (n, d) vectors given for these int64 rows until their rounding has been judged."""
        if collection.store is None or collection.vectors is None or collection.vectors.kind == "float32":
            return
        asked = collection.layout.rerank
        is_batch = len(x) >= _ROUNDING_WINDOW  # and so is judged before the caller can change it
        if asked == "auto" or (asked == "sq8" and is_batch and not self._warned_of_rounding):
            self._originals.append((rows, x if is_batch else x.copy()))
            self._unjudged += len(x)

    def is_due(self, collection: Collection, settings: SearchParameters) -> bool:
        """Cheap enough to ask after every change."""
        if collection.store is None or collection.vectors is None:
            return wants_compacting(collection)
        return (
            self._unjudged >= _ROUNDING_WINDOW
            or self._wants_a_look(collection)
            or self._wants_calibrating(collection, settings)
            or wants_compacting(collection)
        )

    def _wants_a_look(self, collection: Collection) -> bool:
        is_large = collection.layout.manages_lists and collection.ntotal >= _ROWS_TO_REBALANCE
        return is_large and self.unbalanced >= max(_SHARE_TO_LOOK * collection.ntotal, _WINDOW)

    def _wants_calibrating(self, collection: Collection, settings: SearchParameters) -> bool:
        if (
            settings.nprobe is not None
            or not collection.layout.nlist
            or collection.ntotal < _ROWS_TO_CALIBRATE
        ):
            return False
        return (
            not collection.calibration.ladders or self.uncalibrated >= _SHARE_TO_CALIBRATE * collection.ntotal
        )

    def steps(
        self, collection: Collection, settings: SearchParameters, is_first_fill: bool = False
    ) -> Iterator[Collection]:
        """Takes the steps that are due, and yields the collection after each.

        After the first fill of a build, the lists suit the rows already, and the build calibrates them.
        """
        originals = None
        if self._unjudged >= _ROUNDING_WINDOW:
            originals = Originals(self._originals)
            self._originals = []
            self._unjudged = 0
            while self._needs_finer_rerank(collection, originals, settings.target_recall or DEFAULT_TARGET):
                yield (collection := with_finer_rerank(collection, originals))
        if is_first_fill:
            self.unbalanced = 0
            return
        if collection.store is not None and self._wants_a_look(collection):
            yield (collection := self._balanced(collection))
        is_measurable = collection.store is not None and collection.vectors is not None
        if is_measurable and self._wants_calibrating(collection, settings):
            yield (collection := _recalibrated(collection, originals))
            self.uncalibrated = 0
        if wants_compacting(collection):
            yield collection.compacted()

    def _needs_finer_rerank(self, collection: Collection, originals: Originals, target: float) -> bool:
        vectors = collection.vectors
        if vectors is None or finer_kind(vectors.kind) is None:
            return False
        if collection.layout.rerank == "auto":
            return bool(loss_above(permitted_loss(target), collection, originals))
        if loss := loss_above(1 - target, collection, originals):
            self._warned_of_rounding = True
            warnings.warn(
                f"the sq8 rerank store is too coarse for these vectors: it loses about {loss:.2f} of recall. "
                'Create the index with rerank="auto"',
                DecayWarning,
                stacklevel=6,
            )
        return False

    def _balanced(self, collection: Collection) -> Collection:
        self.unbalanced = 0
        if (imbalance := imbalance_of(collection)) is None:
            return collection
        # Lists that are still waiting for their first rows are not emptied ones.
        drops = self._has_removed and 2 * collection.ntotal >= collection.trained_rows
        crowded = imbalance.sizes[imbalance.swollen].sum() - 2 * self._unsplittable
        if crowded < _SHARE_TO_REBALANCE * collection.ntotal and not (
            drops and imbalance.emptied.mean() >= 5 * _SHARE_TO_REBALANCE
        ):
            return collection
        collection = rebalanced(collection, imbalance, drops)
        after = imbalance_of(collection) or imbalance
        self._unsplittable = int(after.sizes[after.swollen].sum())
        self._has_removed = False
        return collection


def _recalibrated(collection: Collection, originals: Originals | None) -> Collection:
    """For the same k and queries as before."""
    earlier = collection.calibration
    ks = sorted({min(k, collection.ntotal) for k in (*USUAL_KS, *earlier.ladders)})
    source = truth_source(collection)
    trial = Trial(
        collection, ks, earlier.queries, source if originals is None else originals.source(collection, source)
    )
    return replace(collection, calibration=Calibration(calibrate(collection, trial, ks), earlier.queries))
