"""Refining a collection from labelled pairs, behind a guard, and undoing that. The old one never changes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import Array, sample_rows
from .collection import CHUNK, Collection, Source
from .encoder.pair_map import LinearMap, PairModel, Pairs, Weights
from .ids import IdTable
from .layout import store_class
from .parallel import map_chunks, map_rows, serial_blas
from .space import Space
from .storage import Stream, Tree
from .stores.protocol import Layout, Store
from .supervision import Model, checked_answers

_SAMPLE_ROWS = 4096
_FOLDS = 4
_STANDARD_ERRORS = 3.0  # above chance; coin flips pass once in 700 tries


@dataclass(frozen=True)
class RefineReport:
    """`auc_before` and `auc_after`: how often a similar held-out pair is nearer than a dissimilar one."""

    labels: int  # distinct labelled pairs in the index, all of which a new model learns from
    held_out: int  # those that the old model had not seen, on which both are judged
    auc_before: float | None  # None without held-out labels of both kinds
    auc_after: float | None
    kept_old_model: bool
    reason: str

    def __str__(self) -> str:
        verdict = "Kept the old model" if self.kept_old_model else "Refined"
        quality = "" if self.auc_after is None else f"; AUC {self.auc_before:.3f} -> {self.auc_after:.3f}"
        return f"{verdict}: {self.reason} ({self.labels:,} labels, {self.held_out:,} held out{quality})"


def refine(
    collection: Collection, pairs: Any, similar: Any, vectors: Any = None
) -> tuple[Collection, RefineReport]:
    supervision = collection.supervision.answered(*known_answers(collection.ids, pairs, similar))
    source = collection.originals("refine", vectors)
    with serial_blas():
        new_map, report = _learn(replace(collection, supervision=supervision), source)
        if new_map is None:
            has_news = supervision.last_batch > supervision.offered
            return replace(collection, supervision=supervision.refined() if has_news else supervision), report
        space = _space(collection.layout, new_map)
    refined = _moved(collection, source, space)
    old = Model(supervision.map, _saved(collection.store), collection.trained_rows, refined.trained_rows)
    return replace(refined, supervision=supervision.refined(new_map, old)), report


def undo(collection: Collection, vectors: Any = None) -> Collection:
    if not collection.supervision.history:
        raise RuntimeError("there is no refinement to undo")
    layout, old = collection.layout, collection.supervision.history[-1].model
    supervision = collection.supervision.undone()
    if old is None:
        return replace(collection, supervision=supervision)
    source, space = collection.originals("undo_refine", vectors), _space(layout, old.map)
    if old.store and old.successor_rows == collection.trained_rows:
        store = store_class(layout).restore(
            layout, old.store["model"], old.store["content"], np.ones(0, bool)
        )
        restored = replace(_reencoded(collection, source, space, store), trained_rows=old.trained_rows)
    else:
        restored = _moved(collection, source, space)
    return replace(restored, supervision=supervision)


def known_answers(table: IdTable, pairs: Any, similar: Any) -> tuple[Array, Array]:
    """The user's answers, checked, about items that exist."""
    pairs, answers = checked_answers(pairs, similar)
    if (unknown := table.newest_rows(pairs.ravel()) < 0).any():
        place = unknown.argmax()
        raise ValueError(f"id {pairs.flat[place]} in pair {place // 2} is not in the index")
    return pairs, answers


def pair_model(collection: Collection, source: Source) -> PairModel:
    rng = np.random.default_rng(collection.layout.seed)
    rows = rng.permutation(sample_rows(collection.ids.live_rows(), _SAMPLE_ROWS, rng))
    return PairModel(source(rows), collection.layout.metric, rng)


def describe(model: PairModel, table: IdTable, source: Source, pairs: Array) -> Pairs:
    """An id that several items share stands for the newest, as in `reconstruct`."""
    rows = table.newest_rows(pairs.ravel()).reshape(-1, 2)
    return Pairs.joined(map_chunks(lambda part: model.describe(*map(source, rows[part].T)), len(rows), CHUNK))


def _learn(collection: Collection, source: Source) -> tuple[LinearMap | None, RefineReport]:
    """Each new label is predicted from earlier ones alone: later questions may have depended on it."""
    labels = collection.supervision.labels()
    shuffle = np.random.default_rng(collection.layout.seed).random(len(labels[0]))
    pairs, similar, batches = (part[np.lexsort((shuffle, labels[2]))] for part in labels)
    seen = int(np.count_nonzero(batches <= collection.supervision.learned))
    truth, counts = similar[seen:], (len(pairs), len(pairs) - seen)
    if truth.all() or not truth.any():
        lack = f"{'dis' * int(truth.all())}similar pairs among the new labels" if len(truth) else "new labels"
        return None, RefineReport(*counts, None, None, True, f"there are no {lack}")

    model = pair_model(collection, source)
    described = describe(model, collection.ids, source, pairs)
    weights, folds = model.identity, np.array_split(np.arange(seen, len(pairs)), min(_FOLDS, len(truth)))
    predicted = []
    for fold in folds:
        weights = model.fit(described.take(slice(fold[0])), similar[: fold[0]], weights)
        predicted.append(_nearness(model, described.take(fold), weights))
    old = _current_nearness(collection, source, pairs[seen:])
    before, _ = _auc(np.split(old, [fold[0] - seen for fold in folds[1:]]), [similar[f] for f in folds])
    after, error = _auc(predicted, [similar[fold] for fold in folds])
    if after - 0.5 < _STANDARD_ERRORS * error:
        reason = "the new labels are too few or too noisy to tell from chance"
    elif after <= before:
        reason = "it explains the new labels at least as well"
    else:
        report = RefineReport(*counts, before, after, False, "the new model explains the labels better")
        return model.linear_map(model.fit(described, similar, weights)), report
    return None, RefineReport(*counts, before, after, True, reason)


def _nearness(model: PairModel, pairs: Pairs, weights: Weights) -> Array:
    aa, bb, ab = model.products(pairs, weights)
    if model.metric == "cosine":
        return ab / np.sqrt(np.maximum(aa * bb, 1e-24))
    return ab if model.metric == "ip" else 2 * ab - aa - bb


def _current_nearness(collection: Collection, source: Source, pairs: Array) -> Array:
    def measure(some: Array) -> Array:
        a, b = (collection.space.apply(source(collection.ids.newest_rows(ids.copy()))) for ids in some.T)
        terms = -np.square(a - b) if collection.layout.metric == "l2" else a * b
        return terms.sum(axis=1)

    return map_rows(measure, pairs, CHUNK)


def _auc(scores: list[Array], truths: list[Array]) -> tuple[float, float]:
    """The AUC over comparisons inside each fold, and its standard error if the labels were coin flips."""
    wins = comparisons = variance = 0.0
    for score, truth in zip(scores, truths, strict=True):
        others, count = np.sort(score[~truth]), int(truth.sum()) * int((~truth).sum())
        wins += sum(int(np.searchsorted(others, score[truth], side).sum()) for side in ("left", "right")) / 2
        comparisons += count
        variance += count * (len(truth) + 1) / 12
    return (wins / comparisons, variance**0.5 / comparisons) if comparisons else (0.5, np.inf)


def _space(layout: Layout, learned: LinearMap | None) -> Space:
    if learned is None:
        return Space(layout.metric, layout.d)
    with serial_blas():
        return Space(layout.metric, layout.d, learned.matrix(), learned.origin)


def _moved(collection: Collection, source: Source, space: Space) -> Collection:
    """The collection in another space. An untrained one stays untrained, and so exact."""
    if collection.store is None:
        return _reencoded(collection, source, space, None)
    if not collection.ntotal:
        raise RuntimeError("undo_refine must train again here, which needs vectors: call add first")
    return collection.retrained(source, space=space)


def _reencoded(collection: Collection, source: Source, space: Space, store: Store | None) -> Collection:
    live, old = collection.ids.live_rows(), collection.vectors
    vectors = None if old is None else old.emptied(space)
    result = replace(collection, space=space, store=store, vectors=vectors, ids=collection.ids.subset(live))
    if len(live):
        kept = None if old is None else lambda part: old.codes(live[part])
        result._append_rows(result._encode(len(live), lambda part: source(live[part]), kept))
    return result


def _saved(store: Store | None) -> Tree:
    if store is None:
        return {}
    content = {
        name: np.zeros(part.shape, part.dtype) if isinstance(part, Stream) else part
        for name, part in store.emptied().content().items()
    }
    return {"model": store.model(), "content": content}
