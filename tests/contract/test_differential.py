"""Seeded random sequences of operations on a TASH index, against an exact FAISS index of the same items.

With a rerank store and every candidate re-scored, the results must be those of the stored vectors. Without
one, the exact index holds the decoded vectors, and the scores differ by each code's own offset.
"""

import copy
import pickle

import faiss
import numpy as np
import pytest

from tash_index import TASHIndex, read_index, write_index

D, STEPS = 12, 40
STORES = {"flat": {}, "multihash": {"nhash": 2}, "lists": {"nlist": 6}}


class Pair:
    def __init__(self, index, rng, folder):
        self.index, self.empty, self.rng, self.path = index, copy.copy(index), rng, folder / "index"
        self.is_l2 = index.metric == "l2"
        self.has_offsets = self.is_l2 and index.is_trained and not index.rerank
        self.exact = faiss.IndexIDMap(faiss.IndexFlat(D, index.metric_type))
        self.offsets = faiss.IndexIDMap(faiss.IndexFlatIP(1))

    def vectors(self, count):
        return self.rng.normal(1, 1, (count, D)).astype(np.float32)

    def ids(self):
        return faiss.vector_to_array(self.exact.id_map)

    def scaled(self, x):
        return x / np.linalg.norm(x, axis=1, keepdims=True) if self.index.metric == "cosine" else x

    def mirror(self, x, ids):
        index, offsets = self.index, np.zeros(len(x), np.float32)
        stored = index.sa_decode(index.sa_encode(x)) if index.is_trained else x
        if self.has_offsets:
            offsets = index._collection.store.score_offsets(index.sa_encode(x))
        self.exact.add_with_ids(stored if index.is_trained and not index.rerank else self.scaled(stored), ids)
        self.offsets.add_with_ids(offsets[:, None], ids)

    def batch(self):
        count = self.rng.choice([1, 7, 90])
        return self.vectors(count), self.rng.integers(0, 300, count) + self.rng.choice([0, 0, -400, 1 << 40])

    def selection(self):
        """What we are given, and the same as a FAISS selector."""
        rng = self.rng
        some = rng.choice(np.append(self.ids(), 999), rng.choice([1, 5, 60]))
        low, batch = int(rng.integers(300)), faiss.IDSelectorBatch(some)
        bitmap = faiss.IDSelectorBitmap(np.packbits(rng.random(400) < 0.3))
        selector = rng.choice([batch, faiss.IDSelectorRange(low, low + 60), bitmap, None])
        return (some, batch) if selector is None else (selector, selector)

    def add(self):
        x, before = self.batch()[0], self.ids()
        self.index.add(x)
        ids = self.index.ids[-len(x) :]
        assert len(set(ids) - set(before)) == len(x)
        self.mirror(x, ids)

    def add_with_ids(self):
        x, ids = self.batch()
        self.index.add_with_ids(x, ids)
        self.mirror(x, ids)

    def remove(self):
        ours, theirs = self.selection()
        assert self.index.remove_ids(ours) == self.exact.remove_ids(theirs) == self.offsets.remove_ids(theirs)

    def merge(self):
        other, (x, ids) = copy.copy(self.empty), self.batch()
        other.add_with_ids(x, ids)
        other.remove_ids(ids[:1])
        self.index.merge_from(other, 5)
        assert other.ntotal == 0
        if (kept := ids != ids[0]).any():
            self.mirror(x[kept], ids[kept] + 5)

    def save(self):
        write_index(self.index, self.path)
        self.index = read_index(self.path, mmap=bool(self.rng.integers(2)))

    def pickle(self):
        self.index = pickle.loads(pickle.dumps(self.index))

    def expected(self, query, selector):
        """Ascending scores and their ids, for every allowed item."""
        params = faiss.SearchParameters(sel=selector)
        ids, flat = self.ids(), faiss.downcast_index(self.exact.index)
        distances, places = flat.search(self.scaled(query), len(ids) + 1)
        places = places[0, :-1]
        scores = distances[0, :-1] * (1 if self.is_l2 else -1)
        if self.has_offsets and len(ids):
            scores = np.maximum(scores + self.offsets.index.reconstruct_n(0, len(ids))[places, 0], 0)
        allowed = np.isin(ids[places], self.exact.search(query, len(ids) + 1, params=params)[1])
        order = np.argsort(scores[allowed])
        return scores[allowed][order], ids[places][allowed][order]

    def check(self):
        index, query = self.index, self.vectors(1)
        assert index.ids.tolist() == self.ids().tolist()
        assert index.ntotal == self.exact.ntotal
        for ours, theirs in [(None, None), self.selection()]:
            scores, ids = self.expected(query, theirs)
            k, sign = len(ids) + 2, 1 if self.is_l2 else -1
            distances, found = (row[0] for row in index.search(query, k, filter=ours))
            assert found[-2:].tolist() == [-1, -1]
            mine = np.lexsort((sign * distances[:-2], found[:-2]))
            other = np.lexsort((scores, ids))
            assert found[mine].tolist() == ids[other].tolist()
            close = np.isclose(sign * distances[mine], scores[other], rtol=2e-3, atol=2e-3)
            # A Hamming store moves a row forward if its bits are nearly the query's.
            discounted = index.nlist == 0 and not index.rerank and index.is_trained
            assert (close | (discounted & (sign * distances[mine] < scores[other]))).all()
            assert close.sum() >= 0.9 * len(ids) - 1
            if len(ids) > 5 and (index.rerank or index.nlist or not index.is_trained):
                top = index.search(query, 5, filter=ours)[0][0]
                np.testing.assert_allclose(sign * top, scores[:5], rtol=2e-3, atol=2e-3)
                if scores[5] - scores[4] > 0.05:
                    inside = index.range_search(query, sign * float(scores[4:6].mean()), filter=ours)[2]
                    assert sorted(inside) == sorted(ids[:5])


def run(index, seed, folder):
    index.nprobe, index.k_factor = 6, 1e6
    pair = Pair(index, np.random.default_rng(seed), folder)
    steps = [pair.add, pair.add_with_ids, pair.merge, pair.remove, pair.remove, pair.save, pair.pickle]
    for _ in range(STEPS):
        pair.rng.choice(steps)()
        pair.check()


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
@pytest.mark.parametrize("rerank", [None, "sq8", "fp16", "float32"])
def test_random_sequences(store, metric, rerank, tmp_path):
    index = TASHIndex(D, 32, metric=metric, rerank=rerank, **STORES[store])
    index.train(np.random.default_rng(0).normal(1, 1, (400, D)))
    run(index, list(f"{store}{metric}{rerank}".encode()), tmp_path)


@pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])
def test_random_sequences_before_training(metric, tmp_path):
    run(TASHIndex(D, 32, metric=metric, nlist=6), 0, tmp_path)
