"""The stores that keep the paper's codes in FAISS's binary indexes."""
