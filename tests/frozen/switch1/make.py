"""Wrote these files, run with commit c90fe1e of the package on the path. Never write them again."""

import pickle
import warnings
from pathlib import Path

import numpy as np

import tash_index.faiss as faiss

D = 8
EXAMPLES = {
    "lists": lambda: faiss.IndexIVFPQ(faiss.IndexFlatL2(D), D, 4, 4, 8),
    "flat": lambda: faiss.IndexPQFastScan(D, 8, 4),
    "nested": lambda: faiss.index_factory(D, "IDMap2,OPQ4,IVF4,PQ8x4fs,Refine(SQ8)"),
    "transformed": lambda: faiss.index_factory(D, "L2norm,IVF4,PQ4", faiss.METRIC_INNER_PRODUCT),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(__file__).parent
    x = np.random.default_rng(0).normal(size=(200, D)).astype(np.float32)
    for name, create in EXAMPLES.items():
        index = create()
        index.train(x)
        if name == "nested":
            index.add_with_ids(x[:60], 1000 + 3 * np.arange(60))
        else:
            index.add(x[:60])
        index.remove_ids(index.ids[[3, 50]])
        index.nprobe = 4
        index.k_factor = 15
        index.own_fields = True
        faiss.write_index(index, folder / f"{name}.arrow")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(index))
        distances, found = index.search(x[-5:], index.ntotal)
        by_id = np.take_along_axis(distances, np.argsort(found, axis=1), 1)
        vectors = index.reconstruct_batch(index.ids)
        np.savez(folder / f"{name}.npz", queries=x[-5:], ids=index.ids, distances=by_id, vectors=vectors)
