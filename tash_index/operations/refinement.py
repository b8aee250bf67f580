"""Refining a collection from labelled pairs, behind a guard, and undoing that. The old one never changes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..base.arrays import Array, sample_rows
from ..base.parallel import map_rows, serial_blas
from ..collection.collection import CHUNK, Collection, Source
from ..collection.ids import IdTable
from ..collection.layout import store_class
from ..collection.supervision import Model, checked_answers
from ..encoder.pairs.guard import judge
from ..encoder.pairs.linear_map import Items, LinearMap, PairModel
from ..encoder.space import Space
from ..storage import Stream, Tree
from ..stores.protocol import Layout, Store

_SAMPLE_ROWS = 4096
_RANDOM_PAIRS = 2000
# The guard's significance level runs between these with the new labels' share, as does the harm they can do.
_LEVEL_FOR_FEW, _LEVEL_FOR_ALL = 0.03, 0.002
_NOISE = 5.0  # the AUC estimates differ by chance by about this times (1 − AUC) / √labels


@dataclass(frozen=True)
class RefineReport:
    """`auc_before` and `auc_after`: held-out estimates of how often a similar pair is nearer than another."""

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
        restored = replace(collection.reencoded(source, space, store), trained_rows=old.trained_rows)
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
    rows = sample_rows(collection.ids.live_rows(), _SAMPLE_ROWS, rng)
    return PairModel(source(rows), collection.layout.metric, rng)


def items_of(model: PairModel, table: IdTable, source: Source, ids: Array) -> tuple[Items, Array]:
    """The distinct items among `ids`, and each id's place in them. A shared id means its newest item."""
    distinct, places = np.unique(ids, return_inverse=True)
    return model.items(source(table.newest_rows(distinct))), places.reshape(ids.shape)


def _learn(collection: Collection, source: Source) -> tuple[LinearMap | None, RefineReport]:
    table, supervision = collection.ids, collection.supervision
    rng, labels = np.random.default_rng(collection.layout.seed), supervision.labels()
    order = np.lexsort((rng.random(len(labels[0])), labels[2]))  # a user's list may be sorted by answer
    pairs, similar, batches = (part[order] for part in labels)
    seen = int(np.count_nonzero(batches <= supervision.learned))
    new, counts = similar[seen:], (len(pairs), len(pairs) - seen)
    if new.all() or not new.any():
        lack = f"{'dis' * int(new.all())}similar pairs among the new labels" if len(new) else "new labels"
        return None, RefineReport(*counts, None, None, True, f"there are no {lack}")

    some = table.ids_of(sample_rows(table.live_rows(), _RANDOM_PAIRS // 4, rng))
    pairs = np.r_[pairs, rng.choice(some, (_RANDOM_PAIRS, 2))]
    model = pair_model(collection, source)
    items, edges = items_of(model, table, source, pairs)
    verdict = judge(
        model, items, edges, similar, seen, _nearness(collection, source, np.unique(pairs), edges)
    )
    before, after = verdict.auc_before, verdict.auc_after
    if verdict.p_value > _LEVEL_FOR_FEW * (_LEVEL_FOR_ALL / _LEVEL_FOR_FEW) ** (len(new) / len(similar)):
        reason = "the new labels are too few or too noisy to tell from chance"
    elif after <= before - _NOISE * (1 - before) / len(new) ** 0.5:
        reason = "it explains the new labels better than a new one"
    else:
        weights = model.learn(items, edges[: len(similar)], similar, verdict.weights)
        return model.linear_map(weights), RefineReport(*counts, before, after, False, "the labels hold up")
    return None, RefineReport(*counts, before, after, True, reason)


def _nearness(collection: Collection, source: Source, ids: Array, edges: Array) -> Array:
    """How near the index now puts each pair of `ids`."""
    points = map_rows(
        lambda rows: collection.space.apply(source(rows)), collection.ids.newest_rows(ids), CHUNK
    )

    def measure(some: Array) -> Array:
        a, b = points[some.T].astype(np.float64)
        return (-np.square(a - b) if collection.layout.metric == "l2" else a * b).sum(axis=1)

    return map_rows(measure, edges, CHUNK)


def _space(layout: Layout, learned: LinearMap | None) -> Space:
    if learned is None:
        return Space(layout.metric, layout.d)
    with serial_blas():
        return Space(layout.metric, layout.d, learned.matrix(), learned.origin)


def _moved(collection: Collection, source: Source, space: Space) -> Collection:
    """The collection in another space. An untrained one stays untrained, and so exact."""
    if collection.store is None:
        return collection.reencoded(source, space, None)
    if not collection.ntotal:
        raise RuntimeError("undo_refine must train again here, which needs vectors: call add first")
    return collection.retrained(source, space=space)


def _saved(store: Store | None) -> Tree:
    if store is None:
        return {}
    content = {
        name: np.zeros(part.shape, part.dtype) if isinstance(part, Stream) else part
        for name, part in store.emptied().content().items()
    }
    return {"model": store.model(), "content": content}
