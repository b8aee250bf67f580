"""Search settings: the index's own, and those of one call."""

from dataclasses import dataclass
from typing import Any

from ..base import checks
from .faiss_parameters import given_by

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
    given = given_by(params)
    return given.nprobe, given.k_factor, None, given.sel
