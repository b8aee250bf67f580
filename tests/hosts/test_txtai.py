"""The txtai backend, through txtai's Embeddings with vectors that are given."""

import numpy as np
import pytest
from hosts import require
from support import QUERIES, clustered, exact_scores, recall, unit

txtai = require("txtai")

BACKEND = "txtai_tash.TASH"
X = unit(clustered(6000))


def embeddings(settings=None, **config):
    return txtai.Embeddings({"method": "external", "backend": BACKEND, BACKEND: settings} | config)


def found_by(host, k=10):
    return np.array([[id_ for id_, _ in hits] for hits in host.batchsearch(list(QUERIES), k)])


@pytest.mark.parametrize("mmap", [False, True])
def test_index_upsert_delete_save_and_load(tmp_path, mmap):
    host = embeddings({"target_recall": 0.99, "mmap": mmap})
    host.index(enumerate(X[:10]))
    host.upsert(enumerate(X[5:-100], 5))  # five are replaced, and the index grows enough to train
    deleted = np.union1d(found_by(host)[:, :2], [len(X) - 101])
    host.delete(deleted.tolist())
    host.save(str(tmp_path))

    host = txtai.Embeddings().load(str(tmp_path))
    host.upsert(enumerate(X[-100:], len(X) - 100))
    host.save(str(tmp_path))
    assert host.ann.backend.is_trained
    assert host.count() == len(X) - len(deleted)
    scores = exact_scores(QUERIES, X, "cosine")
    scores[:, deleted] = np.inf
    assert recall(found_by(host), scores) >= 0.97
    assert host.search(X[-1], 1) == [(len(X) - 1, pytest.approx(1, abs=0.01))]


def test_content_and_sql():
    vectors = {"red": [1, 0.1], "pink": [1, 0.5], "blue": [0.1, 1]}
    host = embeddings(content=True, transform=lambda texts: [vectors[text] for text in texts])
    host.index([{"id": text, "text": text, "letters": len(text)} for text in vectors])
    assert [hit["id"] for hit in host.search("red", 9)] == ["red", "pink", "blue"]
    assert host.search("select id from txtai where similar('red') and letters = 4", 1) == [{"id": "pink"}]


def test_bad_settings_are_refused_when_indexing():
    with pytest.raises(ValueError, match="target_recall"):
        embeddings({"target_recall": 95}).index(enumerate(X[:10]))
    with pytest.raises(ValueError, match="quantize"):
        embeddings(quantize=1).index(enumerate(X[:10]))
