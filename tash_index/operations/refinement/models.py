"""Taking in a user's labels, putting what they teach in place, and going back."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...base import checks
from ...base.arrays import Array, sample_rows
from ...base.parallel import serial_blas
from ...collection.answers import check_item_pairs, check_query_rows, checked_answers
from ...collection.collection import Collection, Source
from ...collection.ids import IdTable
from ...collection.layout import store_class
from ...collection.supervision import Model
from ...encoder.pairs.linear_map import LinearMap
from ...encoder.space import ScoreScale, Space
from ...search.parameters import SearchParameters
from ...search.pipeline import Search
from ...storage import Stream, Tree
from ...stores.protocol import Layout, Store
from ..graph import neighbours_of
from .clicks import carried_over, learn_query_map
from .items import learn_item_map
from .report import RefineReport
from .scores import RANKS, SAMPLE_QUERIES, matching_scale


def refine(
    collection: Collection, pairs: Any, similar: Any, queries: Any = None, vectors: Any = None
) -> tuple[Collection, RefineReport]:
    taught, missing = with_answers(collection, pairs, similar, queries)
    source = collection.originals("refine", vectors)
    refined, report = (_from_pairs if queries is None else _from_clicks)(taught, source)
    return refined, replace(report, missing=missing)


def with_answers(
    collection: Collection, pairs: Any, similar: Any, queries: Any = None
) -> tuple[Collection, int]:
    """The collection with the user's answers in its log, and how many were about items that are gone."""
    pairs, answers = checked_answers(pairs, similar)
    supervision = collection.supervision
    if queries is None:
        check_item_pairs(pairs, answers)
        present = _are_present(collection.ids, pairs)
        supervision = supervision.answered(pairs[present], answers[present])
    else:
        queries = checks.vectors(queries, collection.layout.d, "queries")
        check_query_rows(pairs, queries)
        present = _are_present(collection.ids, pairs[:, 1:])
        clicks = supervision.clicks.clicked(queries, pairs[present], answers[present])
        supervision = replace(supervision, clicks=clicks)
    return replace(collection, supervision=supervision), int(np.count_nonzero(~present))


def _are_present(table: IdTable, ids: Array) -> Array:
    """bool (m,): whether the table has all ids in each row of (m, c). One that it never had is an error."""
    absent = (table.newest_rows(ids.flatten()) < 0).reshape(ids.shape)
    if (unheard_of := absent & (ids >= table.next_id)).any():
        pair, side = np.argwhere(unheard_of)[0]
        raise ValueError(f"id {ids[pair, side]} in pair {pair} is not in the index")
    return absent.sum(axis=1) == 0


def _from_pairs(collection: Collection, source: Source) -> tuple[Collection, RefineReport]:
    supervision = collection.supervision
    space = collection.space
    with serial_blas():
        new_map, report = learn_item_map(collection, source)
    if new_map is None:
        if supervision.last_batch > supervision.offered:
            supervision = supervision.checkpointed(None, space.query_map).considered(is_learned=False)
        return replace(collection, supervision=supervision), report

    refined = _moved(collection, source, _space(collection.layout, new_map))
    refined.space.scale = _scale_between(collection, refined, source)
    store = _saved(collection.store)
    old = Model(supervision.map, space.scale, store, collection.trained_rows, refined.trained_rows)
    supervision = supervision.checkpointed(old, space.query_map).considered(is_learned=True)
    with serial_blas():
        space = refined.space.with_query_map(carried_over(collection, refined))
    return replace(refined, space=space, supervision=replace(supervision, map=new_map)), report


def _from_clicks(collection: Collection, source: Source) -> tuple[Collection, RefineReport]:
    supervision = collection.supervision
    space = collection.space
    with serial_blas():
        query_map, report = learn_query_map(collection, source)
    if query_map is None and supervision.clicks.last_batch == supervision.clicks.offered:
        return collection, report
    clicks = supervision.clicks.considered(is_learned=query_map is not None)
    supervision = replace(supervision.checkpointed(None, space.query_map), clicks=clicks)
    space = space.with_query_map(query_map or space.query_map)
    return replace(collection, space=space, supervision=supervision), report


def undo(collection: Collection, vectors: Any = None) -> Collection:
    if not collection.supervision.history:
        raise RuntimeError("there is no refinement to undo")
    before = collection.supervision.history[-1]
    restored = collection if before.model is None else _with_model(collection, before.model, vectors)
    space = restored.space.with_query_map(before.clicks.query_map)
    return replace(restored, space=space, supervision=collection.supervision.undone())


def _with_model(collection: Collection, old: Model, vectors: Any) -> Collection:
    layout = collection.layout
    source = collection.originals("undo_refine", vectors)
    space = _space(layout, old.map, old.scale)
    if not old.store or old.successor_rows != collection.trained_rows:
        return _moved(collection, source, space)
    store = store_class(layout).restore(layout, old.store["model"], old.store["content"], np.ones(0, bool))
    return replace(collection.reencoded(source, space, store), trained_rows=old.trained_rows)


def _space(layout: Layout, learned: LinearMap | None, scale: ScoreScale | None = None) -> Space:
    if learned is None:
        return Space(layout.metric, layout.d)
    with serial_blas():
        return Space(layout.metric, layout.d, learned.matrix(), learned.origin, scale)


def _moved(collection: Collection, source: Source, space: Space) -> Collection:
    """The collection in another space. An untrained one stays untrained, and so exact."""
    if collection.store is None:
        return collection.reencoded(source, space, None)
    if not collection.ntotal:
        raise RuntimeError("undo_refine must train again here, which needs vectors: call add first")
    return collection.retrained(source, space=space)


def _scale_between(old: Collection, new: Collection, source: Source) -> ScoreScale | None:
    """Puts the scores of the items' neighbours in `new` on the scale that they have in `old`."""
    live = old.ids.live_rows()
    places = sample_rows(np.arange(len(live)), SAMPLE_QUERIES, np.random.default_rng(0))

    def scores(collection: Collection) -> Array:
        rows = collection.ids.live_rows()  # `new` has dropped the removed rows

        def vectors(some: Array) -> Array:
            return source(live[rows.searchsorted(some)])

        return neighbours_of(Search(collection, SearchParameters()), vectors, rows[places], RANKS[-1])[0]

    return matching_scale(scores(old), scores(new), old.layout.metric)


def _saved(store: Store | None) -> Tree:
    if store is None:
        return {}
    content = {
        name: np.zeros(part.shape, part.dtype) if isinstance(part, Stream) else part
        for name, part in store.emptied().content().items()
    }
    return {"model": store.model(), "content": content}
