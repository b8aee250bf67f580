"""Search settings: the index's own, and those of one call."""

from dataclasses import dataclass
from typing import Any

from ..base import checks
from ..stores.protocol import Layout, Settings
from .faiss_parameters import given_by

MAX_K_FACTOR = 1e9

_new_tuple: Any = tuple.__new__  # a NamedTuple's own constructor takes a tenth of a query's time


@dataclass(frozen=True)
class SearchParameters:
    """Settings for one call. None leaves the index's own.

    `sel` limits the search to some ids: a FAISS `IDSelector`, or the ids themselves. An `nprobe` or a
    `k_factor` that is set, here or on the index, wins over `target_recall`.
    """

    nprobe: int | None = None
    k_factor: float | None = None
    nflip: int | None = None
    sel: Any = None
    target_recall: float | None = None

    def __post_init__(self) -> None:
        if self.nprobe is not None:
            object.__setattr__(self, "nprobe", checks.integer(self.nprobe, "nprobe"))
        if self.k_factor is not None:
            object.__setattr__(self, "k_factor", checks.real(self.k_factor, "k_factor", 1, MAX_K_FACTOR))
        if self.nflip is not None:
            object.__setattr__(self, "nflip", checks.integer(self.nflip, "nflip", 0))
        if self.target_recall is not None:
            object.__setattr__(self, "target_recall", checked_target(self.target_recall))

    @property
    def settings(self) -> Settings:
        """All but the filter, as the stores take it."""
        return _new_tuple(Settings, (self.nprobe, self.k_factor, self.nflip, self.target_recall))

    def checked_for(self, layout: Layout) -> "SearchParameters":
        if self.target_recall is not None and layout.nlist is None:
            raise ValueError(
                "target_recall needs inverted lists; on a Hamming store, tune() sets fixed counts"
            )
        return self

    def overridden(self, params: Any) -> "SearchParameters":
        """These settings, with those that `params` gives. It may be ours or any of FAISS's."""
        if not isinstance(params, SearchParameters):
            params = SearchParameters(**given_by(params)._asdict())
        merged = object.__new__(SearchParameters)  # both are checked already, and checking is slow
        vars(merged).update(vars(self))
        for name, value in vars(params).items():
            if value is not None:
                vars(merged)[name] = value
        return merged


def checked_target(target_recall: Any) -> float:
    target = checks.real(target_recall, "target_recall", 0, 1)
    if not target:
        raise ValueError("target_recall must be above 0")
    return target
