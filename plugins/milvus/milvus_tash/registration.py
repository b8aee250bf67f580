"""Milvus Lite has no registry of index types, so `register` wraps three of its functions."""

import functools
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

TESTED_VERSIONS = ("3.2.1", "3.2.2")  # 3.2.0 drops the parameters of a search


@functools.cache
def register() -> None:
    """Let Milvus Lite in this process use `index_type="TASH"`. Call it before loading such a collection."""
    installed = version("milvus-lite")
    if installed not in TESTED_VERSIONS:
        raise RuntimeError(
            f"milvus_tash relies on the internals of milvus-lite {', '.join(TESTED_VERSIONS)}, but "
            f"{installed} is installed: pip install milvus-lite=={TESTED_VERSIONS[-1]}"
        )
    # Other versions may lack these modules.
    from milvus_lite.adapter.grpc import servicer
    from milvus_lite.index import factory

    from .segment import SegmentIndex, build_params_of

    own_decode = servicer.kv_pairs_to_index_params_dict
    own_build = factory.build_index_from_spec
    own_load = factory.load_index_from_spec

    def decode(pairs: Sequence[Any]) -> dict[str, Any]:
        """pymilvus sends an index's `params` one by one, and Milvus Lite would drop them."""
        request = own_decode(pairs)
        if request["index_type"].upper() == SegmentIndex.index_type:
            given = request["params"] | {pair.key: pair.value for pair in pairs}
            request["params"] = build_params_of(given)
        return request

    def build(spec: Any, vectors: Any) -> Any:
        if spec.index_type == SegmentIndex.index_type:
            return SegmentIndex.build(vectors, spec.metric_type, spec.build_params)
        return own_build(spec, vectors)

    def load(spec: Any, path: str, dim: int) -> Any:
        if spec.index_type == SegmentIndex.index_type:
            return SegmentIndex.load(path, spec.metric_type, dim)
        return own_load(spec, path, dim)

    servicer.kv_pairs_to_index_params_dict = decode
    factory.build_index_from_spec = build
    factory.load_index_from_spec = load
