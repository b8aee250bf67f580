"""`build`: from vectors to a tuned index, with every choice made for the caller."""

from typing import Any

import numpy as np

from ..base import checks, progress
from ..base.metrics import checked_metric
from ..collection.columns import checked_columns
from ..collection.keys import checked_keys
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
    keys: Any = None,
    columns: Any = None,
    rerank: str | None = "auto",
    queries: Any = None,
    seed: int = 0,
    verbose: bool = False,
) -> TASHIndex:
    """Inverted lists over `x`, with the smallest rerank store and cheapest settings that reach the recall.

    `ids`, `keys` and `columns` are as in `add_with_ids`. A `rerank` other than "auto" names the store.
    Pass `queries` if they will not look like the rows of `x`.
    """
    x, target, k = checks.vectors(x), checked_target(target_recall), checks.integer(k, "k")
    checks.integer(len(x), "the number of vectors")
    queries = None if queries is None else checks.vectors(queries, x.shape[1], "queries")
    keys = None if keys is None else checked_keys(keys, len(x))
    columns = checked_columns(columns, len(x))
    kinds = [rerank]
    with progress.shown(verbose):
        if rerank == "auto":
            kinds = list(VALUE_TYPES)
            kinds = kinds[kinds.index(choose_rerank(x, checked_metric(metric), target, k)) :]
        # Neighbours crowd closer in all of x than in the sample that chose the store, so it may fall short.
        for kind in kinds:
            index = TASHIndex(x.shape[1], nlist="auto", metric=metric, rerank=kind, seed=seed)
            index.train(x)
            index.add_with_ids(x, np.arange(len(x)) if ids is None else ids, keys=keys, columns=columns)
            if index.tune(target, k, queries=queries, vectors=x, warn=kind == kinds[-1]):
                break
    index.verbose = verbose
    return index
