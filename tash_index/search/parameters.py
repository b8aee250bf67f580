"""Search settings: the index's own, and those of one call."""

from dataclasses import dataclass
from typing import Any

import faiss

from ..base import checks

MAX_K_FACTOR = 1e9


@dataclass(frozen=True)
class SearchParameters:
    """Settings for one call. None leaves the index's own.

    `sel` limits the search to some ids: a FAISS `IDSelector`, or the ids themselves.
    """

    nprobe: int | None = None
    k_factor: float | None = None
    nflip: int | None = None
    sel: Any = None

    def __post_init__(self) -> None:
        if self.nprobe is not None:
            object.__setattr__(self, "nprobe", checks.integer(self.nprobe, "nprobe"))
        if self.k_factor is not None:
            object.__setattr__(self, "k_factor", checks.real(self.k_factor, "k_factor", 1, MAX_K_FACTOR))
        if self.nflip is not None:
            object.__setattr__(self, "nflip", checks.integer(self.nflip, "nflip", 0))

    def overridden(self, params: Any) -> "SearchParameters":
        """These settings, with those that `params` gives. It may be ours or any of FAISS's."""
        nprobe, k_factor, nflip, sel = _given(params)
        return SearchParameters(
            self.nprobe if nprobe is None else nprobe,
            self.k_factor if k_factor is None else k_factor,
            self.nflip if nflip is None else nflip,
            self.sel if sel is None else sel,
        )


def _given(params: Any) -> tuple[Any, Any, Any, Any]:
    """The fields of `SearchParameters` that `params` sets, itself or through the parameters it wraps."""
    if isinstance(params, SearchParameters):
        return params.nprobe, params.k_factor, params.nflip, params.sel
    if not isinstance(params, faiss.SearchParameters):
        raise TypeError(f"params must be SearchParameters, of FAISS or of tash_index, not {params!r}")
    # SWIG returns pointers as their base class, so find the objects that were assigned.
    objects = vars(params).get("_sp_field_refs", {})
    inner = objects.get("base_index_params") or objects.get("index_params")
    nprobe, k_factor, _, sel = (None,) * 4 if inner is None else _given(inner)
    sel = objects.get("sel") or params.sel or sel
    nprobe = getattr(params, "nprobe", nprobe)
    if nprobe == 1 and sel is not None:  # FAISS's default, which nobody who passes a selector means
        nprobe = None
    return nprobe, getattr(params, "k_factor", k_factor), None, sel
