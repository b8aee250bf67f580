"""`build`: from vectors to a tuned index, with every choice made for the caller."""

from typing import Any

from ..base import checks, progress
from ..collection.columns import checked_columns
from ..collection.keys import checked_keys
from ..search.parameters import checked_target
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
    """Inverted lists over `x`, with the smallest rerank store that reaches the recall, calibrated on `x`.

    `ids`, `keys` and `columns` are as in `add_with_ids`. A `rerank` other than "auto" names the store.
    Pass `queries` if they will not look like the rows of `x`.
    """
    x, target, k = checks.vectors(x), checked_target(target_recall), checks.integer(k, "k")
    checks.integer(len(x), "the number of vectors")
    queries = None if queries is None else checks.vectors(queries, x.shape[1], "queries")
    keys = None if keys is None else checked_keys(keys, len(x))
    columns = checked_columns(columns, len(x))
    index = TASHIndex(x.shape[1], nlist="auto", metric=metric, rerank=rerank, seed=seed)
    index.target_recall = target
    with progress.shown(verbose):
        index.train(x)
        index._add(x, None if ids is None else checks.ids(ids), keys, columns, is_first_fill=True)
        index.tune(target, k, queries=queries, vectors=x)
    index.verbose = verbose
    return index
