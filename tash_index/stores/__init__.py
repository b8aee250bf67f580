"""Where codes and rerank vectors are kept. Stores know row numbers, never ids."""
