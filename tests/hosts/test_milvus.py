"""The Milvus Lite index type, through an ordinary MilvusClient on a local file."""

import numpy as np
import pytest
from hosts import require
from support import QUERIES, D, clustered, exact_scores, recall, run_python

require("milvus_lite")
pymilvus = require("pymilvus")

from milvus_lite.server_manager import server_manager_instance  # noqa: E402
from milvus_tash import register, registration  # noqa: E402
from milvus_tash.segment import SegmentIndex  # noqa: E402

X = clustered(6000)  # enough to be trained


class Database:
    def __init__(self, path):
        self.path = str(path)
        self.client = pymilvus.MilvusClient(self.path)

    def close(self):
        self.client.close()
        server_manager_instance.release_server(self.path)

    def reopen(self):
        self.close()
        self.client = pymilvus.MilvusClient(self.path)
        self.client.load_collection("items")

    def create(self, x, index_type="TASH", metric_type="L2", **params):
        schema = self.client.create_schema()
        schema.add_field("id", pymilvus.DataType.INT64, is_primary=True)
        schema.add_field("vector", pymilvus.DataType.FLOAT_VECTOR, dim=D)
        schema.add_field("group", pymilvus.DataType.INT64)
        indexes = self.client.prepare_index_params()
        indexes.add_index("vector", index_type=index_type, metric_type=metric_type, params=params)
        self.client.create_collection("items", schema=schema, index_params=indexes)
        self.client.insert("items", [{"id": n, "vector": row, "group": n % 2} for n, row in enumerate(x)])
        self.reopen()  # which waits until the rows are in a segment, and the segment has its index

    def search(self, k=10, **options):
        results = self.client.search("items", QUERIES, limit=k, **options)
        return [np.array([[hit[name] for hit in hits] for hits in results]) for name in ("distance", "id")]


@pytest.fixture
def database(tmp_path):
    register()
    opened = Database(tmp_path / "milvus.db")
    yield opened
    opened.close()


@pytest.mark.parametrize("metric", ["L2", "IP", "COSINE"])
def test_create_search_filter_delete_and_reopen(database, metric, tmp_path, monkeypatch):
    database.create(X, metric_type=metric, target_recall=0.99)
    assert len(list(tmp_path.rglob("*.tash.idx"))) == 1
    monkeypatch.delattr(SegmentIndex, "build")  # from here on, only the saved index will do
    scores = exact_scores(QUERIES, X, metric.lower())
    distances, found = database.search()
    assert recall(found, scores) >= 0.97
    exact = np.take_along_axis(scores, found, 1)
    np.testing.assert_allclose(distances, exact if metric == "L2" else -exact, rtol=1e-4)

    deleted = np.unique(found[:, :3])
    database.client.delete("items", ids=deleted.tolist())
    database.reopen()
    scores[:, deleted] = np.inf
    assert recall(database.search()[1], scores) >= 0.97
    scores[:, 1::2] = np.inf
    assert recall(database.search(filter="group == 0")[1], scores) >= 0.97
    few = np.setdiff1d([5, 6, 7], deleted)
    assert (np.sort(database.search(filter="id in [5, 6, 7]")[1]) == few).all()


def test_the_recall_target_of_the_index_and_of_one_search(database):
    database.create(X, target_recall=0.5)
    scores = exact_scores(QUERIES, X, "l2")
    careful = database.search(50, search_params={"params": {"target_recall": 0.999}})[1]
    assert recall(database.search(50)[1], scores) < 0.95 < 0.99 <= recall(careful, scores)


def test_a_bad_target_is_refused_when_the_index_is_created(database):
    with pytest.raises(pymilvus.MilvusException, match="target_recall"):
        database.create(X[:5], target_recall=95)
    assert database.client.list_indexes("items") == []


def test_a_row_with_nan_costs_only_itself(database):
    x = X[:20].copy()
    x[[3, 19]] = np.nan
    database.create(x)
    assert (np.sort(database.search(30, filter="id > 0")[1]) == np.r_[1:3, 4:19]).all()


def test_other_index_types_are_left_alone(database, tmp_path):
    database.create(X[:50], index_type="HNSW")
    assert len(list(tmp_path.rglob("*.hnsw.idx"))) == 1
    assert recall(database.search()[1], exact_scores(QUERIES, X[:50], "l2")) == 1


def test_an_untested_version_is_refused(monkeypatch):
    monkeypatch.setattr(registration, "version", lambda name: "3.3.0")
    with pytest.raises(RuntimeError, match=r"3\.3\.0 is installed"):
        register.__wrapped__()


def test_without_the_plugin_loading_fails_and_another_index_can_take_over(database):
    database.create(X[:50])
    database.close()
    printed = run_python(
        """
        import sys
        from pymilvus import MilvusClient, MilvusException

        client = MilvusClient(sys.argv[1])
        try:
            client.load_collection("items")
        except MilvusException as error:
            print(error)
        client.drop_index("items", "vector")
        indexes = client.prepare_index_params()
        indexes.add_index("vector", index_type="AUTOINDEX", metric_type="L2")
        client.create_index("items", indexes)
        client.load_collection("items")
        print(len(client.search("items", [[0.0] * int(sys.argv[2])], limit=99)[0]), "rows")
        """,
        database.path,
        D,
    )
    assert "unknown index_type: 'TASH'" in printed
    assert "50 rows" in printed
