import faiss
import numpy as np
import pytest

from tash_index import SearchParameters, TASHIndex
from tash_index.collection.ids import IdTable
from tash_index.faiss import IDSelectorBatch
from tash_index.search import selectors
from tash_index.search.selectors import cache_key, selected_rows

LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def table_of(ids):
    table = IdTable()
    table.append(ids)
    table.prepare_removal()
    table.remove(np.arange(3, len(ids), 7))
    return table


def random_selector(rng, ids, depth=2):
    some = np.append(rng.choice(ids, rng.choice([0, 3, 200])), rng.integers(-5, 900, rng.integers(2)))
    low = int(rng.integers(-20, 500))
    bitmap = np.packbits(rng.random(rng.choice([0, 100, 900])) < rng.choice([0.005, 0.5]), bitorder="little")
    makers = [
        lambda: faiss.IDSelectorBatch(some),
        lambda: IDSelectorBatch(some),
        lambda: IDSelectorBatch(len(some), faiss.swig_ptr(some)),
        lambda: faiss.IDSelectorArray(some),
        lambda: faiss.IDSelectorRange(low, low + int(rng.choice([-3, 1, 20, 400]))),
        lambda: faiss.IDSelectorRange(LEAST, MOST),
        lambda: faiss.IDSelectorBitmap(bitmap),
        faiss.IDSelectorAll,
    ]
    if depth and rng.random() < 0.6:
        kind = rng.choice([faiss.IDSelectorNot, faiss.IDSelectorAnd, faiss.IDSelectorOr, faiss.IDSelectorXOr])
        return kind(*(random_selector(rng, ids, depth - 1) for _ in range(1 + (kind != faiss.IDSelectorNot))))
    return rng.choice(makers)()


@pytest.mark.parametrize("kind", ["rows", "duplicates", "extremes"])
def test_rows_and_cache_keys_agree_with_faiss(kind):
    rng = np.random.default_rng(0)
    ids = np.arange(600) if kind == "rows" else rng.integers(-50, 500, 600)
    if kind == "extremes":
        ids[:3] = LEAST, MOST, 1 << 40
    table, seen = table_of(ids), {}
    for _ in range(200):
        selector = random_selector(rng, ids)
        expected = [row for row in table.live_rows() if selector.is_member(int(ids[row]))]
        assert selected_rows(selector, table).tolist() == expected
        assert cache_key(selector, table) is not None
        assert hash(cache_key(selector, table)) == hash(cache_key(selector, table))
        assert seen.setdefault(cache_key(selector, table), expected) == expected


def test_small_selectors_take_no_pass_over_the_index(monkeypatch):
    table = table_of(np.arange(5000) * 3)
    monkeypatch.setattr(IdTable, "live_rows", None)
    small = [IDSelectorBatch([6]), faiss.IDSelectorArray([6]), faiss.IDSelectorRange(5, 8), [6]]
    for selector in [*small, faiss.IDSelectorAnd(faiss.IDSelectorAll(), small[0])]:
        assert selected_rows(selector, table).tolist() == [2]


@pytest.fixture
def index():
    index = TASHIndex(4)
    index.add(np.random.default_rng(0).random((40, 4)))
    return index


def found(index, selector):
    ids = index.search(np.zeros((1, 4)), 40, params=faiss.SearchParametersIVF(sel=selector))[1]
    return sorted(ids[ids >= 0].tolist())


def test_a_batch_is_read_once_until_the_index_changes(index, monkeypatch):
    passes, members = [], selectors._batch_members
    monkeypatch.setattr(selectors, "_batch_members", lambda *args: passes.append(1) or members(*args))
    selector = faiss.IDSelectorBatch([1, 2, 40])
    assert found(index, selector) == found(index, selector) == [1, 2]
    assert len(passes) == 1
    index.add(np.ones((1, 4)))
    assert found(index, selector) == [1, 2, 40]


def test_a_changed_selector_is_read_again(index):
    ids, bitmap, allowed = np.array([1]), np.array([4], np.uint8), {3}
    span, other = faiss.IDSelectorRange(4, 5), faiss.IDSelectorRange(0, 30)
    both = faiss.IDSelectorAnd(span, faiss.IDSelectorAll())
    callback = faiss.PyCallbackIDSelector(lambda id: id in allowed)
    every = [faiss.IDSelectorArray(ids), faiss.IDSelectorBitmap(bitmap), callback, span, both]
    for selector, change, before, after in zip(
        every,
        [
            lambda: ids.fill(9),
            lambda: bitmap.fill(1),
            lambda: allowed.add(5),
            lambda: setattr(span, "imax", 6),
            lambda: setattr(both, "lhs", other),
        ],
        [[1], [2], [3], [4], [4, 5]],
        [[9], [0], [3, 5], [4, 5], list(range(30))],
        strict=True,
    ):
        assert found(index, selector) == before
        change()
        assert found(index, selector) == after


def test_a_new_batch_at_a_dead_ones_address_is_not_mistaken_for_it(index):
    for id in range(30):
        assert found(index, faiss.IDSelectorBatch([id])) == [id]


def test_a_callback_that_raises_removes_nothing(index):
    with pytest.raises(Exception, match=r"zero|propagate"):
        index.remove_ids(faiss.PyCallbackIDSelector(lambda id: 1 / (id - 20)))
    assert index.ntotal == 40


def test_faiss_parameters_override_only_what_they_set():
    own, selector = SearchParameters(nprobe=7, k_factor=2), faiss.IDSelectorAll()
    assert own.overridden(faiss.SearchParametersIVF(nprobe=1)) == SearchParameters(1, 2)
    assert own.overridden(faiss.SearchParametersIVF(sel=selector)) == SearchParameters(7, 2, sel=selector)
    inner = faiss.SearchParametersPreTransform(index_params=faiss.SearchParametersIVF(nprobe=3, sel=selector))
    nested = faiss.IndexRefineSearchParameters(k_factor=5, base_index_params=inner)
    assert own.overridden(nested) == SearchParameters(3, 5, sel=selector)
    with pytest.raises(TypeError, match="params must be"):
        own.overridden({"nprobe": 3})
