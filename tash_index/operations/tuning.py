"""Finding the cheapest search settings that reach a recall."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ..base import checks, progress
from ..base.arrays import Array, held_out_rows, sample_rows
from ..base.metrics import Metric
from ..collection.collection import Collection, Encoded, Source
from ..encoder.space import Space
from ..search.parameters import SearchParameters
from ..search.pipeline import Search, effort
from ..stores.lists.store import InvertedStore
from ..stores.rerank import VALUE_TYPES, RerankStore, choose_centre
from .exact import Truth, exact_neighbours

_QUERIES = 1000
_K_FACTORS = (1.0, 1.3, 1.6, 2.0, 2.5, 3.2, 4.0, 5.0, 7.0, 10.0, 15.0, 25.0, 50.0, 100.0, 300.0, 1000.0)
_USUAL_K_FACTOR = 25.0
_TRUTH_CHUNK = 1 << 14
_SHORTFALL = 0.006  # how far below the target fresh queries may land, at 2.5 standard errors
_FETCH_BYTES = 400  # what fetching and selecting one candidate costs, in bytes scanned
_NEAR_CEILING = 0.002


@dataclass(frozen=True)
class TuneReport:
    """What `tune` chose. A setting is None where the index has no use for it."""

    target_recall: float
    recall: float
    reached: bool
    k: int
    nprobe: int | None
    nflip: int | None
    k_factor: float | None

    def __bool__(self) -> bool:
        return self.reached


def checked_target(target_recall: Any) -> float:
    target = checks.real(target_recall, "target_recall", 0, 1)
    if not target:
        raise ValueError("target_recall must be above 0")
    return target


def _truth_chunks(collection: Collection, source: Source, dither: bool) -> Iterator[Array]:
    """The live rows, mapped. Rounded rows get their rounding noise back, or recall would read too high."""
    live, vectors, rng = collection.ids.live_rows(), collection.vectors, np.random.default_rng(0)
    with progress.bar("Exact neighbours", len(live)) as advance:
        for start in range(0, len(live), _TRUTH_CHUNK):
            rows = live[start : start + _TRUTH_CHUNK]
            if dither and vectors is not None:
                stored = vectors.codes(rows)
                x, steps = collection.decode(Encoded(None, stored)), vectors.rounding_steps(stored)
                if steps.any():
                    x += (rng.random(x.shape, np.float32) - np.float32(0.5)) * steps[:, None]
            else:
                x = source(rows)
            yield collection.space.apply(x)
            advance(len(rows))


def _without(own: Array, rows: Array, *columns: Array) -> list[Array]:
    """Drop from each query its own row or, where that is absent, the last."""
    order = np.argsort(rows == own[:, None], axis=1, kind="stable")[:, :-1]
    return [np.take_along_axis(column, order, 1) for column in (rows, *columns)]


class _Trial:
    """Measures the recall of settings on one set of queries."""

    def __init__(self, collection: Collection, k: int, queries: Any, vectors: Any) -> None:
        source, live = collection.originals("tune", vectors), collection.ids.live_rows()
        self._collection, self._k, self._own = collection, k, None
        rng = np.random.default_rng(collection.layout.seed)
        if queries is None:
            unseen = held_out_rows(len(live))
            self._own = live[
                sample_rows(unseen if len(unseen) >= 30 else np.arange(len(live)), _QUERIES, rng)
            ]
            self._queries = source(self._own)
        else:
            self._queries = sample_rows(
                checks.vectors(queries, collection.layout.d, "queries"), 5 * _QUERIES, rng
            )
            checks.integer(len(self._queries), "the number of queries")
        chunks = _truth_chunks(collection, source, dither=vectors is None)
        scores, places, ties = exact_neighbours(
            collection.space.apply(self._queries), chunks, k, collection.layout.metric
        )
        rows = np.where(places < 0, -1, live[places])
        if self._own is not None:
            rows, scores = _without(self._own, rows, scores)
        self._truth = Truth(scores, rows, ties)

    def measure(self, settings: SearchParameters) -> tuple[float, float]:
        """The mean recall, and what is left of it after allowing for the luck of the sample."""
        k, factor = self._k, settings.k_factor
        if self._own is None:
            found = Search(self._collection, settings).nearest(self._queries, k)[1]
        else:  # the query's own row takes one place in the results, and one in the shortlist
            wider = settings.overridden(SearchParameters(k_factor=factor and (k * factor + 1) / (k + 1)))
            found = _without(self._own, Search(self._collection, wider).nearest(self._queries, k + 1)[1])[0]
        recalls = self._truth.recalls(found, k)
        luck = 2.5 * float(recalls.std()) / math.sqrt(len(recalls))
        return float(recalls.mean()), float(recalls.mean()) - max(0.0, luck - _SHORTFALL)


def _least(reaches: Callable[[int], bool], low: int, high: int) -> int | None:
    """The least effort in [low, high] that reaches the target, to within 3%. Tries small ones first."""
    failed, effort = low - 1, low
    while not reaches(effort):
        if effort >= high:
            return None
        failed, effort = effort, min(max(2 * effort, 1), high)
    while effort - failed > max(1, effort // 32):
        middle = (failed + effort) // 2
        failed, effort = (failed, middle) if reaches(middle) else (middle, effort)
    return effort


def tune(collection: Collection, target_recall: Any, k: Any, queries: Any, vectors: Any) -> TuneReport:
    """Costs are counted in bytes read, not timed, so the choice is the same on every run."""
    target, k = checked_target(target_recall), checks.integer(k, "k")
    if not collection.ntotal:
        raise RuntimeError("tune needs vectors to search: call add first")
    store, layout, reranks = collection.store, collection.layout, collection.vectors is not None
    if store is None or collection.ntotal == 1:
        return TuneReport(target, 1.0, True, k, None, None, None)
    trial = _Trial(collection, min(k, collection.ntotal), queries, vectors)
    lists = store.nlist if isinstance(store, InvertedStore) else 0
    low, high = (
        min(lists, 1),
        effort(collection, SearchParameters(nprobe=checks.MAX_NLIST, nflip=checks.MAX_NBITS)),
    )
    factors = [f for f in _K_FACTORS if f == 1 or (reranks and k * f < 4 * collection.ntotal)]

    def settings(effort: int, factor: float) -> SearchParameters:
        return SearchParameters(
            effort if lists else None, factor if reranks else None, effort if layout.nhash else None
        )

    @cache
    def measure(effort: int, factor: float) -> tuple[float, float]:
        return trial.measure(settings(effort, factor))

    def cost(effort: int, factor: float) -> float:
        share = max(effort / lists, 2 * k * factor / collection.ntotal) if lists else 8.0 ** (effort - high)
        row_bytes = collection.vectors.row_bytes if collection.vectors is not None else 0
        return share * collection.ntotal * (layout.nbits / 8 + 4) + k * factor * (row_bytes + _FETCH_BYTES)

    def cheapest(goal: Callable[..., bool], factors: list[float]) -> tuple[int, float] | None:
        floor = _least(partial(goal, factor=factors[-1]), low, high)
        if floor is None:
            return None
        best = floor, factors[-1]
        for factor in reversed(factors[:-1]):  # a shorter shortlist never needs less effort
            limit = bisect_left(range(high + 1), cost(*best), key=partial(cost, factor=factor)) - 1
            floor = _least(partial(goal, factor=factor), floor, limit) if floor <= limit else None
            if floor is None:
                break
            best = floor, factor
        return best

    def assured(effort: int, factor: float) -> bool:
        return measure(effort, factor)[1] >= target

    usual = [factor for factor in factors if factor <= _USUAL_K_FACTOR]  # long shortlists are slow to try
    choice = cheapest(assured, usual)
    if usual != factors and (choice is None or choice[1] == usual[-1]):
        choice = cheapest(assured, factors)
    if choice is None:
        ceiling = measure(high, factors[-1])[0]
        goal = ceiling if ceiling >= target else ceiling - _NEAR_CEILING
        choice = cheapest(lambda effort, factor: measure(effort, factor)[0] >= goal, factors) or (
            high,
            factors[-1],
        )
    recall, chosen = measure(*choice)[0], settings(*choice)
    return TuneReport(target, recall, recall >= target, k, chosen.nprobe, chosen.nflip, chosen.k_factor)


def choose_rerank(sample: Array, metric: Metric, target_recall: float, k: int = 10) -> str:
    """The smallest rerank store whose rounding, on this sample, uses up little of the permitted loss."""
    space = Space(metric, sample.shape[1])
    sample = sample_rows(sample, 20_000, np.random.default_rng(0))
    queries, base = np.split(sample, [min(300, len(sample) // 2)])
    if not len(queries):
        return "float32"
    truth = exact_neighbours(space.apply(queries), [space.apply(base)], k, metric)
    *rounded, exact = VALUE_TYPES
    for kind in rounded:
        store = RerankStore(kind, space, choose_centre(kind, base))
        store.append(store.encode(base))
        found = store.rescore(space.apply(queries), truth.rows, min(k, len(base)))[1]
        if 1 - truth.recalls(found, k).mean() <= (1 - target_recall) / 2:
            return kind
    return exact
