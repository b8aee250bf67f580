"""The recall target holds for any k, filter and query, and as the rows change."""

import threading

import faiss
import numpy as np
import pytest
from support import Config, exact_scores, recall, unit

from tash_index import DecayWarning, SearchParameters, TASHIndex, build, clone_index
from tash_index.operations import calibrating, rebalancing, tuning, upkeep
from tash_index.operations.exact import exact_neighbours
from tash_index.stores.calibration import far_log_threshold

pytestmark = pytest.mark.filterwarnings("error")

TOPICS = np.random.default_rng(0).standard_normal((40, 24))
LEAST = 0.93  # the default target, less what the promise allows


def texts(topics, seed=0, spread=0.6):
    """Rows in well-separated topics."""
    noise = np.random.default_rng(seed).standard_normal((len(topics), TOPICS.shape[1]))
    return (TOPICS[topics] + spread * noise).astype(np.float32)


def mixed(count, seed, low=0, high=40):
    return texts(np.random.default_rng(seed).integers(low, high, count), seed)


X, QUERIES = texts(np.arange(16_000) // 400), mixed(300, 1)


def reached(index, x, queries=QUERIES, k=10, ids=None, **options):
    """`x` holds the vectors of the ascending `ids` that may be found."""
    found = index.search(queries, k, **options)[1]
    return recall(
        found if ids is None else np.searchsorted(ids, found), exact_scores(queries, x, index.metric)
    )


@pytest.fixture(scope="module")
def built():
    return build(X)


@pytest.mark.parametrize("target", [0.9, 0.99])
@pytest.mark.parametrize("k", [1, 10, 100, 1000])
def test_any_k(built, k, target):
    queries = mixed({1: 1500, 1000: 50}.get(k, 300), 2)
    assert reached(built, X, queries, k, params=SearchParameters(target_recall=target)) >= target - 0.02


@pytest.mark.parametrize("ids", [np.arange(2400), np.arange(6000), np.arange(0, 16_000, 6)], ids=len)
def test_filters_that_follow_topic_or_not(built, ids):
    queries = mixed(300, 3, low=20)
    assert reached(built, X[ids], queries, ids=ids, filter=ids) >= LEAST


def test_queries_from_elsewhere(built):
    assert reached(built, X, np.random.default_rng(0).standard_normal((300, 24))) >= LEAST


def test_a_higher_target_scans_more_and_a_set_count_wins(built):
    def scanned(index, **settings):
        before = index.rows_scanned
        index.search(QUERIES, 10, params=SearchParameters(**settings))
        return index.rows_scanned - before

    index = clone_index(built)
    assert index.target_recall == 0.95
    assert scanned(index, target_recall=0.8) < scanned(index) < scanned(index, target_recall=0.99)
    assert scanned(index, nprobe=1, target_recall=0.99) == scanned(index, nprobe=1) < scanned(index, nprobe=2)
    index.nprobe, index.target_recall = 1, 0.99
    assert scanned(index) == scanned(index, nprobe=1) and clone_index(index).target_recall == 0.99
    index.nprobe = None
    assert scanned(index) == scanned(built, target_recall=0.99)


@pytest.mark.parametrize("target", [0, 1.5, "high"])
def test_a_bad_target_is_refused(target):
    with pytest.raises((ValueError, TypeError), match="target_recall"):
        TASHIndex(4).target_recall = target


def test_a_hamming_store_has_no_target():
    index = Config("flat", "sq8", "l2").filled()
    assert index.target_recall is None
    with pytest.raises(ValueError, match="needs inverted lists"):
        index.search(np.zeros((1, index.d)), 1, params=SearchParameters(target_recall=0.9))


def test_an_index_with_no_options_is_what_build_makes(built):
    index = TASHIndex(24)
    assert (index.layout, index.target_recall) == (built.layout, 0.95)
    for part in np.array_split(np.random.default_rng(0).permutation(len(X)), 20):
        index.add_with_ids(X[part], part)
    assert reached(index, X) >= LEAST
    assert TASHIndex(24, 64).layout.nlist is None and TASHIndex(24, rerank=None).layout.nlist == "auto"


@pytest.mark.parametrize(("count", "spread"), [(300, 0.05), (6000, 0.2), (6000, 0.002)])
def test_a_burst_of_similar_rows(built, count, spread):
    index, burst = clone_index(built), texts(np.full(count + 100, 7), 4, spread)
    for part in np.array_split(burst[100:], 3 if count > 1000 else 1):
        index.add(part)
    assert reached(index, np.vstack([X, burst[100:]]), burst[:100]) >= LEAST
    assert (index.nlist > built.nlist) == (count > 1000)
    assert spread > 0.01 or index.rerank != "sq8"
    assert reached(clone_index(index), np.vstack([X, burst[100:]])) >= LEAST


def test_rows_follow_the_lists_that_are_split_off_near_them(built):
    index = clone_index(built)
    lengths = np.random.default_rng(0).lognormal(-1.5, 1, (6000, 1))  # a dense heart, and strays all round
    burst = (X[0] + lengths * np.random.default_rng(1).standard_normal((6000, 24))).astype(np.float32)
    index.add(burst)
    store = index._collection.store
    stored = store.lists.lists_of(len(X) + np.arange(6000))[:, 0]
    assert index.nlist > built.nlist and np.mean(stored != store.quantizer.assign(burst)[:, 0]) < 0.02


def test_single_rows_also_move_the_store_to_a_finer_one(built):
    index, burst = clone_index(built), texts(np.full(400, 7), 4, 0.002)
    row = np.empty((1, 24), np.float32)  # which the caller reuses
    for row[0] in burst[100:]:
        index.add(row)
    assert index.rerank != "sq8" and reached(index, np.vstack([X, burst[100:]]), burst[:100]) >= LEAST


def test_an_explicit_sq8_says_once_that_it_is_too_coarse():
    index, burst = build(X[::4], rerank="sq8"), texts(np.full(600, 7), 4, 0.002)
    with pytest.warns(DecayWarning, match='too coarse.*rerank="auto"') as caught:
        index.add(burst[:300])
        index.add(burst[300:])
    assert [warning.filename for warning in caught] == [__file__] and index.rerank == "sq8"


def test_a_sliding_window_keeps_its_recall_and_its_cost():
    index = build(X[:8000])
    for old in np.split(np.arange(8000), 10):
        index.add(X[8000 + old])
        index.remove_ids(old)
    fresh, queries = build(X[8000:]), mixed(300, 5, low=20)
    before = index.rows_scanned, fresh.rows_scanned
    assert reached(index, X[8000:], queries, ids=np.arange(8000, 16_000)) >= LEAST
    fresh.search(queries, 10)
    assert index.rows_scanned - before[0] < 2 * (fresh.rows_scanned - before[1])


def test_searches_go_on_while_lists_are_split(built, monkeypatch):
    index, rebalanced, answers = clone_index(built), upkeep.rebalanced, []

    def search_meanwhile(*arguments):
        reader = threading.Thread(target=lambda: answers.append(index.search(X[:1], 1)[1].item()))
        reader.start()
        reader.join(60)
        return rebalanced(*arguments)

    monkeypatch.setattr(upkeep, "rebalanced", search_meanwhile)
    index.add(texts(np.full(3000, 7), 4, 0.2))
    assert answers == [0]


def test_calibration_after_a_split_uses_rows_that_placed_no_centroid(built, monkeypatch):
    index, cluster_each, clustered_rows = clone_index(built), rebalancing.cluster_each, []

    def noting(x, *arguments):
        clustered_rows.extend(map(bytes, x))
        return cluster_each(x, *arguments)

    monkeypatch.setattr(rebalancing, "cluster_each", noting)
    index.add(texts(np.full(3000, 7), 4, 0.2))
    trial = tuning.trial_for(index._collection, [10], None, None)
    hidden = np.flatnonzero(~trial.visible)
    mapped = index._collection.space.apply(index.reconstruct_batch(hidden))
    assert len(clustered_rows) > 1000 and (hidden >= len(X)).sum() > 100
    assert len(set(map(bytes, mapped)) & set(clustered_rows)) < 10  # near copies are hidden too


def test_calibration_widens_the_margin_where_deep_probing_needs_it():
    def measure(step):
        probing = 0.4 * 0.5**step.log_threshold
        rescoring = 0.04 * 0.3 ** (step.margin - 2) * (step.log_threshold > 4)
        return np.full(500, 1 - probing - rescoring), np.zeros(3)

    ladder = calibrating._ladder(measure, np.zeros(500, bool), True, 0.0)
    assert ladder[-1, 0] < 0.01 and ladder[-1, 1] < 9 and ladder[3, 3] < 2.5


def test_clones_whose_lists_have_diverged_still_exchange_rows():
    built = build(X, rerank="fp16")  # codes do not outlast a move to a finer store
    first, second, third = (clone_index(built) for _ in range(3))
    second.reset()
    codes = second.sa_encode(X[:50] + 0.01)
    first.add(texts(np.full(3000, 7), 4, 0.5))
    assert first.nlist != second.nlist
    second.add_sa_codes(codes, np.arange(50) + 10**6)
    first.merge_from(second)
    third.add_sa_codes(first.sa_encode(X[:50] + 0.01), np.arange(50) + 10**6)
    for index in (first, third):
        assert index.search(X[:50] + 0.01, 1)[1].ravel().tolist() == list(range(10**6, 10**6 + 50))


@pytest.mark.parametrize("retrain", [False, True])
def test_growing_from_a_small_build(retrain):
    x = mixed(9000, 6)
    index = build(x[:30])
    index.add(x[30:])
    if retrain:
        index.retrain()
    assert index.nlist > 100 and reached(index, x) >= LEAST


@pytest.mark.parametrize("noise", [0, 0.02])
def test_copies_do_not_make_calibration_too_easy(noise):
    x = np.repeat(mixed(1000, 7), 12, axis=0)
    x += noise * np.random.default_rng(0).standard_normal(x.shape, np.float32)
    index = build(x)
    assert reached(index, x) >= LEAST
    assert reached(index, x, params=SearchParameters(target_recall=0.99)) >= 0.97


def test_relatives_do_not_make_calibration_too_easy():
    """Each item has relatives too varied to be hidden as its copies. New queries have none."""
    rng = np.random.default_rng(0)
    sources, queries = np.split(rng.standard_normal((900, 16)), [600])
    own, other = sources[rng.integers(len(sources), size=(2, 30_000))]
    x = own + rng.uniform(0, 0.3, (len(own), 1)) * (other - own)
    index = TASHIndex(16, nlist=40, rerank="sq8")
    index.train(x)
    index.add(x)
    index.tune(0.9)
    assert reached(index, x, queries) >= 0.88


def test_far_queries_work_harder_among_clumps():
    scattered = np.random.default_rng(0).standard_normal((6000, 24))
    for x, is_clumped in (
        (np.repeat(scattered[:150], 40, axis=0) + 0.1 * scattered, True),
        (scattered, False),
    ):
        step = build(x)._collection.calibration.step(0.9, 10)
        assert (step.far_log_threshold > far_log_threshold(0.1) + 1) == is_clumped


def test_a_build_takes_a_store_fine_enough_to_order_near_copies_from_afar():
    x = np.repeat(mixed(300, 7), 20, axis=0)
    x += 0.03 * np.random.default_rng(0).standard_normal(x.shape, np.float32)
    index = build(x)
    assert index.rerank == "fp16" and reached(index, x) >= LEAST


def awkward(kind, count):
    rng = np.random.default_rng(0)
    if kind == "coordinates":
        return rng.uniform(-170, 170, (30, 2))[rng.zipf(1.4, count) % 30] + 0.03 * rng.normal(size=(count, 2))
    if kind == "mixed units":
        return np.c_[
            rng.choice([2e4, 9e4, 3e5], count), rng.integers(90, size=count), rng.normal(size=(count, 9))
        ]
    return rng.normal(size=16) + 0.001 * rng.normal(size=(count, 16))


@pytest.mark.parametrize(
    ("kind", "metric"),
    [("coordinates", "l2"), ("mixed units", "l2"), ("parallel", "cosine"), ("parallel", "l2")],
)
def test_awkward_units(kind, metric):
    queries, x = np.split(awkward(kind, 8300).astype(np.float32), [300])
    if metric == "cosine":  # 1 - cosine is too small for the tests' usual tolerance of ties
        scores = exact_scores(unit(queries), unit(x), "l2")
    else:
        scores = exact_scores(queries, x, metric)
    index = build(x, metric)
    assert recall(index.search(queries, 10)[1], scores) >= LEAST
    report = index.tune(0.95, queries=queries, vectors=x)
    assert report.recall == pytest.approx(recall(index.search(queries, 10)[1], scores), abs=0.005)


@pytest.mark.parametrize("kind", ["coordinates", "mixed units"])
def test_the_truth_is_exact_for_any_offset(kind):
    queries, x = np.split(awkward(kind, 5050).astype(np.float32), [50])
    truth = exact_neighbours(queries, np.array_split(x, 3), 10, "l2")
    np.testing.assert_allclose(
        truth.scores[:, :10], np.sort(exact_scores(queries, x, "l2"))[:, :10], rtol=1e-12
    )


def test_the_queries_given_to_tune_are_used_again():
    far = np.random.default_rng(0).standard_normal((200, 24), np.float32)
    index = clone_index(build(X[::4], queries=far))
    index.retrain()
    calibration = index._collection.calibration
    assert calibration.ladders and {*map(bytes, calibration.queries)} == {*map(bytes, far)}


def test_decoded_vectors_are_never_the_truth():
    old = faiss.index_factory(24, "IVF16,PQ6x4")
    old.train(X[::4])
    old.add(X[::4])
    index = clone_index(TASHIndex.from_faiss(old, rerank="sq8"))
    with pytest.raises(ValueError, match="decoded from another"):
        index.tune(0.9)
    report = index.tune(0.9, queries=QUERIES, vectors=X[::4], warn=False)
    assert report.recall == pytest.approx(reached(index, X[::4])) and not report


def test_tuning_that_falls_short_keeps_better_settings():
    index = TASHIndex(24, 32, nlist=40)
    index.train(X[::4])
    index.add(X[::4])
    index.nprobe = 40
    recall_before = reached(index, X[::4])
    report = index.tune(0.9, queries=QUERIES, vectors=X[::4], warn=False)
    assert not report and reached(index, X[::4]) >= recall_before


def test_few_long_rows_train_a_useful_model():
    x = np.random.default_rng(0).standard_normal((60, 3000), np.float32)
    index = TASHIndex(3000, 256, nlist=2)
    index.train(x)
    index.add(x)
    assert index.search(x, 1)[1].ravel().tolist() == list(range(60))
