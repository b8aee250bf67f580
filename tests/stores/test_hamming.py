import io
from concurrent.futures import ThreadPoolExecutor

import faiss
import numpy as np
import pytest

from tash_index.storage import read_tree, write_tree
from tash_index.stores.hamming import multihash
from tash_index.stores.hamming import shortlist as hamming_shortlist
from tash_index.stores.hamming.flat import FlatStore
from tash_index.stores.hamming.multihash import MultiHashStore
from tash_index.stores.protocol import Layout

STORES = pytest.mark.parametrize("kind", [FlatStore, MultiHashStore])
METRICS = pytest.mark.parametrize("metric", ["l2", "ip", "cosine"])


def steep(rows, d=24, seed=0):
    """Off-centre rows with a falling spectrum."""
    return (np.random.default_rng(seed).standard_normal((rows, d)) / np.arange(1, d + 1) + 0.3).astype("f4")


def as_metric_sees(x, metric):
    if metric == "cosine":
        lengths = np.linalg.norm(x.astype("f8"), axis=1, keepdims=True)
        return (x / np.where(lengths, lengths, 1)).astype("f4")
    return x


def filled(kind, x, metric="l2", nbits=64, trained_on=1000):
    layout = Layout(x.shape[1], nbits, metric, nhash=nbits // 8 if kind is MultiHashStore else None)
    store = kind.train(layout, x[:trained_on], len(x))
    store.append(store.encode(x))
    return store, layout


def exact_scores(queries, x, metric):
    queries, x = queries.astype("f8"), x.astype("f8")
    return ((queries[:, None] - x) ** 2).sum(2) if metric == "l2" else -queries @ x.T


def recall(found, scores, k=10):
    truth = np.argsort(scores, axis=1)[:, :k]
    return (found[:, :, None] == truth[:, None]).sum() / truth.size


def saved_trees(store):
    file = io.BytesIO()
    write_tree(file, "store", {"model": store.model(), "content": store.content()})
    file.seek(0)
    return read_tree(file, "store", lambda tree: (tree["model"], tree["content"]))


@pytest.mark.parametrize("size", [1, 3, 8, 12, 16, 33])
def test_scan_agrees_with_numpy(size):
    rng = np.random.default_rng(size)
    codes, bits = (rng.integers(0, 256, (rows, size), dtype="u1") for rows in (3001, 5))
    numbers = rng.integers(1, 5, (len(codes), 2)).astype("f4")  # small integers: exact, with many ties
    numbers[::7, 0] = np.nan
    terms = rng.integers(-3, 4, (5, 3)).astype("f4")
    distances, reach = np.bitwise_count(bits[:, None] ^ codes).sum(2), numbers[:, 0]
    scores = reach * (terms[:, :1] * reach + terms[:, 1:2] + terms[:, 2:] * distances**2)
    found = hamming_shortlist.scan(codes, numbers, bits, terms, 40)
    assert np.array_equal(np.sort(found), np.sort(np.argsort(scores, kind="stable")[:, :40]))


@STORES
@METRICS
@pytest.mark.parametrize("nbits", [24, 136])
def test_scores_are_those_of_the_decoded_rows(kind, metric, nbits):
    x, queries = as_metric_sees(steep(1200), metric), as_metric_sees(steep(9, seed=1), metric)
    store, _ = filled(kind, x, metric, nbits)
    codes = store.codes(np.arange(len(x)))
    expected = exact_scores(queries, store.decode(codes), metric) + store.score_offsets(codes)
    differences = (store.encode(queries)[:, None] ^ codes)[..., : nbits // 8]
    copies = np.bitwise_count(differences).sum(2) < nbits / 16
    for k in (5, len(x)):
        scores, rows = store.search(queries, k, 1, None, True)
        discounts, near = np.take_along_axis(expected, rows, 1) - scores, np.take_along_axis(copies, rows, 1)
        assert np.allclose(discounts[~near], 0, atol=1e-4) and (discounts[near] > -1e-4).all()
        assert (np.diff(scores) >= 0).all()
    assert (np.sort(rows) == np.arange(len(x))).all()


@STORES
def test_faiss_holds_the_codes_and_batches_do_not_matter(kind):
    x = steep(700)
    store, _ = filled(kind, x)
    codes = store.encode(x)
    assert np.array_equal(np.vstack([store.encode(row[None]) for row in x[:40]]), codes[:40])
    flat = store.binary_index if kind is FlatStore else store.binary_index.storage
    assert np.array_equal(faiss.vector_to_array(flat.xb), codes[:, :8].ravel())
    together = store.search(x[:20], 5, 1, None, True)
    for row in range(20):
        alone = store.search(x[row : row + 1], 5, 1, None, True)
        assert np.array_equal(alone[0][0], together[0][row]) and np.array_equal(alone[1][0], together[1][row])


@METRICS
@pytest.mark.parametrize("nbits", [16, 64, 256])
def test_rescoring_beats_hamming_order(metric, nbits):
    x, queries = as_metric_sees(steep(3000), metric), as_metric_sees(steep(60, seed=1), metric)
    store, _ = filled(FlatStore, x, metric, nbits)
    by_hamming = store.binary_index.search(store.encode(queries)[:, : nbits // 8], 10)[1]
    scores = exact_scores(queries, x, metric)
    assert recall(store.search(queries, 10, 0, None, True)[1], scores) > recall(by_hamming, scores)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_a_row_finds_itself_as_often_as_by_hamming_order(metric):
    sizes = np.random.default_rng(3).uniform(0.2, 2, (3000, 1)).astype("f4")  # so that errors vary by row
    x = as_metric_sees(np.hstack([steep(3000, 8), steep(3000, 100, 1)[:, 20:] * 4 * sizes]), metric)
    store, _ = filled(FlatStore, x, metric, 32)
    own = np.arange(300)[:, None]
    by_hamming = store.binary_index.search(store.encode(x[:300])[:, :4], 1)[1]
    assert (store.search(x[:300], 1, 0, None, True)[1] == own).mean() > (by_hamming == own).mean() - 0.02


def test_distances_stay_accurate_in_few_dimensions():
    x, queries = steep(2000, 2), steep(30, 2, seed=1)
    scores, rows = filled(FlatStore, x, nbits=256)[0].search(queries, 100, 0, None, True)
    exact = np.take_along_axis(exact_scores(queries, x, "l2"), rows, 1)
    assert np.abs(scores - exact).mean() < 0.15 * exact.mean()


def test_long_keys_fall_back_to_a_scan_unless_neighbours_are_close():
    x = np.random.default_rng(0).standard_normal((3000, 16), "f4")
    flat, layout = filled(FlatStore, x)
    store = MultiHashStore.train(layout._replace(nhash=2), x[:1000], len(x))
    store.append(store.encode(x))
    for k in (1, 3):
        found, scanned = (each.search(x[:200], k, 2, None, True)[1] for each in (store, flat))
        assert np.mean(found == scanned) > 0.97


@STORES
def test_inner_product_with_widely_varied_norms(kind):
    x = (steep(4000) - 0.3) * np.random.default_rng(2).lognormal(0, 1.5, (4000, 1)).astype("f4")
    queries = steep(40, seed=1) - np.float32(0.3)
    found = filled(kind, x, "ip", 128)[0].search(queries, 10, 0, None, True)[1]
    assert recall(found, exact_scores(queries, x, "ip")) > 0.85


@STORES
def test_removed_and_filtered_rows(kind):
    x = steep(3000)
    store, _ = filled(kind, x)
    near = np.unique(store.search(x[:3], 400, 1, None, True)[1])
    store.remove(near)
    for k in (10, len(x) - len(near)):
        assert not np.isin(store.search(x[:3], k, 1, None, True)[1], near).any()
    live = np.setdiff1d(np.arange(len(x)), near)
    for allowed in (live[::-700], live[::2]):
        rows = store.search(x[:3], 3, 1, store.restrict(allowed), True)[1]
        everything = store.search(x[:3], len(allowed), 1, store.restrict(allowed), True)[1]
        assert (np.sort(everything) == np.sort(allowed)).all()
        assert np.array_equal(rows, everything[:, :3])


DEGENERATE = {
    "one row": steep(1),
    "equal rows": np.ones((600, 5), "f4"),
    "zeros": np.zeros((600, 5), "f4"),
    "some zeros": steep(600) * (np.arange(600) % 2).astype("f4")[:, None],
    "constant columns": np.hstack([steep(600, 3), np.ones((600, 9), "f4")]),
    "one column": steep(600, 1),
    "wide": steep(20, 4096),
    "denormal": steep(600) * np.float32(1e-42),
    "huge": steep(600) * np.float32(2e14),
}


@STORES
@METRICS
@pytest.mark.parametrize("name", DEGENERATE)
@pytest.mark.filterwarnings("error")
def test_degenerate_data(kind, metric, name):
    x = as_metric_sees(DEGENERATE[name], metric)
    store, _ = filled(kind, x, metric, 16)
    far = as_metric_sees(steep(3, x.shape[1]) * np.float32(1e14), metric)
    store.check_codes(store.encode(np.vstack([x, far])))
    k = min(len(x), 4)
    scores, rows = store.search(np.vstack([x[:3], far]), k, 1, None, True)
    assert np.isfinite(scores).all() and rows.min() >= 0
    assert all(len(set(line)) == k for line in rows)
    assert store.misfit(store.encode(x)) == pytest.approx(1)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e4)])
def test_units_do_not_matter(scale, offset):
    x = steep(1500)
    scores, moved = exact_scores(x[:50], x, "l2"), (x * scale + offset).astype("f4")
    plain, other = (filled(FlatStore, v)[0].search(v[:50], 10, 0, None, True)[1] for v in (x, moved))
    assert recall(other, scores) > recall(plain, scores) - 0.05 > 0.4


def test_a_few_enormous_rows_do_not_spoil_the_model():
    x, queries = steep(600), steep(40, seed=1)
    x[::200] *= 1e6
    found = filled(FlatStore, x)[0].search(queries, 10, 0, None, True)[1]
    assert recall(found, exact_scores(queries, x, "l2")) > 0.6


@METRICS
def test_two_training_rows_leave_room_for_other_directions(metric):
    x, queries = as_metric_sees(steep(100), metric), as_metric_sees(steep(40, seed=1), metric)
    found = filled(FlatStore, x, metric, 128, trained_on=2)[0].search(queries, 10, 0, None, True)[1]
    assert recall(found, exact_scores(queries, x, metric)) > 0.6


@METRICS
def test_misfit_notices_drift(metric):
    store, _ = filled(FlatStore, as_metric_sees(steep(1000), metric), metric)
    assert store.misfit(store.encode(as_metric_sees(steep(300, seed=1), metric))) < 1.5
    assert store.misfit(store.encode(as_metric_sees(steep(300, seed=1)[:, ::-1].copy(), metric))) > 2


@STORES
@METRICS
def test_restored_store_answers_alike(kind, metric):
    x = as_metric_sees(steep(900), metric)
    store, layout = filled(kind, x, metric)
    store.remove(np.arange(0, 900, 3))
    restored = kind.restore(layout, *saved_trees(store), np.arange(900) % 3 > 0)
    assert np.array_equal(store.search(x[:30], 7, 1, None, True), restored.search(x[:30], 7, 1, None, True))


def test_restore_refuses_any_missing_or_misshapen_field():
    store, layout = filled(FlatStore, steep(50))
    model, content = saved_trees(store)
    for branch in (model, model["tash"], content):
        for name, value in list(branch.items()):
            wrong = [None, "text", -1.0]
            if isinstance(value, np.ndarray):
                wrong += [value[:-1], value[..., :-1], value.astype("f8"), np.full(value.shape, 1e30, "f4")]
            for branch[name] in wrong:
                with pytest.raises(ValueError):
                    FlatStore.restore(layout, model, content, np.ones(50, bool))
            del branch[name]
            with pytest.raises(ValueError):
                FlatStore.restore(layout, model, content, np.ones(50, bool))
            branch[name] = value


def test_changing_the_faiss_index_is_an_error_not_a_crash():
    store, _ = filled(FlatStore, steep(50))
    store.binary_index.reset()
    with pytest.raises(RuntimeError, match="changed from outside"):
        store.search(steep(1), 1, 0, None, True)


@pytest.mark.parametrize("nhash", [0, -1, 65])
def test_impossible_nhash(nhash):
    with pytest.raises(ValueError, match="nhash"):
        multihash.check_layout(Layout(8, 64, "l2", nhash=nhash))


def test_more_flips_find_more_and_threads_keep_their_own():
    x = np.random.default_rng(0).standard_normal((4000, 32), "f4")
    store, layout = filled(MultiHashStore, x)

    def search(nflip):
        return store.search(x[:120] + x[120:240], 10, nflip, None, True)[0]

    threads, flips = faiss.omp_get_max_threads(), [0, 1, multihash.max_nflip(layout)]
    alone = [search(nflip) for nflip in flips]
    assert alone[0].mean() > alone[1].mean() > alone[2].mean()
    assert faiss.omp_get_max_threads() == threads
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(search, flips * 4)), alone * 4)
