"""Bad input gets an error that names the cause, and changes nothing."""

import numpy as np
import pyarrow as pa
import pytest
from support import BASE, EXTRA, QUERIES, ROWS, D, assert_same, file_bytes

from tash_index import SearchParameters, TASHIndex
from tash_index.base import checks
from tash_index.base.arrays import Growable


def spoiled(value):
    x = EXTRA.astype(np.float64)
    x[41, 3] = value
    return x


BAD_VECTORS = [
    (EXTRA[:, 1:], ValueError, f"dimension {D - 1}, but {D}"),
    (EXTRA[0], ValueError, "pass one vector as"),
    (EXTRA[None], ValueError, "must have shape"),
    (spoiled(np.nan), ValueError, "row 41 of x holds NaN"),
    (spoiled(-np.inf), ValueError, "row 41 of x holds infinity"),
    (spoiled(1e300), ValueError, "row 41 of x holds 1e"),
    (spoiled(1e20), ValueError, "row 41 of x holds 1e"),
    (EXTRA.astype(complex), TypeError, "real numbers"),
    ([["a"] * D], TypeError, "real numbers"),
    (None, TypeError, "real numbers"),
]
BAD_CALLS = [
    (lambda index: index.search(QUERIES, 0), ValueError, "k must be"),
    (lambda index: index.search(QUERIES, -1), ValueError, "k must be"),
    (lambda index: index.search(QUERIES, 2.5), TypeError, "k must be"),
    (lambda index: index.search(QUERIES[:1], 2**40), ValueError, "number of results"),
    (lambda index: index.search(QUERIES, 2, D=np.empty((30, 2))), ValueError, "D must be a float32"),
    (lambda index: index.search(QUERIES, 2, params={"nprobe": 2}), TypeError, "params must be"),
    (lambda index: index.search(QUERIES, 2, filter=np.ones(ROWS, float)), TypeError, "integers"),
    (
        lambda index: index.search(QUERIES, 2, filter=[1], params=SearchParameters(sel=[1])),
        ValueError,
        "both",
    ),
    (lambda index: index.range_search(QUERIES, np.nan), ValueError, "radius"),
    (lambda index: index.add_with_ids(EXTRA, np.arange(49)), ValueError, "50 vectors"),
    (lambda index: index.add_with_ids(EXTRA, np.arange(50.0)), TypeError, "integers"),
    (lambda index: index.add_with_ids(EXTRA[:1], [2**63]), ValueError, "int64"),
    (lambda index: index.add(EXTRA, keys=["a"]), ValueError, "50 vectors but 1 keys"),
    (lambda index: index.add(EXTRA[:2], keys="ab"), TypeError, "not one string"),
    (lambda index: index.add(EXTRA[:2], keys=["a", None]), ValueError, "key 1 is missing"),
    (lambda index: index.add(EXTRA[:2], keys=["", "a"]), ValueError, "key 0 is missing"),
    (lambda index: index.add(EXTRA[:2], keys=[1, 2]), TypeError, "keys must be strings"),
    (lambda index: index.add(EXTRA[:2], keys=pa.array([1, 2])), TypeError, "keys must be strings"),
    (lambda index: index.remove_ids([1.5]), TypeError, "integers"),
    (lambda index: index.train(np.empty((0, D))), ValueError, "training vectors"),
    (lambda index: index.retrain(BASE[1:]), ValueError, "a row for each"),
    (lambda index: index.reconstruct_n(0, 2**40), ValueError, "ni must be"),
    (lambda index: index.add_sa_codes(np.zeros((1, 3), np.uint8)), ValueError, "codes must be"),
    (lambda index: index.add_sa_codes(index.sa_encode(EXTRA) | 255), ValueError, "code"),
    (lambda index: index.add_sa_codes(index.sa_encode(EXTRA), [1]), ValueError, "50 vectors"),
    (lambda index: index.tune(1.5), ValueError, "target_recall"),
    (lambda index: setattr(index, "nprobe", 0), ValueError, "nprobe"),
    (lambda index: setattr(index, "k_factor", 0.5), ValueError, "k_factor"),
    (lambda index: setattr(index, "nflip", -1), ValueError, "nflip"),
]


def test_bad_vectors_change_nothing(config):
    for index in (config.filled(), config.untrained()):
        before = file_bytes(index)
        calls = [index.add, index.train, index.sa_encode, index.encode]
        calls += [
            lambda x, call=call: call(x, 3) for call in (index.search, index.range_search, index.assign)
        ]
        calls += [lambda x, index=index: index.add_with_ids(x, np.arange(50))]
        for x, error, message in BAD_VECTORS:
            for call in calls:
                with pytest.raises(error, match=message):
                    call(x)
        assert file_bytes(index) == before


def test_bad_calls_change_nothing(index):
    before = file_bytes(index)
    for call, error, message in BAD_CALLS:
        with pytest.raises(error, match=message):
            call(index)
    assert file_bytes(index) == before


def test_codes_need_training(store_config):
    index = store_config.untrained()
    for call in (index.encode, index.sa_encode, index.sa_decode, index.add_sa_codes):
        with pytest.raises(RuntimeError, match="call train first"):
            call(EXTRA)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"d": 0}, "d must be"),
        ({"d": checks.MAX_D + 1}, "d must be an integer of at most"),
        ({"d": 8.0}, "d must be"),
        ({"nbits": 12}, "multiple of 8"),
        ({"nbits": 0}, "nbits must be"),
        ({"nbits": checks.MAX_NBITS + 8}, "nbits must be an integer of at most"),
        ({"nlist": 0}, "nlist must be"),
        ({"nlist": checks.MAX_NLIST + 1}, "nlist must be an integer of at most"),
        ({"nlist": "many"}, "nlist must be"),
        ({"nlist": 4, "nhash": 4}, "not both"),
        ({"nbits": 8, "nhash": 9}, "nhash must be"),
        ({"metric": "manhattan"}, "metric must be"),
        ({"rerank": "sq4"}, "rerank must be"),
        ({"seed": -1}, "seed must be"),
    ],
    ids=str,
)
def test_impossible_parameters(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TASHIndex(**{"d": 8} | arguments)


def test_ntotal_is_limited_before_anything_is_encoded(store_config, monkeypatch):
    index = store_config.filled()
    monkeypatch.setattr(checks, "MAX_ROWS", ROWS + 10)
    monkeypatch.setattr(type(index._collection), "encode", None)
    with pytest.raises(ValueError, match="ntotal must be an integer of at most 610"):
        index.add(EXTRA)
    assert index.ntotal == ROWS


@pytest.mark.parametrize("start", ["untrained", "empty", "filled"])
def test_running_out_of_memory_at_any_step_of_an_add(store_config, start, monkeypatch):
    """Each column's append fails in turn, until the add gets through."""
    index, clean, append = getattr(store_config, start)(), getattr(store_config, start)(), Growable.append
    ids, keys, before = np.arange(50) + 2**40, list(map(str, range(50))), index.search(QUERIES, 5)
    clean.add_with_ids(EXTRA, ids, keys=keys)
    for failing in range(20):
        calls = iter(range(100))

        def append_or_fail(self, rows, calls=calls, failing=failing):
            if next(calls) == failing:
                raise MemoryError
            append(self, rows)

        monkeypatch.setattr(Growable, "append", append_or_fail)
        try:
            index.add_with_ids(EXTRA, ids, keys=keys)
            break
        except MemoryError:
            assert_same(index.search(QUERIES, 5), before)
    monkeypatch.undo()
    assert failing >= 3 and file_bytes(index) == file_bytes(clean)
