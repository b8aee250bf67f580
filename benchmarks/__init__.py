"""Benchmarks. Import this package before FAISS, so that FAISS gets the right BLAS kernel."""

from tash_index.base.blas import give_faiss_numpys_kernel

give_faiss_numpys_kernel()
