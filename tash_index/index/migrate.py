"""Making a `TASHIndex` of a FAISS index's items, from their original vectors or from the index's own."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np

from ..base import checks
from ..base.arrays import Array, sample_rows
from ..collection.layout import default_nbits
from ..encoder.space import Space
from .faiss_contents import Contents, contents_of

_VALUES_PER_BATCH = 1 << 27  # the most floats held at once
_TARGET_RECALL = 0.99  # of what the old index could find, where no nprobe says how hard it searched
_CHECKED_ITEMS = 500
_MOST_MISMATCH = 0.9  # of the squared distance between unrelated items, which a wrong order gives

Take = Callable[[Array], Array]  # from places in `Contents.ids` to float32 (m, d) vectors


def from_faiss(
    create: Callable[..., Any], index: Any, /, vectors: Any = None, ids: Any = None, **options: Any
) -> Any:
    """`vectors` are the (n, d) originals, under `ids` if given. `options` go to `create`."""
    if not isinstance(index, faiss.Index):
        raise TypeError(f"from_faiss takes a native FAISS index of float vectors, not {type(index).__name__}")
    if vectors is None and ids is not None:
        raise ValueError("ids name the rows of vectors, so give vectors too")
    contents = contents_of(index)
    if len(contents.ids) != index.ntotal:
        raise ValueError(f"the index holds {index.ntotal:,} vectors, but {len(contents.ids):,} can be read")
    settings = dict(contents.settings)
    nprobe = settings.pop("nprobe", 1)
    k_factor = settings.pop("k_factor", 1)
    result = create(index.d, **_layout(index, contents, settings, vectors is not None, options))
    if nprobe > 1 and "nlist" not in options:
        result.nprobe = nprobe
    elif vectors is None and result.rerank and result.layout.nlist:
        result.target_recall = _TARGET_RECALL
    if k_factor > 1:
        result.k_factor = k_factor
    if index.ntotal:
        space = Space(result.metric, index.d)
        take = _decoded(contents) if vectors is None else _originals(contents, space, vectors, ids)
        _fill(result, contents.ids, take)
        result._collection.holds_decoded = vectors is None and contents.code_size < index.d
    return result


def _layout(
    index: Any, contents: Contents, settings: dict[str, Any], has_originals: bool, options: dict[str, Any]
) -> dict[str, Any]:
    """The constructor's arguments: the caller's `options`, else the old `settings`, else defaults."""
    # Coding decoded vectors again would add our error to theirs. A rerank store keeps them as they are.
    coded_twice = not has_originals and index.ntotal > 0 and contents.code_size < index.d
    if coded_twice and options.get("rerank", "auto") is None:
        raise ValueError(
            "this index holds only short codes, and coding them again would lower its recall: "
            "pass the originals as vectors=, or leave out rerank=None"
        )
    is_pq = "nbits" in settings
    layout = {
        "metric": index.metric_type,
        "nlist": "auto",
        "rerank": None if is_pq and not coded_twice else "auto",
        **settings,
    }
    if is_pq:
        layout["nbits"] = min(max(settings["nbits"], default_nbits(index.d)), checks.MAX_NBITS)
    if options.get("nhash") is not None:
        layout["nlist"] = None
    return layout | options


def _fill(result: Any, ids: Array, take: Take) -> None:
    order = np.argsort(ids, kind="stable")
    step = _VALUES_PER_BATCH // result.d
    sample = take(sample_rows(order, step, np.random.default_rng(0)))
    result.train(sample, expected_rows=len(ids))
    for part in np.split(order, range(step, len(ids), step)):
        result.add_with_ids(sample if len(ids) <= step else take(part), ids[part])


def _decoded(contents: Contents) -> Take:
    def take(places: Array) -> Array:
        try:
            return contents.take(places)
        except RuntimeError as error:
            cause = f"FAISS cannot reconstruct this index's vectors, so pass them as vectors=: {error}"
            raise ValueError(cause) from error

    return take


def _originals(contents: Contents, space: Space, vectors: Any, ids: Any) -> Take:
    """Each item's row of `vectors`, by whichever reading agrees with what the index holds."""
    vectors = np.asarray(vectors)  # it may be mapped from a file, so it is converted a batch at a time
    checks.vectors(vectors[:1], len(space.origin), "vectors")
    readings = (
        _readings(contents, len(vectors)) if ids is None else [_rows_by_id(contents, ids, len(vectors))]
    )
    places = np.random.default_rng(0).permutation(len(contents.ids))[:_CHECKED_ITEMS]
    try:
        held = space.apply(checks.vectors(contents.take(places)))
    except RuntimeError:  # FAISS cannot reconstruct, so there is nothing to check against
        return lambda places: vectors[readings[0][places]]

    def mismatch(rows: Array) -> float:
        given = space.apply(checks.vectors(vectors[rows[places]], name="a sample of vectors"))
        if not np.ptp(given, axis=0).any() and not np.ptp(held, axis=0).any():
            return 0.0
        unrelated = np.square(np.roll(given, 1, axis=0) - held, dtype=np.float64).sum()
        return np.square(given - held, dtype=np.float64).sum() / max(unrelated, np.finfo(float).tiny)

    rows = min(readings, key=mismatch)
    if mismatch(rows) > _MOST_MISMATCH:
        raise ValueError("vectors do not match the index's items: check their order, or give their ids")
    return lambda places: vectors[rows[places]]


def _readings(contents: Contents, count: int) -> list[Array]:
    """The ways in which `count` vectors without ids may line up with the items. Each is int64 (ntotal,)."""
    ids = contents.ids
    readings = []
    if contents.positions is not None and count == len(ids):
        readings.append(contents.positions)
    if ids.min() >= 0 and ids.max() < count:
        readings.append(ids)
    if count == len(ids):
        readings.append(np.argsort(np.argsort(ids, kind="stable")))
    if not readings:
        raise ValueError(f"there are {count:,} vectors for {len(ids):,} items: give their ids too")
    return readings


def _rows_by_id(contents: Contents, ids: Any, count: int) -> Array:
    ids = checks.ids(ids)
    if ids.shape != (count,):
        raise ValueError(f"there are {count} vectors, so ids must have shape ({count},), not {ids.shape}")
    if (missing := ~np.isin(contents.ids, ids)).any():
        raise ValueError(f"there is no vector for the id {contents.ids[missing.argmax()]}")
    distinct, rows = np.unique(ids, return_index=True)
    if len(distinct) < count:
        raise ValueError("ids must be distinct, to tell which vector is whose")
    return rows[np.searchsorted(distinct, contents.ids)]
