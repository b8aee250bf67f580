"""Filtered search with another filter for each query, against the best of FAISS's three ways.

One thread, k = 10, and for each cell every side's fastest setting that reaches recall 0.90 there. FAISS is
handed each filter's rows, selector or own flat index ready-made, outside the clock; our time includes reading
the filter. Indexes, true neighbours and settings are cached beside the data: `--prepare` makes only those.
"""

from .race import main

__all__ = ["main"]
