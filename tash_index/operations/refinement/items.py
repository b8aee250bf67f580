"""Learning a map for the items from labelled pairs of them."""

from dataclasses import replace

import numpy as np

from ...base.arrays import Array, sample_rows
from ...base.parallel import map_rows
from ...collection.collection import CHUNK, Collection, Source
from ...encoder.pairs.blends import FOR_FIRST_RESULTS, FOR_WHOLE_KINDS
from ...encoder.pairs.guard import Labels, judge
from ...encoder.pairs.linear_map import Basis, LinearMap
from .report import RefineReport

_SAMPLE_ROWS = 4096
# The significance level runs between these with the new labels' share, as does the harm they can do.
_LEVEL_FOR_FEW, _LEVEL_FOR_ALL = 0.03, 0.002
# Standard errors of gain, if all labels are new. It is low, because they have beaten chance already, and
# the held-out figure comes from maps that had fewer labels than the one adopted.
_MARGIN = 0.8
_MARGIN_PER_SLIP = 10.0  # a wrong yes puts an item where the learner guessed, which flatters the new map


def basis_of(collection: Collection, source: Source) -> Basis:
    rng = np.random.default_rng(collection.layout.seed)
    rows = sample_rows(collection.ids.live_rows(), _SAMPLE_ROWS, rng)
    return Basis(source(rows), collection.layout.metric, rng)


def vectors_of(collection: Collection, source: Source, ids: Array) -> tuple[Array, Array]:
    """The vectors of the distinct `ids`, and each id's place in them. A shared id means its newest item."""
    distinct, places = np.unique(ids, return_inverse=True)
    return source(collection.ids.newest_rows(distinct)), places.reshape(ids.shape)


def learn_item_map(collection: Collection, source: Source) -> tuple[LinearMap | None, RefineReport]:
    """A map that beats the collection's own on held-out labels, if there is one."""
    pairs, similar, batches = collection.supervision.labels()
    seen = int(np.count_nonzero(batches <= collection.supervision.learned))
    order = _in_order_of_learning(pairs, similar, batches, seen, collection.layout.seed)
    new = similar[seen:]
    report = RefineReport(len(pairs), len(new))
    if not len(new):
        return None, replace(report, reason="there are no new labels")
    if new.all() or not new.any():
        lacking = "dissimilar" if new.all() else "similar"
        return None, replace(report, reason=f"there are no {lacking} pairs among the new labels")

    vectors, edges = vectors_of(collection, source, pairs[order])
    old_points = map_rows(collection.space.apply, vectors, CHUNK)
    labels = Labels(vectors, edges, similar[order])
    blend = FOR_WHOLE_KINDS if collection.layout.nlist is None else FOR_FIRST_RESULTS
    verdict = judge(basis_of(collection, source), labels, seen, old_points, blend)
    first, hits, _ = verdict.tally
    if len(first):
        auc_before, auc_after = verdict.tally.mean_auc.tolist()
        report = replace(report, auc_before=auc_before, auc_after=auc_after)
    new_share = len(new) / len(pairs)
    level = _LEVEL_FOR_FEW * (_LEVEL_FOR_ALL / _LEVEL_FOR_FEW) ** new_share
    if verdict.p_value > level or not len(first):
        return None, replace(report, reason="the new labels are too few or too noisy to tell from chance")
    if verdict.old_explains_answers:
        return None, replace(report, reason="it explains the new labels better than a new one")
    margin = new_share * (_MARGIN + _MARGIN_PER_SLIP * verdict.slips)
    report = report.decided(hits[:, 0], hits[:, 1], first.sum(), margin, "similar")
    return None if report.kept_old_model else verdict.map, report


def _in_order_of_learning(pairs: Array, similar: Array, batches: Array, seen: int, seed: int) -> Array:
    """An order for labels whose batches ascend, which leaves the first `seen` first.

    Users may sort their labels by answer, even across calls. So each batch is shuffled, together with those
    before it that hold only one answer. The pairs of one item stay together.
    """
    rounds = np.zeros(len(pairs), np.int64)
    start = seen
    for end in (np.flatnonzero(np.diff(batches, append=-1)) + 1).tolist():
        if end > seen:
            rounds[start:end] = start + 1
            if similar[start:end].any() and not similar[start:end].all():
                start = end
    owners = np.unique(pairs[:, 0], return_inverse=True)[1]
    return np.lexsort((np.random.default_rng(seed).permutation(len(pairs))[owners], rounds))
