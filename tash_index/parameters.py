"""Search settings: the index's own, and those of one call."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import faiss

from . import checks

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
        if isinstance(params, SearchParameters):
            return replace(self, **{name: value for name, value in vars(params).items() if value is not None})
        if not isinstance(params, faiss.SearchParameters):
            raise TypeError(f"params must be SearchParameters, of FAISS or of tash_index, not {params!r}")
        result, given = self, partial(_field, params)
        for inner in ("base_index_params", "index_params"):
            if given(inner) is not None:
                result = result.overridden(given(inner))
        nprobe, sel = given("nprobe"), given("sel")
        if nprobe == 1 and sel is not None:  # FAISS's default, which nobody who passes a selector means
            nprobe = None
        return result.overridden(SearchParameters(nprobe, given("k_factor"), None, sel))


def _field(params: Any, name: str) -> Any:
    """A field of FAISS's parameters. SWIG returns pointers as their base class, so find the original."""
    return getattr(params, "_sp_field_refs", {}).get(name, getattr(params, name, None))
