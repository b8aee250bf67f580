"""A faster, safer stand-in for FAISS's IVF/PQ indexes."""
