"""The commands that change no index: info, verify and warmup."""

import time
from argparse import Namespace

from ..batch import ShardedIndex
from ..batch.locations import Location
from ..batch.merging import has_keys
from .reporting import Facts
from .shared import layout_facts, settings_of


def _opened(name: str) -> ShardedIndex | None:
    return ShardedIndex(name) if Location.of(name).is_folder else None


def info(options: Namespace) -> Facts:
    location, sharded = Location.of(options.index), _opened(options.index)
    parts, files = (sharded.shards, sharded.files) if sharded else ([location.read_index()], [location])
    index, collection = parts[0], parts[0]._collection
    ntotal, size = sum(part.ntotal for part in parts), sum(file.size for file in files)
    return {
        "index": str(location),
        "shards": len(parts) if sharded else None,
        "ntotal": ntotal,
        "ids": "strings" if has_keys(index) else "integers",
        **layout_facts(collection.layout, index.nlist),
        **settings_of(index),
        "trained": index.is_trained,
        "labelled_pairs": len(collection.supervision.labels()[0]),
        "refined": collection.space.matrix is not None,
        "file_bytes": size,
        "model_bytes": index.model_nbytes,
        "bytes_per_item": size / ntotal if ntotal else None,
    }


def verify(options: Namespace) -> Facts:
    """Loading checks the checksum of every byte, and then the structure."""
    found = [
        {"index": name, "ntotal": (_opened(name) or Location.of(name).read_index()).ntotal, "ok": True}
        for name in options.indexes
    ]
    return {"ok": True, "indexes": found}


def warmup(options: Namespace) -> Facts:
    from ..warmup import warm_up

    start = time.perf_counter()
    warm_up()
    return {"compiled": True, "seconds": time.perf_counter() - start}
