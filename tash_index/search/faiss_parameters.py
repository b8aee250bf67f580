"""Reading FAISS's `SearchParameters` objects.

SWIG returns a pointer field as its base class, which hides the `nprobe` of nested parameters and makes a
selector cost one call for each id: 19 ms a search over 40,000 items, against 0.03 ms. FAISS's Python layer
keeps the assigned objects in the private `_sp_field_refs`, so they are read from there, after checking each
against the public pointer.
"""

from typing import Any, NamedTuple

import faiss


class Given(NamedTuple):
    """What FAISS's parameters set. None for the rest."""

    nprobe: int | None = None
    k_factor: float | None = None
    sel: Any = None


def given_by(params: Any) -> Given:
    """What `params` sets, itself or through the parameters that it wraps."""
    if not isinstance(params, faiss.SearchParameters):
        raise TypeError(f"params must be SearchParameters, of FAISS or of tash_index, not {params!r}")
    wrapped = _assigned(params, "base_index_params") or _assigned(params, "index_params")
    inner = Given() if wrapped is None else given_by(wrapped)
    sel = _assigned(params, "sel") or inner.sel
    nprobe = getattr(params, "nprobe", inner.nprobe)
    if nprobe == 1 and sel is not None:  # FAISS's default, which nobody who passes a selector means
        nprobe = None
    return Given(nprobe, getattr(params, "k_factor", inner.k_factor), sel)


def _assigned(params: Any, field: str) -> Any:
    """The object that was assigned to a pointer field, or None if the field is null or absent."""
    pointer = getattr(params, field, None)
    if pointer is None:
        return None
    kept = vars(params).get("_sp_field_refs", {}).get(field)
    if kept is not None and int(kept.this) == int(pointer.this):
        return kept
    if isinstance(pointer, faiss.IDSelector):
        return pointer  # slower, but it selects the same ids
    raise RuntimeError(
        f"cannot read params.{field} with FAISS {faiss.__version__}: pass tash_index.SearchParameters instead"
    )
