"""Choosing FAISS's BLAS kernel, for comparisons that are fair to it."""

import os

import numpy  # noqa: F401  (loads the BLAS that is inspected below)
import threadpoolctl


def give_faiss_numpys_kernel() -> None:
    """Call before FAISS is imported.

    The OpenBLAS in FAISS's wheels is older than recent CPUs and falls back to an SSE kernel on them, which
    would flatter us. NumPy's is newer, so FAISS is told to use the kernel that NumPy's chose.
    """
    for library in threadpoolctl.threadpool_info():
        if library.get("architecture") in ("SkylakeX", "Haswell"):
            os.environ.setdefault("OPENBLAS_CORETYPE", library["architecture"])
