"""The transformer under scikit-learn's checks, beside its KNeighborsTransformer, and in its estimators."""

import os

import faiss
import numpy as np
import pytest
from hosts import require
from scipy.spatial.distance import cdist
from support import QUERIES, clustered, recall

require("sklearn")

from sklearn.base import clone  # noqa: E402
from sklearn.cluster import DBSCAN  # noqa: E402
from sklearn.datasets import make_blobs  # noqa: E402
from sklearn.manifold import TSNE, Isomap, trustworthiness  # noqa: E402
from sklearn.metrics import adjusted_rand_score  # noqa: E402
from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer, LocalOutlierFactor  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.utils.estimator_checks import parametrize_with_checks  # noqa: E402

from tash_index.sklearn import TASHNeighborsTransformer  # noqa: E402

X = clustered(4200)  # enough to be approximate
BLOBS, LABELS = make_blobs(2500, 12, centers=4, random_state=0)


@parametrize_with_checks(
    [TASHNeighborsTransformer(), TASHNeighborsTransformer(mode="connectivity", metric="cosine")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_small_graphs_equal_scikit_learn_s(mode, metric):
    ours = TASHNeighborsTransformer(mode=mode, metric=metric)
    theirs = KNeighborsTransformer(mode=mode, metric=metric)
    x = X[:200].astype(np.float64)
    for graph_of in (
        lambda transformer: transformer.fit_transform(x),
        lambda transformer: transformer.transform(QUERIES),
        lambda transformer: transformer.kneighbors_graph(mode=mode),
    ):
        graph, expected = graph_of(ours), graph_of(theirs)
        assert (type(graph), graph.shape, graph.dtype) == (type(expected), expected.shape, expected.dtype)
        np.testing.assert_array_equal(graph.indices, expected.indices)
        np.testing.assert_allclose(graph.data, expected.data, atol=1e-5)


@pytest.mark.parametrize(
    ("k", "target", "metric"), [(1, 0.95, "euclidean"), (15, 0.95, "cosine"), (15, 0.9999, "euclidean")]
)
def test_recall_and_exact_distances_of_the_fitted_rows_and_of_new_ones(k, target, metric):
    shift = np.float64(1e7 if metric == "euclidean" else 0)  # at which float32 would lose all detail
    transformer = TASHNeighborsTransformer(n_neighbors=k, target_recall=target, metric=metric)
    graph = transformer.fit_transform(X + shift)
    found = graph.indices.reshape(len(X), k + 1)
    exact = cdist(X, X, metric)
    np.testing.assert_allclose(graph.data, np.take_along_axis(exact, found, 1).ravel(), atol=1e-5)
    np.testing.assert_array_equal(found[:, 0], np.arange(len(X)))
    np.fill_diagonal(exact, np.inf)
    assert recall(found[:, 1:], exact) >= target - 0.005
    new = clustered(500, seed=3)
    assert recall(transformer.kneighbors(new + shift)[1], cdist(new, X, metric)) >= target - 0.02


def test_threads_change_neither_the_graph_nor_faiss_s_setting():
    before = faiss.omp_get_max_threads()
    one, three = (TASHNeighborsTransformer(n_jobs=n).fit_transform(X) for n in (1, 3))
    np.testing.assert_array_equal(one.indices, three.indices)
    assert faiss.omp_get_max_threads() == before


@pytest.mark.parametrize(
    "bad", [{"metric": "manhattan"}, {"mode": "both"}, {"n_neighbors": 0}, {"target_recall": 95}], ids=str
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        TASHNeighborsTransformer(**bad).fit(X)


def test_too_few_rows():
    with pytest.raises(ValueError, match="6 neighbours are needed, but there are 5"):
        TASHNeighborsTransformer().fit_transform(X[:5])


@pytest.mark.filterwarnings("error")  # such as that the rows of the graph are not sorted
def test_under_scikit_learn_s_estimators():
    def after_graph(estimator, k=20):
        return make_pipeline(TASHNeighborsTransformer(n_neighbors=k), estimator)

    classifier = after_graph(KNeighborsClassifier(metric="precomputed"))
    assert classifier.fit(BLOBS[100:], LABELS[100:]).score(BLOBS[:100], LABELS[:100]) == 1
    assert adjusted_rand_score(after_graph(DBSCAN(7, metric="precomputed")).fit_predict(BLOBS), LABELS) > 0.97
    outliers = after_graph(LocalOutlierFactor(metric="precomputed")).fit_predict(X)
    assert (outliers == LocalOutlierFactor().fit_predict(X)).mean() > 0.99
    small = X[:300]
    for manifold in (Isomap(n_neighbors=20), TSNE(perplexity=5, init="random", max_iter=300, random_state=0)):
        embedding = after_graph(clone(manifold).set_params(metric="precomputed")).fit_transform(small)
        assert (
            trustworthiness(small, embedding) > trustworthiness(small, manifold.fit_transform(small)) - 0.02
        )


@pytest.mark.skipif(os.environ.get("TASH_REQUIRE_HOSTS") != "1", reason="UMAP takes long to compile")
@pytest.mark.filterwarnings("ignore::UserWarning")  # that this UMAP cannot place new rows
def test_under_umap():
    graph = TASHNeighborsTransformer(n_neighbors=14).fit_transform(BLOBS)
    rows, distances = graph.indices.reshape(-1, 15), graph.data.reshape(-1, 15)
    umap = require("umap").UMAP(15, precomputed_knn=(rows, distances), init="random", n_epochs=100)
    embedding = umap.fit_transform(BLOBS)
    assert (
        KNeighborsClassifier().fit(embedding[100:], LABELS[100:]).score(embedding[:100], LABELS[:100]) > 0.97
    )
