"""Handles on TASH indexes that no FAISS class asked for: from a TASH string, a plain file or the caller."""

from typing import Any

from ..index import TASHIndex
from .index import Index
from .ivf import IndexIVF


class IndexTASH(Index):
    """A Hamming store."""


class IndexIVFTASH(IndexIVF):
    """Inverted lists."""


def switched(index: Any) -> Any:
    """A handle on a `TASHIndex`. Any other index as it is."""
    if not isinstance(index, TASHIndex):
        return index
    return (IndexIVFTASH if index.layout.nlist else IndexTASH).on(index)
