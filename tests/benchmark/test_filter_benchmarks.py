"""The benchmarks of filters and of the nightly job measure what they say."""

import numpy as np
import pyarrow as pa
from support import clustered, exact_scores, recall

from benchmarks import nightly
from benchmarks.datasets import Dataset
from benchmarks.filters.cells import all_cells, columns_for, mask_of, topical_ranks
from benchmarks.filters.peers import all_ways
from benchmarks.search.cache import Cache
from tash_index import TASHIndex
from tash_index.index import access
from tash_index.search.filters import select


def test_each_cells_filters_keep_its_share_for_us_and_for_the_peers():
    rows = 100_000
    columns = columns_for(np.arange(rows))
    index = TASHIndex(1, 8, nlist=1)
    index.train(np.zeros((9, 1)), expected_rows=rows)
    with access.writing(index) as collection:
        collection.append(
            collection.encode(np.zeros((rows, 1), np.float32)), np.arange(rows), None, pa.table(columns)
        )
        for cell in all_cells():
            filters = cell.filters(rows, 5)
            kept = [np.flatnonzero(mask_of(filter, columns)) for filter in filters]
            assert 0.7 < np.mean(list(map(len, kept))) / (cell.share * rows) < 1.3, cell
            for filter, expected in zip(filters, kept, strict=True):
                np.testing.assert_array_equal(select(collection, filter).rows, expected)


def test_each_of_faisss_ways_finds_the_allowed_neighbours(tmp_path):
    x, queries = clustered(3000, 16), clustered(20, 16, seed=1)
    mask = np.arange(len(x)) % 3 == 0
    scores = exact_scores(queries, x[mask], "l2")
    for way in all_ways(Cache(tmp_path, Dataset("toy", "l2", x, queries, np.empty((0, 10))))):
        found = way.prepared(mask, False, next(way.ladders())[-1])(queries)
        assert mask[found].all() and recall(found // 3, scores) > 0.9, way.name


def test_a_run_of_topical_ranks_is_a_topic():
    x = clustered(2000)
    topic = x[topical_ranks(x) < 100]
    assert len(topic) == 100 and topic.var(axis=0).sum() < 0.7 * x.var(axis=0).sum()


def test_the_snapshots_differ_in_a_twentieth(tmp_path):
    nightly.write_snapshots(tmp_path, 4000, 4)
    _, _, replaced, added, removed, *_ = nightly.measure(tmp_path, "name")
    assert added == removed and 160 < int(replaced) + int(added) + int(removed) < 240
