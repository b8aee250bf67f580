"""The forms that a filter takes in the inverted lists: a subset, a mask, and marked or packed slots."""

import numpy as np
import pytest
from support import assert_same, clustered, exact_scores, recall, spilled

from tash_index import SearchParameters, TASHIndex, clone_index
from tash_index.kernels.subset import Subset
from tash_index.search.pipeline import Search
from tash_index.search.selection import Selection
from tash_index.stores.lists import filtering
from tash_index.stores.lists.subsets import CodesByRow

D, ROWS = 24, 20_000
QUERIES = clustered(200, D, seed=1)


def tight(rows, seed=0):
    centres = 30 * np.random.default_rng(99).standard_normal((40, D))
    return np.float32(centres[np.arange(rows) % 40] + clustered(rows, D, seed))


def of_varied_length(rows, seed=0):
    return clustered(rows, D, seed) * np.float32(np.random.default_rng(seed).lognormal(0, 0.5, (rows, 1)))


def with_lists(x, metric, nbits=None, rerank="float32"):
    index = TASHIndex(D, nbits, nlist=150, metric=metric, rerank=rerank)
    index.train(x[:6000])
    index.add(x)
    return index


MAKERS = {
    "l2": lambda: (with_lists(clustered(ROWS, D), "l2"), QUERIES),
    "short codes": lambda: (with_lists(clustered(ROWS, D), "l2", 8), QUERIES),
    "long codes": lambda: (with_lists(clustered(ROWS, D), "cosine", 200), QUERIES),
    "varied length": lambda: (with_lists(of_varied_length(ROWS), "ip"), QUERIES),
    "tight clusters": lambda: (with_lists(tight(ROWS), "l2"), tight(200, seed=1)),
    "cosine in two lists": lambda: (spilled(clustered(ROWS, D), "cosine", in_groups=False), QUERIES),
    "l2 in groups": lambda: (spilled(clustered(ROWS, D), "l2"), QUERIES),
    "cosine in groups": lambda: (spilled(clustered(ROWS, D), "cosine"), QUERIES),
}


@pytest.fixture(scope="module", params=MAKERS)
def made(request):
    return MAKERS[request.param]()


def some_rows(index, order, count):
    """At random, or those furthest to one side."""
    ranks = (
        np.random.default_rng(0).random(index.ntotal) if order == "random" else index.reconstruct_n()[:, 0]
    )
    return np.sort(np.argsort(ranks)[:count])


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 1])
def test_a_selection_gives_its_rows_in_each_form(share):
    mask = np.random.default_rng(0).random(1001) < share
    rows = np.flatnonzero(mask)
    for selection in (Selection(mask=mask), Selection(rows), Selection(members=rows[::-1].astype(np.int32))):
        assert selection.count == len(rows) and selection.members.dtype == np.int32
        assert selection.rows.tolist() == sorted(selection.members) == rows.tolist()


@pytest.mark.parametrize("order", ["random", "topical"])
@pytest.mark.parametrize("k", [1, 10, 2100])
def test_a_subset_reaches_the_target_alone_and_in_a_batch(made, order, k):
    index, queries = made
    queries = queries[: 200 if k < 100 else 3]
    rows = some_rows(index, order, 2101)
    selection = Selection(rows)
    found = Search(index._collection, SearchParameters(target_recall=0.95), selection).nearest(queries, k)[1]
    assert isinstance(selection.prepared.scope_for(0), Subset) and np.isin(found, rows).all()
    scores = exact_scores(queries, index.reconstruct_batch(rows), index.metric)
    assert recall(rows.searchsorted(found), scores) >= 0.95
    for at in range(3):
        alone = index.search(
            queries[at : at + 1], k, filter=rows, params=SearchParameters(target_recall=0.95)
        )
        assert alone[1].tolist() == found[at : at + 1].tolist()


@pytest.mark.parametrize("name", ["l2", "long codes", "varied length"])
def test_a_subset_is_estimated_as_the_model_does(name):
    index, queries = MAKERS[name]()
    collection = index._collection
    rows = some_rows(index, "random", 2101)
    # With a margin this low, the rows outside the shortlist keep their estimates.
    index.search(queries[:1], 1, filter=rows, params=SearchParameters(target_recall=0.1))
    estimates = collection.store.quantizer.workspaces.own.probing.scan.estimates[:2112]
    codes = collection.store.codes(rows)
    metric = "l2" if index.metric == "l2" else "ip"
    expected = exact_scores(collection.space.apply(queries[:1]), collection.store.decode(codes), metric)[0]
    expected += collection.store.score_offsets(codes)
    kept = np.isfinite(estimates[:2101])
    assert kept.sum() > 2000 and not np.isfinite(estimates[2101:]).any()
    np.testing.assert_allclose(estimates[:2101][kept], expected[kept], atol=0.15 * expected.std())


@pytest.mark.parametrize("removed", [0, 900])
@pytest.mark.parametrize("also", [{}, {"kept": True}], ids=["range", "conjunction"])
def test_a_range_finds_the_same_once_its_whole_order_is_gathered(made, monkeypatch, also, removed):
    index, queries = clone_index(made[0]), made[1]
    index.nprobe = 6  # which keeps the changes from being calibrated
    x, rng = index.reconstruct_n(), np.random.default_rng(0)
    day, kept = rng.permutation(ROWS), np.arange(ROWS) % 20 > 0
    index.reset()
    index.add(x, columns={"day": day, "kept": kept})
    index.remove_ids(rng.choice(ROWS, removed, replace=False))
    gathered, gather = [], CodesByRow._gathered
    monkeypatch.setattr(CodesByRow, "_gathered", lambda *both: gathered.append(both) or gather(*both))
    for low in [*rng.integers(ROWS - 2350, size=20).tolist(), 0, ROWS - 2350]:
        ids = np.flatnonzero((day >= low) & (day < low + 2350) & (kept | (not also)))
        edges = np.argsort(day)[[low - 1, low, low + 2349, (low + 2350) % ROWS]]
        some = np.vstack([x[edges], queries[:3]])
        expected = index.search(some, 10, filter=ids)
        gathered.clear()
        assert_same(
            index.search(some, 10, filter={"day": {"$gte": low, "$lt": low + 2350}, **also}), expected
        )
    assert not gathered


def test_subsets_follow_adds_and_removals(made):
    index, queries = clone_index(made[0]), made[1][:20]
    index.nprobe = 6  # which also keeps the growth from being calibrated
    rows = some_rows(index, "random", 2200)
    before = index.search(queries, 5, filter=rows)
    index.remove_ids(before[1][:, 0])
    assert not np.isin(index.search(queries, 5, filter=rows)[1], before[1][:, 0]).any()
    index.add(100 * queries if index.metric == "ip" else queries)
    new = np.arange(ROWS, ROWS + 20)
    assert np.isin(index.search(queries, 1, filter=np.append(rows, new))[1], new).all()


@pytest.mark.parametrize(("order", "count"), [("topical", 2500), ("random", 3000), ("topical", 16_000)])
def test_a_filter_finds_the_same_once_it_is_marked_or_packed(made, monkeypatch, order, count):
    monkeypatch.setattr(filtering, "_MOST_GATHERED_SHARE", 0)
    index, queries = made
    for parameters in (SearchParameters(), SearchParameters(nprobe=6)):
        selection = Selection(some_rows(index, order, count))
        search = Search(index._collection, parameters, selection)
        first = selection.prepared.scope_for(0)
        early = search.nearest(queries[:5], 10)
        assert selection.prepared.scope_for(0) is first
        late = search.nearest(queries, 10)
        last = selection.prepared.scope_for(0)
        assert not len(last.row_mask) and bool(len(last.entries)) == (count > ROWS / 4)
        assert_same(early, [part[:5] for part in late])
        assert np.isin(late[1], selection.rows).all()
