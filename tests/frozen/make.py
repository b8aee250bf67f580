"""Writes the frozen files and their recorded results: `PYTHONPATH=.:tests python tests/frozen/make.py`.

Once a format version is released its files must never be written again: they stand for users' files.
"""

from pathlib import Path

import numpy as np
from frozen.make_documents import filled
from support import BASE, QUERIES, Config, clustered

from tash_index import TASH, build, write_index
from tash_index.storage import FORMAT_VERSION

EXAMPLES = {
    "lists": Config("lists", "sq8", "l2"),
    "lists-codes": Config("lists", None, "ip"),
    "lists-basis": Config("lists", None, "l2"),
    "flat": Config("flat", "fp16", "cosine"),
    "multihash": Config("multihash", None, "l2"),
    "untrained": Config("flat", "sq8", "ip"),
}
REFINED = ("lists", "flat")
COLUMNS = {"n": list(range(100)), "tags": [["a", "b", "é"][: row % 4] for row in range(100)]}


def widened(name, x):
    """In many dimensions, these rows get a low-rank basis."""
    return x @ np.random.default_rng(0).standard_normal((x.shape[1], 256)) if name == "lists-basis" else x


def example(name):
    """A small index with removed rows, keys, columns and settings; for some, labels and a learned map."""
    config, x = EXAMPLES[name], widened(name, clustered(1300))
    index = config.untrained(x.shape[1], 48, **{"nlist": 128} if name == "lists-basis" else {})
    if name != "untrained":
        index.train(x)
    index.add(x[:100], keys=[f"clé {row}" for row in range(100)], columns=COLUMNS)
    if name in REFINED:  # alike means alike in one weak column
        pairs = np.array([(a, (a + step) % 100) for a in range(100) for step in range(1, 9)])
        gaps = np.abs(np.diff(x[pairs, -1], axis=1))[:, 0]
        assert not index.refine(pairs, gaps < np.median(gaps)).kept_old_model
    first = {"lists": 2**40, "flat": -70}.get(name, 100)
    index.add_with_ids(x[100:150], first + np.arange(50))
    index.remove_ids([3, 50, first + 7])
    index.nprobe, index.k_factor, index.nflip = 128, 15, 4
    return index


def results(index, queries):
    """Every item's score, so that the record depends on no cut between near ties."""
    distances, found = index.search(queries, index.ntotal)
    by_id = np.take_along_axis(distances, np.argsort(found, axis=1), 1)
    return {"ids": index.ids, "distances": by_id, "vectors": index.reconstruct_batch(index.ids[::10])}


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"version{FORMAT_VERSION}")
    folder.mkdir(exist_ok=True)
    for name in EXAMPLES:
        index = example(name)
        write_index(index, folder / f"{name}.arrow")
        queries = widened(name, QUERIES[:5])
        np.savez(folder / f"{name}.npz", queries=queries, **results(index, queries))
    chosen = build(clustered(1500), keys=list(map(str, range(1500))), queries=QUERIES)  # with a calibration
    write_index(chosen, folder / "built.arrow")
    filled(20).save(folder / "documents-small.store")
    encoder = TASH(32).fit(BASE)
    encoder.save(folder / "encoder.arrow")
    np.savez(folder / "encoder.npz", queries=QUERIES[:5], solutions=encoder.transform(QUERIES[:5]))
