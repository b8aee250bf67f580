"""The commands that change no index: info, verify and warmup."""

import time
from argparse import Namespace

from ..batch import ShardedIndex
from ..batch.locations import Location
from ..index import access
from ..kernels.simd.compiler import cache_folders
from ..warmup import warm_up
from .reporting import Facts
from .shared import layout_facts, settings_of


def _opened(name: str) -> ShardedIndex | None:
    return ShardedIndex(name) if Location.of(name).is_folder else None


def info(options: Namespace) -> Facts:
    location, sharded = Location.of(options.index), _opened(options.index)
    parts, files = (sharded.shards, sharded.files) if sharded else ([location.read_index()], [location])
    index = parts[0]
    with access.reading(index) as collection:
        labelled_pairs = collection.supervision.label_count
        refined = collection.space.is_learned
    ntotal, size = sum(part.ntotal for part in parts), sum(file.size for file in files)
    return {
        "index": str(location),
        "shards": len(parts) if sharded else None,
        "ntotal": ntotal,
        "ids": "strings" if index.has_keys else "integers",
        "columns": ", ".join(index.schema.names) or None,
        **layout_facts(index.layout._replace(rerank=index.rerank), index.nlist),
        **settings_of(index),
        "trained": index.is_trained,
        "labelled_pairs": labelled_pairs,
        "refined": refined,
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
    start = time.perf_counter()
    warm_up()
    kept = {folder: len(list(folder.glob("*.kernel"))) for folder in cache_folders()}
    folder = max(kept, key=kept.__getitem__)
    if not kept[folder]:
        raise PermissionError(f"cannot write a cache in {folder}: set NUMBA_CACHE_DIR to a writable folder")
    return {"cache": str(folder), "kernels": kept[folder], "seconds": time.perf_counter() - start}
