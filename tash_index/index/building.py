"""`build`: from vectors to a tuned index, with every choice made for the caller."""

from typing import Any

from ..base import checks, progress
from ..base.metrics import checked_metric
from ..operations.tuning import checked_target, choose_rerank
from ..stores.rerank import VALUE_TYPES
from .index import TASHIndex


def build(
    x: Any,
    metric: str | int = "l2",
    target_recall: float = 0.95,
    *,
    k: int = 10,
    ids: Any = None,
    queries: Any = None,
    seed: int = 0,
    verbose: bool = False,
) -> TASHIndex:
    """Inverted lists over `x`, with the smallest rerank store and cheapest settings that reach the recall.

    Pass `queries` if they will not look like the rows of `x`.
    """
    x, target, k = checks.vectors(x), checked_target(target_recall), checks.integer(k, "k")
    checks.integer(len(x), "the number of vectors")
    queries = None if queries is None else checks.vectors(queries, x.shape[1], "queries")
    kinds = list(VALUE_TYPES)
    with progress.shown(verbose):
        # Neighbours crowd closer in all of x than in the sample that chose the store, so it may fall short.
        for kind in kinds[kinds.index(choose_rerank(x, checked_metric(metric), target, k)) :]:
            index = TASHIndex(x.shape[1], nlist="auto", metric=metric, rerank=kind, seed=seed)
            index.train(x)
            index.add(x) if ids is None else index.add_with_ids(x, ids)
            if index.tune(target, k, queries=queries, vectors=x, warn=kind == kinds[-1]):
                break
    index.verbose = verbose
    return index
