"""Searching in two calls: a shortlist from a Hamming store's codes, then the rerank store."""

from typing import Any, Protocol

from ..base.arrays import Array
from .protocol import ROWS_SEARCHED_WHOLE, Rows, Settings, Surroundings
from .rerank import fixed_shortlist

_BYTES_PER_TASK = 1 << 31  # scanned between two chances for Ctrl-C
_CANDIDATES_PER_TASK = 1 << 21  # bounds the working memory


class Codes(Protocol):
    default_k_factor: float

    def effort(self, settings: Settings) -> int: ...

    def restrict(self, rows: Array) -> Any: ...

    def search(self, queries: Array, k: int, effort: int, allowed: Any, ranked: bool) -> tuple[Array, Array]:
        """Scores and rows, each (n, k). Unless `ranked`, they may come in any order."""


class _Allowed:
    def __init__(self, rows: Array, prepared: Any) -> None:
        """With nothing `prepared` by the store, all the rows are rescored."""
        self.rows = rows
        self.prepared = prepared
        self.nbytes = getattr(prepared, "nbytes", 0)


class TwoStageSearcher:
    """A `Searcher`. With no `codes`, as before training, it rescores every row."""

    def __init__(
        self, codes: Codes | None, around: Surroundings, code_bytes: int, live: Array | None = None
    ) -> None:
        """`live` is the int64 live rows, needed only with no `codes`."""
        self._codes = codes
        self._around = around
        self._code_bytes = code_bytes
        self._rescorer = None if around.vectors is None else around.vectors.rescorer()
        self._everything = None if live is None else _Allowed(live, None)

    def restrict(self, allowed: Rows) -> _Allowed:
        whole = self._rescorer is not None and allowed.count <= ROWS_SEARCHED_WHOLE
        return _Allowed(
            allowed.rows, None if whole or self._codes is None else self._codes.restrict(allowed.rows)
        )

    def _shortlist(self, k: int, settings: Settings, allowed: _Allowed | None) -> int:
        available = self._around.live_rows if allowed is None else len(allowed.rows)
        if self._codes is None or (allowed is not None and allowed.prepared is None):
            return available
        return min(fixed_shortlist(k, settings.k_factor, self._codes.default_k_factor), available)

    def search(
        self, mapped: Array, k: int, settings: Settings, allowed: _Allowed | None
    ) -> tuple[Array, Array]:
        allowed = allowed or self._everything
        if allowed is not None and allowed.prepared is None:
            candidates = allowed.rows[None]
        else:
            assert self._codes is not None
            effort = self._codes.effort(settings)
            prepared = None if allowed is None else allowed.prepared
            if self._rescorer is None:
                return self._codes.search(mapped, k, effort, prepared, True)
            candidates = self._codes.search(
                mapped, self._shortlist(k, settings, allowed), effort, prepared, False
            )[1]
        assert self._rescorer is not None
        return self._rescorer.best(mapped, candidates, k)

    def direct_call(self, count: int, k: int, settings: Settings, allowed: _Allowed | None) -> None:
        return None

    def queries_per_task(self, k: int, settings: Settings, allowed: _Allowed | None) -> int:
        available = self._around.live_rows if allowed is None else len(allowed.rows)
        shortlist = self._shortlist(k, settings, allowed)
        scanned = available * self._code_bytes + shortlist * self._around.space.origin.nbytes
        return min(_BYTES_PER_TASK // scanned, max(_CANDIDATES_PER_TASK // shortlist, 8))
