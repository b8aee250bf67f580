"""Training: on few rows, late, again, by itself, and after drift or growth."""

import warnings

import numpy as np
import pytest
from support import (
    BASE,
    EXTRA,
    QUERIES,
    ROWS,
    Config,
    D,
    assert_finds,
    assert_same,
    clustered,
    exact_scores,
    file_bytes,
    recall,
)

from tash_index import DecayWarning, clone_index
from tash_index.operations import upkeep

pytestmark = pytest.mark.filterwarnings("error")

FAR = clustered(ROWS, seed=5)[:, ::-1] * 3 - 6


@pytest.fixture
def early_training(monkeypatch):
    monkeypatch.setattr(upkeep, "_ROWS_TO_TRAIN", 256)
    monkeypatch.setattr(upkeep, "_ROWS_TO_TRAIN_ONCE", 512)


@pytest.mark.parametrize("rows", [1, 2, 111])
def test_training_on_few_rows(some_config, rows):
    index = some_config.untrained()
    index.train(BASE[:rows])
    index.add(BASE[:100])
    found = index.search(QUERIES, 10)[1]
    least = 0.9 if some_config.rerank else 0.75 if rows > 100 else 0.5
    assert recall(found, exact_scores(QUERIES, BASE[:100], some_config.metric)) >= least


def test_an_untrained_index_is_exact_and_can_be_trained_later(config):
    index = config.untrained()
    index.add(BASE[:1])
    assert index.search(QUERIES[:1], 2)[1].tolist() == [[0, -1]]
    index.add(np.vstack([BASE[1:], EXTRA]))
    index.remove_ids(np.arange(ROWS, ROWS + 50))
    index = clone_index(index)
    assert not index.is_trained and (index.reconstruct_n() == BASE).all()
    assert_finds(index, config._replace(rerank="float32"), BASE)
    assert recall(index.search(QUERIES, 10)[1], exact_scores(QUERIES, BASE, config.metric)) == 1
    index.train(BASE)
    assert_same(index.search(QUERIES, 10), config.filled().search(QUERIES, 10))


def test_an_index_trains_itself(some_config, early_training):
    index = some_config.untrained()
    for first in range(0, ROWS, 100):
        assert index.is_trained == (first >= (256 if some_config.rerank else 512))
        index.add(BASE[first : first + 100], keys=[f"k{first + n}" for n in range(100)])
    assert index.is_trained and index.keys_of([0, 599]).tolist() == ["k0", "k599"]
    assert_finds(index, some_config, BASE)


@pytest.mark.parametrize("rerank, enough", [("sq8", 4096), (None, 20_000)])
def test_when_an_index_trains_itself_by_default(rerank, enough):
    index, x = Config("lists", rerank, "l2").untrained(nlist="auto"), clustered(enough)
    index.add(x[:-1])
    assert not index.is_trained
    index.add(x[-1:])
    assert index.is_trained and index.nlist > 50


def test_a_self_trained_index_retrains_as_it_grows(early_training):
    config, x = Config("lists", "fp16", "l2"), clustered(1200)
    index = config.untrained(nlist="auto")
    index.add(x[:300])
    nlist, vectors = index.nlist, index.reconstruct_n()
    index = clone_index(index)
    index.add(x[300:-1])
    assert index.nlist == nlist
    index.add(x[-1:])
    assert index.nlist > 2 * nlist and (index.reconstruct_n(0, 300) == vectors).all()
    assert_finds(index, config, x)


def test_a_self_trained_index_follows_drift(store_config, early_training):
    config = store_config._replace(rerank="float32")
    index = config.untrained()
    index.add(BASE)
    index.remove_ids([0])
    codes = index.encode(EXTRA)
    index.add(FAR)
    assert (index.encode(EXTRA) != codes).any()
    x = np.vstack([BASE, FAR])[1:]
    assert_finds(index, config, x, np.vstack([QUERIES, FAR[:30] + 0.3]), ids=np.arange(1, 2 * ROWS))


def test_a_failure_while_training_itself_adds_nothing(store_config, early_training, monkeypatch):
    index = store_config.untrained()
    index.add(BASE[:200], keys=["a"] * 200)
    before = file_bytes(index)
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(type(index._collection), "retrained", None)
        index.add(BASE[200:], keys=["b"] * 400)
    assert file_bytes(index) == before


def test_drift_warns_once_and_retrain_cures_it(some_config):
    index, x = some_config.filled(), np.vstack([BASE, FAR, FAR + 0.5])
    index.add(clustered(ROWS, seed=6))  # more of the same is no drift
    index.remove_ids(np.arange(ROWS, 2 * ROWS))
    before = file_bytes(index)
    with pytest.raises(DecayWarning):  # where warnings are errors, the add is refused whole
        index.add(FAR)
    assert file_bytes(index) == before
    with pytest.warns(DecayWarning, match="far from the data.*retrain") as caught:
        index.add(FAR)
        index.add(FAR + 0.5)
    assert [warning.filename for warning in caught] == [__file__]
    index.retrain(None if some_config.rerank else x)
    index.add(FAR)
    fresh = some_config.untrained()
    fresh.train(index.reconstruct_batch(index.ids[: len(x)]) if some_config.rerank else x)
    assert_same([index.encode(EXTRA)], [fresh.encode(EXTRA)])


def test_growth_warns(store_config):
    index = store_config.untrained()
    index.train(BASE[:4])
    index.add(np.tile(BASE[:4], (100, 1)))
    with pytest.warns(DecayWarning, match="trained on 4 vectors and has grown to 401"):
        index.add(BASE[:1])


def test_train_on_a_filled_index_reencodes_or_refuses(some_config):
    index = some_config.filled()
    index.remove_ids([0, 1])
    before, vectors = file_bytes(index), index.reconstruct_batch(index.ids)
    if some_config.rerank:
        index.train(clustered(500, seed=7))
        assert_same([index.reconstruct_batch(index.ids)], [vectors])
    else:
        with pytest.raises(RuntimeError, match="holds only codes"):
            index.train(BASE)
        with pytest.raises(ValueError, match="needs the original vectors"):
            index.retrain()
        assert file_bytes(index) == before
        index.retrain(BASE[2:])
    assert file_bytes(index) != before
    assert_finds(index, some_config, BASE[2:], ids=np.arange(2, ROWS))


@pytest.mark.parametrize("low", [0, -128])
def test_sq8_is_lossless_on_8_bit_integers(store_config, low):
    x = np.random.default_rng(0).integers(low, low + 256, (300, D))
    x[0], x[1], x[2, :2] = low, low + 255, (low, low + 255)
    index = store_config.untrained()
    index.train(x[100:] // 4)  # later rows have a wider range
    with warnings.catch_warnings(action="ignore", category=DecayWarning):
        index.add(x)
    assert (index.reconstruct_n() == x).all()
    distances, found = index.search(x[:20], 5)
    assert (distances == np.take_along_axis(exact_scores(x[:20], x, "l2"), found, 1)).all()


def test_the_same_seed_and_data_give_the_same_file_for_any_thread_count(store_config, set_threads):
    def built(threads, seed=0):
        set_threads(threads)
        index, x = store_config.untrained(seed=seed), clustered(5000)
        index.train(x)
        index.add(x)
        index.tune(0.9, queries=QUERIES)
        return index

    first = built(1)
    assert file_bytes(first) == file_bytes(built(2)) == file_bytes(built(5))
    assert (first.encode(EXTRA) != built(1, seed=1).encode(EXTRA)).any()
