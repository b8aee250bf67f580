"""Benchmarks. Import this package before FAISS, so that FAISS gets the right BLAS kernel."""

import os

import numpy  # noqa: F401  (loads the BLAS that is inspected below)
import threadpoolctl

# The OpenBLAS in FAISS's wheels is older than recent CPUs and falls back to an SSE kernel on them, which
# would flatter us. NumPy's is newer, so FAISS is told to use the kernel that NumPy's chose.
for _library in threadpoolctl.threadpool_info():
    if _library.get("architecture") in ("SkylakeX", "Haswell"):
        os.environ.setdefault("OPENBLAS_CORETYPE", _library["architecture"])
