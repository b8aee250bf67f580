"""`tune`: calibrating inverted lists on the user's data, or finding fixed counts for a Hamming store."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ..base import checks
from ..base.arrays import Array
from ..collection.collection import Collection
from ..search.parameters import SearchParameters, checked_target
from ..stores.calibration import Calibration
from ..stores.protocol import Settings
from .calibrating import USUAL_KS, calibrate
from .rounding import MOST_LOSS, Originals, finer_kind, permitted_loss, truth_source, with_finer_rerank
from .trial import Trial

_K_FACTORS = (1.0, 1.3, 1.6, 2.0, 2.5, 3.2, 4.0, 5.0, 7.0, 10.0, 15.0, 25.0, 50.0, 100.0, 300.0, 1000.0)
_SHORTFALL = 0.006  # how far below the target fresh queries may land, at 2.5 standard errors
_NEAR_CEILING = 0.002


@dataclass(frozen=True)
class TuneReport:
    """What `tune` reached. For inverted lists, `nprobe` and `k_factor` are what a query takes on average.

    A setting is None where the index has no use for it.
    """

    target_recall: float
    recall: float
    reached: bool
    k: int
    nprobe: int | None
    nflip: int | None
    k_factor: float | None

    def __bool__(self) -> bool:
        return self.reached


def trial_for(
    collection: Collection, ks: list[int], queries: Any, vectors: Any, purpose: str = "tune"
) -> Trial:
    """From the user's unchecked `queries` and `vectors`, either of which may be None."""
    if queries is not None:
        queries = checks.vectors(queries, collection.layout.d, "queries")
        checks.integer(len(queries), "the number of queries")
    source = collection.originals(purpose, vectors)
    if vectors is None and collection.holds_decoded:
        raise ValueError(
            f"{purpose} needs the original vectors, and this index was filled with ones decoded from another "
            "index's codes: pass them as vectors=, in the order of index.ids"
        )
    return Trial(collection, ks, queries, truth_source(collection) if vectors is None else source)


def tune(
    collection: Collection, before: SearchParameters, target_recall: Any, k: Any, queries: Any, vectors: Any
) -> tuple[Collection, SearchParameters, TuneReport]:
    """The collection and settings to adopt. If the target is out of reach, they are no worse than before."""
    target = checked_target(target_recall)
    k = checks.integer(k, "k")
    if not collection.ntotal:
        raise RuntimeError("tune needs vectors to search: call add first")
    has_lists = collection.layout.nlist is not None
    settings = SearchParameters(target_recall=target if has_lists else None)
    if collection.store is None or collection.ntotal == 1:
        return collection, settings, TuneReport(target, 1.0, True, k, None, None, None)

    ks = sorted({min(each, collection.ntotal) for each in (k, *(USUAL_KS if has_lists else ()))})
    trial = trial_for(collection, ks, queries, vectors)
    while has_lists and vectors is not None and _needs_finer_rerank(collection, trial, target):
        live = collection.ids.live_rows()
        originals = Originals([(live, checks.vectors(vectors, collection.layout.d, "vectors"))])
        collection = with_finer_rerank(collection, originals)
        trial = trial_for(collection, ks, queries, vectors)
    tuned = collection
    if has_lists:
        calibration = Calibration.of(
            calibrate(collection, trial, ks), None if queries is None else trial.queries
        )
        tuned = replace(collection, calibration=calibration)
    else:
        settings = _fixed_counts(collection, trial, target, k)
    recall = float(trial.measure(settings, k, tuned).mean())
    if recall < target and (earlier := float(trial.measure(before, k).mean())) > recall:
        tuned, settings, recall = collection, before, earlier

    nprobe, k_factor, nflip = usual_counts(tuned, settings.settings, k)
    report = TuneReport(
        target,
        recall,
        recall >= target,
        k,
        nprobe if has_lists else None,
        nflip if collection.layout.nhash else None,
        k_factor if collection.vectors is not None else None,
    )
    return tuned, settings, report


def _needs_finer_rerank(collection: Collection, trial: Trial, target: float) -> bool:
    """Adding judges rounding by the items alone. Other queries can need more, to tell near copies apart."""
    vectors = collection.vectors
    if collection.layout.rerank != "auto" or vectors is None or vectors.is_mapped:
        return False
    k = min(10, trial.count)
    chosen = trial.chosen_for(k)
    if finer_kind(vectors.kind) is None:
        return False
    is_blend = trial.is_blend[chosen]
    usual, unusual = (trial.rounding_loss(some, k) for some in (chosen[~is_blend], chosen[is_blend]))
    return usual > permitted_loss(target) or unusual > MOST_LOSS


def usual_counts(collection: Collection, settings: Settings, k: int) -> tuple[int, float, int]:
    """The nprobe, k_factor and nflip that are set or, where a target decides, that it comes to on average."""
    store = collection.trained_store("searching")
    k_factor = settings.k_factor or store.default_k_factor
    if collection.calibration.ladders and settings.target_recall and settings.nprobe is None:
        step = collection.calibration.step(settings.target_recall, k)
        k_factor = settings.k_factor or max(round(step.rescored / k, 1), 1.0)
        settings = settings._replace(nprobe=max(round(step.lists), 1))
    effort = store.effort(settings)
    return (effort, k_factor, 0) if store.nlist else (0, k_factor, effort)


def _fixed_counts(collection: Collection, trial: Trial, target: float, k: int) -> SearchParameters:
    """The fewest flips, then the shortest shortlist, that reach the target or come near the best there is."""
    store = collection.trained_store("tune")
    reranks = collection.vectors is not None
    factors = [
        factor for factor in _K_FACTORS if factor == 1 or (reranks and k * factor < 4 * collection.ntotal)
    ]
    flips = range(store.effort(Settings(nflip=checks.MAX_NBITS)) + 1)

    def settings(nflip: int, factor: float) -> SearchParameters:
        return SearchParameters(None, factor if reranks else None, nflip if collection.layout.nhash else None)

    @cache
    def recalls(nflip: int, factor: float) -> Array:
        return trial.measure(settings(nflip, factor), k)

    def first(reaches: Callable[[Array], bool]) -> SearchParameters | None:
        if not reaches(recalls(flips[-1], factors[-1])):
            return None
        nflip = next(nflip for nflip in flips if reaches(recalls(nflip, factors[-1])))
        return settings(nflip, next(factor for factor in factors if reaches(recalls(nflip, factor))))

    def is_assured(found: Array) -> bool:
        luck = 2.5 * found.std() / math.sqrt(len(found))
        return bool(found.mean() - max(0.0, luck - _SHORTFALL) >= target)

    ceiling = recalls(flips[-1], factors[-1]).mean()
    goal = ceiling if ceiling >= target else ceiling - _NEAR_CEILING
    return (
        first(is_assured)
        or first(lambda found: bool(found.mean() >= goal))
        or settings(flips[-1], factors[-1])
    )
