"""The switch's indexes hold a `TASHIndex`, and what the first release saved still opens."""

import copy
import pickle

import faiss as native
import numpy as np
import pytest
from support import ROOT

import tash_index.faiss as faiss
from tash_index import TASHIndex

X = np.random.default_rng(0).normal(size=(300, 16)).astype(np.float32)
FROZEN = ROOT / "tests" / "frozen" / "switch1"
FROZEN_CLASSES = {
    "lists": faiss.IndexIVFPQ,
    "flat": faiss.IndexPQFastScan,
    "nested": faiss.IndexIDMap2,
    "transformed": faiss.IndexPreTransform,
}
OPENERS = {
    "file": lambda name: faiss.read_index(FROZEN / f"{name}.arrow"),
    "mapped": lambda name: faiss.read_index(FROZEN / f"{name}.arrow", faiss.IO_FLAG_MMAP),
    "pickle": lambda name: pickle.loads((FROZEN / f"{name}.pickle").read_bytes()),
}


@pytest.mark.parametrize("name", FROZEN_CLASSES)
@pytest.mark.parametrize("form", OPENERS)
def test_what_the_first_release_saved_opens(name, form):
    index, recorded = OPENERS[form](name), np.load(FROZEN / f"{name}.npz")
    assert type(index) is FROZEN_CLASSES[name]
    assert (index.k_factor, index.own_fields) == (15, True)
    assert np.array_equal(index.ids, recorded["ids"])
    np.testing.assert_allclose(index.reconstruct_batch(index.ids), recorded["vectors"], atol=1e-4)
    distances, found = index.search(recorded["queries"], index.ntotal)
    by_id = np.take_along_axis(distances, np.argsort(found, axis=1), 1)
    np.testing.assert_allclose(by_id, recorded["distances"], rtol=0.01, atol=0.01)


def test_a_plain_index_is_no_faiss_index_but_can_be_wrapped():
    plain = TASHIndex(16, 32, nlist=4)
    assert not isinstance(plain, faiss.Index) and not issubclass(faiss.Index, TASHIndex)
    assert isinstance(native.IndexFlatL2(4), faiss.Index)
    index = faiss.IndexIDMap(plain)
    index.train(X)
    index.add_with_ids(X, np.arange(len(X)) + 7)
    faiss.extract_index_ivf(index).nprobe = 3
    assert index.tash_index is plain
    assert (plain.ntotal, plain.nprobe, plain.ids[0]) == (len(X), 3, 7)


@pytest.mark.parametrize("description", ["IDMap,IVF4,TASH64", "IVF4,TASH64,RFlat", "TASH32", "IDMap2,TASH32"])
def test_a_tash_string_gives_an_index_that_can_be_saved(description):
    index = faiss.index_factory(16, description)
    index.train(X)
    other = faiss.deserialize_index(faiss.serialize_index(index))
    assert type(other) is type(index) and isinstance(other, faiss.Index) and other.is_trained
    assert (faiss.try_extract_index_ivf(other) is None) == ("IVF" not in description)


class Labelled(faiss.IndexPQ):
    def __init__(self, label):
        super().__init__(16, 8, 4)
        self.label = label


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_subclass_survives_copying(duplicate):
    index = Labelled("mine")
    index.add(X[:5])
    other = duplicate(index)
    other.add(X[:5])
    assert (type(other), other.label, other.pq.M) == (Labelled, "mine", 8)
    assert (index.ntotal, other.ntotal) == (5, 10)
    assert not isinstance(native.IndexPQ(), Labelled)


def test_the_packages_own_methods_see_vectors_through_the_transforms():
    index = faiss.IndexPreTransform(faiss.PCAMatrix(16, 8), faiss.IndexPQ(8, 4, 8))
    index.train(X)
    index.add(X)
    index.retrain(X)
    assert np.array_equal(index.encode(X), index.sa_encode(X)[:, : index.code_size])
