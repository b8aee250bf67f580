"""An ordinary FAISS program: IVFPQ with its own ids, deletion, saving and loading. See faiss_switch.py."""

import tempfile

import faiss
import numpy as np

d, k = 64, 10
rng = np.random.default_rng(0)
points = np.sin(rng.normal(size=(20_200, 12)) @ rng.normal(size=(12, d)) / 3).astype(np.float32)
queries, vectors = points[:200], points[200:]
ids = 1_000_000 + np.arange(len(vectors))

index = faiss.IndexIVFPQ(faiss.IndexFlatL2(d), d, 64, 8, 8)
index.train(vectors[:10_000])
index.add_with_ids(vectors, ids)
index.remove_ids(ids[:1000])
index.nprobe = 16

with tempfile.TemporaryDirectory() as folder:
    faiss.write_index(index, f"{folder}/vectors.index")
    index = faiss.read_index(f"{folder}/vectors.index")

D, I = index.search(queries, k)
truth = ids[1000:][faiss.knn(queries, vectors[1000:], k)[1]]
recall = (I[:, :, None] == truth[:, None, :]).any(axis=2).mean()
print(f"{index.ntotal} vectors, {index.code_size}-byte codes, recall {recall:.3f}")
