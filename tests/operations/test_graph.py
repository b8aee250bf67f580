"""The neighbour graph, search by id and near-duplicate groups, against exact float64 search."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from support import BASE, FLT_MAX, ROWS, Config, D, assert_same, clustered, exact_scores, recall, unit

from tash_index import TASHIndex, UnknownIdError, build, read_index, write_index


def scores_of_others(x, metric):
    scores = exact_scores(x, x, metric)
    np.fill_diagonal(scores, np.inf)
    return scores


def exact_groups(x, squared_distance):
    """The first row of each row's group."""
    groups = connected_components(exact_scores(x, x, "l2") <= squared_distance)[1]
    return np.unique(groups, return_index=True)[1][groups]


def test_the_graph_follows_the_ids_and_leaves_each_item_out(some_config):
    index = some_config.empty()
    index.add_with_ids(BASE, 7 * np.arange(ROWS)[::-1])
    index.remove_ids(7 * np.arange(0, ROWS, 9))
    x = BASE[ROWS - 1 - index.ids // 7]
    distances, found = index.knn_graph(8, vectors=None if some_config.rerank else x)
    assert distances.shape == (index.ntotal, 8)
    assert not (found == index.ids[:, None]).any()
    places = np.searchsorted(-index.ids, -found)
    assert recall(places, scores_of_others(x, some_config.metric)) >= some_config.least_recall - 0.02


def test_parts_ids_and_a_mapped_index_give_rows_of_the_same_graph(tmp_path):
    index = build(clustered(5000))
    graph = index.knn_graph(5)
    write_index(index, tmp_path / "index.arrow")
    mapped = read_index(tmp_path / "index.arrow", mmap=True)
    assert_same(mapped.knn_graph(5), graph)
    assert_same(mapped.knn_graph(5, part=slice(2000, 4500)), [both[2000:4500] for both in graph])
    assert_same(mapped.search_by_id([4999, 3, 3], 5), [both[[4999, 3, 3]] for both in graph])


def test_an_item_is_left_out_even_among_many_copies_or_under_a_shared_id():
    index = build(np.vstack([BASE, np.repeat(BASE[:1], 30, axis=0)]))
    distances, found = index.knn_graph(4)
    assert not (found == index.ids[:, None]).any()
    assert distances[ROWS:].max() < 1e-6

    shared = TASHIndex(2)
    shared.add_with_ids([[0, 0], [0, 1], [0, 3]], [5, 5, 6])
    distances, found = shared.knn_graph(3)
    assert found.tolist() == [[5, 6, -1], [5, 6, -1], [5, 5, -1]]
    assert distances.tolist() == [[1, 9, FLT_MAX], [1, 4, FLT_MAX], [4, 9, FLT_MAX]]


def test_search_by_id_takes_a_filter(store_config):
    index = store_config.filled()
    found = index.search_by_id([0, 1], 3, filter=[1, 2, 3])[1]
    assert sorted(found[0]) == [1, 2, 3]
    assert sorted(found[1]) == [-1, 2, 3]


def test_bad_arguments_and_an_empty_index():
    index = Config("lists", "sq8", "cosine").filled()
    with pytest.raises(UnknownIdError, match="id 600 "):
        index.search_by_id([1, 600], 3)
    with pytest.raises(ValueError, match="k must"):
        index.knn_graph(0)
    with pytest.raises(ValueError, match="number of results"):
        index.knn_graph(2**40)
    with pytest.raises(TypeError, match="slice"):
        index.knn_graph(3, part=[1, 2])
    with pytest.raises(ValueError, match="a similarity"):
        index.duplicate_groups(95)
    with pytest.raises(ValueError, match="only codes"):
        Config("lists", None, "l2").filled().duplicate_groups()
    with pytest.raises(ValueError, match="length 1"):
        Config("lists", "sq8", "ip").filled().duplicate_groups()
    assert TASHIndex(4).knn_graph(3)[1].shape == (0, 3)
    assert TASHIndex(4).duplicate_groups().shape == (0,)


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("rerank", ["sq8", "fp16", "float32"])
def test_the_default_finds_near_copies_and_the_tightest_threshold_exact_ones(metric, rerank):
    noise = 0.005 * np.random.default_rng(0).standard_normal((20, D))
    x = unit(np.vstack([BASE, BASE[:20], unit(BASE[20:40]) + noise, np.zeros((1, D))]))
    index = Config("lists", rerank, metric).empty()
    index.add_with_ids(x, 10 + np.arange(len(x)))
    index.remove_ids([10])
    expected = np.r_[1:ROWS, ROWS, 1:40, len(x) - 1]
    np.testing.assert_array_equal(index.duplicate_groups() - 10, expected)
    assert_same([index.duplicate_groups(index.duplicate_threshold())], [index.duplicate_groups()])
    if metric != "ip":  # whose rounded lengths blur the tightest threshold
        expected[ROWS + 19 : -1] = np.arange(ROWS + 20, ROWS + 40)
        np.testing.assert_array_equal(index.duplicate_groups(0 if metric == "l2" else 1) - 10, expected)


def test_groups_larger_than_the_links_of_a_row_are_whole():
    """Clumps of 15 copies: every row's nearest are in its own clump, yet some clumps touch."""
    rng = np.random.default_rng(0)
    centres = rng.integers(30, size=(120, 2))
    x = rng.permutation(np.repeat(centres, 15, axis=0)).astype(np.float32)
    expected = exact_groups(x, 4.5)
    assert 10 < len(set(expected)) < 80
    np.testing.assert_array_equal(build(x).duplicate_groups(4.5), expected)


def test_a_flood_of_copies_is_one_group():
    x = np.vstack([BASE, np.repeat(BASE[:1], 5000, axis=0)])
    np.testing.assert_array_equal(build(x).duplicate_groups(), np.r_[:ROWS, np.zeros(5000, int)])
