"""A txtai ANN backend on tash_index: `Embeddings(backend="txtai_tash.TASH")`."""

from .backend import TASH

__all__ = ["TASH"]
