"""A job's shards, searched as one index without merging them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..base import checks
from ..base.arrays import Array
from ..index import TASHIndex, access
from ..stores.calibration import Calibration
from .locations import Location, Place
from .merging import check_same_model
from .shards import ShardFolder


def shard_files(folder: Location) -> list[Location]:
    """All the shards of the job in this folder, in order."""
    state = ShardFolder(folder).read_state()
    if not state:
        raise ValueError(f"{folder} is not a folder of shards: it has no readable job.json")
    files = [ShardFolder(folder, state["token"]).shard(n) for n in range(len(state["bounds"]) - 1)]
    if missing := sum(not file.is_file for file in files):
        raise ValueError(
            f"{folder} lacks {missing} of its {len(files)} shards: run the build again to finish"
        )
    return files


def tuning_of(index: TASHIndex) -> dict[str, Any]:
    """What `apply_tuning` needs, as JSON values for the job's state."""
    with access.reading(index) as collection:
        ladders, queries = collection.calibration
    return {
        "search": {name: value for name, value in vars(access.settings(index)).items() if value is not None},
        "ladders": {k: ladder.tolist() for k, ladder in ladders.items()},
        "queries": None if queries is None else queries.tolist(),
    }


def apply_tuning(folder: Location, index: TASHIndex) -> None:
    """Give the index the search settings that the job in this folder found, if it got that far."""
    state = ShardFolder(folder).read_state()
    for name, value in state["search"].items():
        setattr(index, name, value)
    tree = {
        "ladders": {k: np.array(ladder, np.float64) for k, ladder in state.get("ladders", {}).items()},
        "queries": state.get("queries") and np.array(state["queries"], np.float32),
    }
    with access.writing(index) as collection:
        access.adopt(index, replace(collection, calibration=Calibration.restore(tree, index.d)))


class ShardedIndex:
    """Read-only. Local shards are mapped, not loaded. `shards` are the `TASHIndex`es."""

    def __init__(self, folder: Place, *, filesystem: Any = None) -> None:
        location = Location.of(folder, filesystem)
        self.files = shard_files(location)
        self.shards = [file.read_index() for file in self.files]
        first = self.shards[0]
        for file, shard in zip(self.files, self.shards, strict=True):
            check_same_model(first, shard, (self.files[0], file))
            apply_tuning(location, shard)
        self.d, self.metric, self.ntotal = first.d, first.metric, sum(shard.ntotal for shard in self.shards)

    def search(
        self, x: Any, k: int, *, params: Any = None, filter: Any = None, filters: Any = None
    ) -> tuple[Array, Array]:
        """As `TASHIndex.search`."""
        x = checks.vectors(x, self.d)
        filters = list(filters) if isinstance(filters, Iterator) else filters  # each shard reads them
        sign = 1 if self.metric == "l2" else -1
        found = (shard.search(x, k, params=params, filter=filter, filters=filters) for shard in self.shards)
        best = next(found)
        for more in found:
            distances, ids = (np.hstack(both) for both in zip(best, more, strict=True))
            order = np.argsort(sign * distances, axis=1, kind="stable")[:, :k]
            best = np.take_along_axis(distances, order, 1), np.take_along_axis(ids, order, 1)
        return best

    def query(self, x: Any, k: int, **options: Any) -> pa.Table:
        """As `TASHIndex.query`."""
        found = [shard.query(x, k, **options) for shard in self.shards]
        table = pa.concat_tables(found, promote_options="permissive")
        nearest_first = "ascending" if self.metric == "l2" else "descending"
        table = table.sort_by([("query", "ascending"), ("distance", nearest_first)])
        queries = table["query"].to_numpy()
        ranks = np.arange(1, len(table) + 1) - np.searchsorted(queries, queries)
        return table.set_column(1, "rank", pa.array(ranks)).filter(ranks <= k)

    @property
    def schema(self) -> pa.Schema:
        """As `TASHIndex.schema`."""
        return pa.unify_schemas([shard.schema for shard in self.shards])

    def keys_of(self, ids: Any) -> Array:
        """As `TASHIndex.keys_of`."""
        ids = checks.ids(ids)
        keys = np.full(ids.shape, None, object)
        for shard in self.shards:
            here = shard.contains(ids)
            keys[here] = shard.keys_of(ids[here])
        return keys
