"""Searching in two calls: a shortlist from a Hamming store's codes, then the rerank store."""

from typing import Any, NamedTuple, Protocol

from ..base.arrays import Array
from .exhaustive import ExhaustiveSearcher
from .protocol import BYTES_PER_TASK, Rows, Settings, Surroundings
from .rerank import fixed_shortlist

_CANDIDATES_PER_TASK = 1 << 21  # bounds the working memory


class Codes(Protocol):
    default_k_factor: float

    def effort(self, settings: Settings) -> int: ...

    def restrict(self, rows: Array) -> Any: ...

    def search(self, queries: Array, k: int, effort: int, allowed: Any, ranked: bool) -> tuple[Array, Array]:
        """Scores and rows, each (n, k). Unless `ranked`, they may come in any order."""


class _Allowed(NamedTuple):
    rows: int
    prepared: Any  # by the store

    @property
    def nbytes(self) -> int:
        return getattr(self.prepared, "nbytes", 0)


class TwoStageSearcher:
    """A `Searcher`."""

    def __init__(self, codes: Codes, around: Surroundings, code_bytes: int) -> None:
        self._codes = codes
        self._around = around
        self._code_bytes = code_bytes
        self._rescorer = None if around.vectors is None else ExhaustiveSearcher(around.vectors)
        self._everything = _Allowed(around.live_rows, None)

    def restrict(self, allowed: Rows) -> _Allowed:
        return _Allowed(allowed.count, self._codes.restrict(allowed.rows))

    def _shortlist(self, k: int, settings: Settings, allowed: _Allowed) -> int:
        return min(fixed_shortlist(k, settings.k_factor, self._codes.default_k_factor), allowed.rows)

    def search(
        self, mapped: Array, k: int, settings: Settings, allowed: _Allowed | None
    ) -> tuple[Array, Array]:
        allowed = allowed or self._everything
        effort = self._codes.effort(settings)
        if self._rescorer is None:
            return self._codes.search(mapped, k, effort, allowed.prepared, True)
        shortlist = self._shortlist(k, settings, allowed)
        candidates = self._codes.search(mapped, shortlist, effort, allowed.prepared, False)[1]
        return self._rescorer.best(mapped, candidates, k)

    def direct_call(self, count: int, k: int, settings: Settings, allowed: _Allowed | None) -> None:
        return None

    def queries_per_task(self, k: int, settings: Settings, allowed: _Allowed | None) -> int:
        allowed = allowed or self._everything
        shortlist = self._shortlist(k, settings, allowed)
        scanned = allowed.rows * self._code_bytes + shortlist * self._around.space.origin.nbytes
        return min(BYTES_PER_TASK // scanned, max(_CANDIDATES_PER_TASK // shortlist, 8))
