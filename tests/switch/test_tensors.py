"""Tensors in and out under FAISS's own `torch_utils`. Without torch, a small stand-in takes its place."""

from support import run_python

PROGRAM = """
    import importlib.util, sys, types
    import numpy as np

    if importlib.util.find_spec("torch") is None:
        class Tensor:
            def __init__(self, array):
                self._array = array
            def detach(self):
                return self
            def numpy(self):
                return self._array

        sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor, from_numpy=Tensor)

    import torch, faiss as native, tash_index.faiss as faiss

    x = np.random.default_rng(0).normal(size=(300, 8)).astype("f4")
    index = faiss.index_factory(8, "IVF2,PQ8")
    index.train(x)
    index.add(x[:100])
    assert type(index.reconstruct(3)) is np.ndarray

    faiss.install()
    import faiss.contrib.torch_utils

    assert sys.modules["faiss"] is faiss and faiss.knn is native.knn
    assert native.IndexIVFPQ.search.__name__ == "torch_replacement_search"
    tensor = torch.from_numpy
    index.add_with_ids(tensor(x[100:]), tensor(np.arange(100, 300)))
    codes = index.sa_encode(x)
    for name, arguments in {
        "search": (x, 3), "assign": (x, 3), "search_and_reconstruct": (x, 3), "range_search": (x, 2.0),
        "sa_encode": (x,), "sa_decode": (codes,),
    }.items():
        plain = getattr(index, name)(*arguments)
        given = getattr(index, name)(tensor(arguments[0]), *arguments[1:])
        for a, b in zip(plain, given) if type(plain) is tuple else [(plain, given)]:
            assert type(a) is np.ndarray and type(b) is torch.Tensor and np.array_equal(a, b.numpy()), name
            assert b.numpy().dtype != np.uint64

    found = np.zeros((300, 1), "i8")
    index.search(tensor(x), 1, I=tensor(found))
    assert found[:, 0].tolist() == list(range(300))
    assert type(index.reconstruct(3)) is type(index.reconstruct_n(0, 2)) is torch.Tensor
    assert type(index.reconstruct(3, np.empty(8, "f4"))) is np.ndarray
"""


def test_tensors_in_and_out():
    run_python(PROGRAM)
