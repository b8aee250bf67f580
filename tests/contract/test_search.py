"""Searching, as FAISS users expect it, on every store, rerank store and metric."""

import faiss
import numpy as np
import pytest
from support import (
    BASE,
    FLT_MAX,
    NBITS,
    QUERIES,
    ROWS,
    D,
    as_scores,
    assert_finds,
    assert_same,
    clustered,
    exact_scores,
    recall,
    unit,
)

import tash_index
from tash_index import SearchParameters, UnknownIdError


def test_public_names():
    fixed = {"TASH", "TASHIndex", "ActiveLearner", "build", "index_factory", "read_index", "write_index"}
    faiss_like = {"SearchParameters", "clone_index", "deserialize_index", "serialize_index"}
    reports = {"BadFileError", "DecayWarning", "RefineReport", "TuneReport", "UnknownIdError"}
    updating = {"edit_index", "FileChangedError", "UpdateReport"}
    assert set(tash_index.__all__) == {"warm_up"} | updating | fixed | faiss_like | reports
    assert all(hasattr(tash_index, name) for name in tash_index.__all__)


def test_attributes(index, config):
    assert (index.d, index.ntotal, index.is_trained, index.code_size) == (D, ROWS, True, NBITS // 8)
    assert index.metric_type == (faiss.METRIC_L2 if config.metric == "l2" else faiss.METRIC_INNER_PRODUCT)
    assert index.verbose is False and not hasattr(index, "__len__")
    with pytest.raises(AttributeError):
        index.n_probe = 4
    if config.store == "lists":
        assert index.nlist == 12 and index.nprobe > 1
        index.nprobe = 1000
        assert index.nprobe == 12


def test_search_agrees_with_exact_search_in_any_batch(index, config):
    assert_finds(index, config, BASE)
    distances, found = index.search(QUERIES, 10)
    assert (distances.dtype, found.dtype, found.shape) == (np.float32, np.int64, (len(QUERIES), 10))
    singly = [index.search(query[None], 10) for query in QUERIES]
    assert_same(map(np.vstack, zip(*singly, strict=True)), (distances, found))
    assert_same([index.assign(QUERIES, 10)], [found])


def test_padding_and_given_outputs(index, config):
    worst = FLT_MAX if config.metric == "l2" else -FLT_MAX
    out = {"D": np.empty((2, ROWS + 3), np.float32), "I": np.empty((2, ROWS + 3), np.int64)}
    distances, found = index.search(QUERIES[:2], ROWS + 3, **out)
    assert distances is out["D"] and found is out["I"]
    assert (np.sort(found[:, :ROWS]) == np.arange(ROWS)).all()
    assert (found[:, ROWS:] == -1).all() and (distances[:, ROWS:] == worst).all()
    for empty in (config.empty(), config.untrained()):
        distances, found = empty.search(QUERIES[:1], 2)
        assert (found == -1).all() and (distances == worst).all()
        assert empty.range_search(QUERIES[:1], 1.0)[0].tolist() == [0, 0]


def test_input_is_converted(index):
    whole = np.rint(4 * QUERIES)
    expected, unaligned = index.search(whole, 5), np.frombuffer(b"\0" + whole.tobytes(), np.float32, offset=1)
    forms = [whole.astype(dtype) for dtype in (np.float64, np.float16, np.int8, np.int64, ">f4")]
    forms += [np.asfortranarray(whole), np.repeat(whole, 2, axis=1)[:, ::2], whole.tolist()]
    for form in [*forms, unaligned.reshape(whole.shape)]:
        assert_same(index.search(form, np.int64(5)), expected)


def test_empty_batches(index):
    nothing = np.empty((0, D))
    assert [part.shape for part in index.search_and_reconstruct(nothing, 3)] == [(0, 3), (0, 3), (0, 3, D)]
    assert [part.shape for part in index.range_search(nothing, 1)] == [(1,), (0,), (0,)]
    assert index.sa_decode(index.sa_encode(nothing)).shape == index.reconstruct_batch([]).shape == (0, D)
    assert index.encode(nothing).shape == (0, NBITS // 8)
    index.add(nothing, keys=[])
    index.add_with_ids(nothing, [])
    index.add_sa_codes(index.sa_encode(nothing))
    assert index.remove_ids([]) == 0 and index.ntotal == ROWS


def test_range_search(index, config):
    scores = exact_scores(QUERIES, BASE, config.metric)
    bound = np.quantile(scores, 0.08)
    limits, distances, found = index.range_search(QUERIES, as_scores(bound, config.metric))
    assert (limits.dtype, distances.dtype, found.dtype) == (np.uint64, np.float32, np.int64)
    assert (as_scores(distances, config.metric) < bound).all()
    inside = np.zeros(scores.shape, bool)
    inside[np.repeat(np.arange(len(QUERIES)), np.diff(limits).astype(int)), found] = True
    assert inside.sum() == len(found)
    assert (inside & (scores < bound)).sum() / (inside | (scores < bound)).sum() >= config.least_recall


def test_range_search_is_strict(index, config):
    distances, found = index.search(QUERIES[:1], 3)
    assert index.range_search(QUERIES[:1], distances[0, 2])[2].tolist() == found[0, :2].tolist()
    everything = np.inf if config.metric == "l2" else -np.inf
    assert len(index.range_search(QUERIES[:1], everything)[2]) == ROWS
    assert len(index.range_search(QUERIES[:1], -everything)[2]) == 0


def test_reconstruct(index, config):
    vectors = index.reconstruct_n(0, ROWS)
    expected = unit(BASE) if config.metric == "cosine" and not config.rerank else BASE
    assert vectors.dtype == np.float32
    assert np.linalg.norm(vectors - expected) <= config.tolerance * np.linalg.norm(expected)
    assert_same([index.reconstruct(np.int64(7)), index.reconstruct_n(5, 3)], [vectors[7], vectors[5:8]])
    assert_same([index.reconstruct_batch([9, 2, 9]), index.reconstruct_n()], [vectors[[9, 2, 9]], vectors])
    _, found, near = index.search_and_reconstruct(QUERIES, 4, filter=[3, 4, 5])
    assert_same([near[:, :3]], [vectors[found[:, :3]]])
    assert np.isnan(near[:, 3]).all()
    for unknown in (ROWS, -1):
        with pytest.raises(UnknownIdError, match=f"id {unknown} "):
            index.reconstruct(unknown)


def test_filters(index, config):
    ids = np.arange(100, 400)
    assert_finds(index, config, BASE[ids], ids=ids, filter=ids)
    expected, outside = (
        index.search(QUERIES, 10, filter=ids),
        faiss.IDSelectorBatch(np.delete(np.arange(ROWS), ids)),
    )
    for selector in (
        faiss.IDSelectorRange(100, 400),
        faiss.IDSelectorBatch(ids),
        faiss.IDSelectorNot(outside),
    ):
        assert_same(index.search(QUERIES, 10, params=faiss.SearchParameters(sel=selector)), expected)
    for plain in (ids[::-1].tolist(), set(ids.tolist()), np.append(ids, [-5, 100, 10**12])):
        assert_same(index.search(QUERIES, 10, params=SearchParameters(sel=plain)), expected)
    radius = float(np.median(expected[0]))
    assert np.isin(index.range_search(QUERIES, radius, filter=ids)[2], ids).all()
    assert (index.search(QUERIES, 2, filter=[])[1] == -1).all()


def test_probing_goes_on_until_k_are_found(index):
    index.nprobe, index.nflip = 1, 0
    assert all(len(set(line) - {-1}) == 300 for line in index.search(QUERIES, 300)[1].tolist())
    few = np.arange(0, ROWS, 60)
    assert (np.sort(index.search(QUERIES, len(few), filter=few)[1]) == few).all()


def test_a_large_filter_goes_through_the_codes(some_config):
    index, x = some_config.empty(), clustered(4400, seed=3)
    index.add(x)
    ids = np.arange(1, len(x), 2)
    found = index.search(QUERIES, 10, filter=ids)[1]
    assert np.isin(found, ids).all()
    exact = exact_scores(QUERIES, x, some_config.metric)
    assert recall(found // 2, exact[:, ids]) >= recall(index.search(QUERIES, 10)[1], exact) - 0.04 > 0.55


def test_per_call_parameters(config):
    index, everything = config.filled(), faiss.IDSelectorAll()
    default = index.search(QUERIES, 30)
    narrow = index.search(QUERIES, 30, params=SearchParameters(nprobe=1, k_factor=1, nflip=0))
    assert_same(index.search(QUERIES, 30), default)
    index.nprobe, index.k_factor, index.nflip = 1, 1, 0
    assert_same(index.search(QUERIES, 30), narrow)
    if config.store == "lists":
        assert not np.array_equal(narrow[1], default[1])
        index.nprobe = 12
        assert_same(index.search(QUERIES, 30, params=faiss.SearchParametersIVF(nprobe=1)), narrow)
        unset = index.search(QUERIES, 30, params=faiss.SearchParametersIVF(sel=everything))
        assert_same(unset, index.search(QUERIES, 30, filter=everything))
