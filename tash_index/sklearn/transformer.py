"""`KNeighborsTransformer` on an index, or on a self-join where only the fitted rows' graph is wanted."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import faiss
import numpy as np
from joblib import effective_n_jobs
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.neighbors import KNeighborsTransformer
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ..base import checks
from ..base.arrays import Array
from ..encoder.space import Space
from ..index import TASHIndex
from ..operations.join import self_join
from ..search.parameters import SearchParameters, checked_target

_INDEX_METRICS = {"euclidean": "l2", "l2": "l2", "minkowski": "l2", "sqeuclidean": "l2", "cosine": "cosine"}
_LEAST_JOINED_ROWS = 4096  # an index of fewer rows is exact, and costs nothing to build


class TASHNeighborsTransformer(KNeighborsTransformer):
    """Transform dense `X` into a sparse graph of approximate nearest neighbours among the fitted rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}
        Whether an edge holds its distance or 1. With "distance" a row has `n_neighbors + 1` edges,
        because a fitted row is its own first neighbour.
    n_neighbors : int
    metric : {"euclidean", "l2", "minkowski", "sqeuclidean", "cosine"}
        "minkowski" is Euclidean, as it is by default in scikit-learn.
    target_recall : float
        The share of the true neighbours to find. The distances of those found are exact.
    n_jobs : int or None
        Threads. None keeps FAISS's setting, which is all cores unless you changed it.
    random_state : int, RandomState or None

    Attributes
    ----------
    offset_ : ndarray of shape (n_features,) or None
        What float64 rows are shifted by under a Euclidean metric, so that float32 does not blur them.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        metric: str = "euclidean",
        target_recall: float = 0.95,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.target_recall = target_recall
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of `X`, (n_samples, n_features). `y` is ignored."""
        self._take_rows(X)
        self._indexed()
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The graph of `X` itself, with each row as its own first neighbour.

        That is usually quicker without an index, which is then built only if a later call needs it.
        """
        x = self._take_rows(X)
        width = self.n_neighbors + 1 if self.mode == "distance" else self.n_neighbors
        self._check_enough(width, len(x))
        distances = np.zeros((len(x), width))
        rows = np.repeat(np.arange(len(x))[:, None], width, axis=1)
        if width > 1:
            distances[:, 1:], rows[:, 1:] = self._joined(x, width - 1) or self.kneighbors(None, width - 1)
        values = distances.ravel() if self.mode == "distance" else np.ones(rows.size)
        sparse = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        return sparse((values, rows.ravel(), np.arange(len(x) + 1) * width), shape=(len(x), len(x)))

    def _take_rows(self, X: Any) -> Array:
        self._check_parameters()
        X = validate_data(self, X, dtype=[np.float64, np.float32])
        self.effective_metric_ = self.metric
        self.offset_ = X.mean(axis=0) if self.metric != "cosine" and X.dtype == np.float64 else None
        self.n_samples_fit_ = len(X)
        self._n_features_out = len(X)
        self._seed = check_random_state(self.random_state).randint(2**31)
        x = self._shifted(X)
        self._fitted: Array | TASHIndex = x
        return x

    def _indexed(self) -> TASHIndex:
        fitted = self._fitted
        if isinstance(fitted, TASHIndex):
            return fitted
        metric = _INDEX_METRICS[self.effective_metric_]
        index = TASHIndex(fitted.shape[1], metric=metric, rerank="float32", seed=self._seed)
        with _threads(self.n_jobs):
            index.add(fitted)
        self._fitted = index
        return index

    def _joined(self, x: Array, k: int) -> tuple[Array, Array] | None:
        """As `kneighbors` without queries, or None where that is the better way."""
        is_cosine = self.effective_metric_ == "cosine"
        if len(x) < _LEAST_JOINED_ROWS or (is_cosine and not x.any(axis=1).all()):
            return None
        with _threads(self.n_jobs):
            x = Space("cosine", x.shape[1]).apply(x) if is_cosine else x
            joined = self_join(x, k, self.target_recall, self._seed)
        if joined is None:
            return None
        squares = joined[0].astype(np.float64)
        return self._distances(1 - squares / 2 if is_cosine else squares), joined[1]

    def _check_enough(self, k: int, available: int) -> None:
        if k > available:
            raise ValueError(
                f"{k} neighbours are needed, but there are {available}: n_samples_fit = {self.n_samples_fit_}"
            )

    def _check_parameters(self) -> None:
        if self.mode not in ("distance", "connectivity"):
            raise ValueError(f'mode must be "distance" or "connectivity", not {self.mode!r}')
        if not isinstance(self.metric, str) or self.metric not in _INDEX_METRICS:
            raise ValueError(f"metric must be one of {', '.join(_INDEX_METRICS)}, not {self.metric!r}")
        checks.integer(self.n_neighbors, "n_neighbors")
        checked_target(self.target_recall)

    def _shifted(self, X: Array) -> Array:
        """float32 (n, n_features), as the index holds rows."""
        if self.offset_ is not None:
            X = np.subtract(X, self.offset_, out=np.empty(X.shape, np.float32))
        return checks.vectors(X, name="X")

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        """Distances and row numbers, each (n_queries, n_neighbors), nearest first.

        Without `X`, the queries are the fitted rows, and none is its own neighbour.
        """
        check_is_fitted(self)
        k = checks.integer(self.n_neighbors if n_neighbors is None else n_neighbors, "n_neighbors")
        self._check_enough(k, self.n_samples_fit_ - 1 if X is None else self.n_samples_fit_)
        params = SearchParameters(target_recall=self.target_recall)
        with _threads(self.n_jobs):
            if X is None:
                found, rows = self._indexed().knn_graph(k, params=params)
            else:
                X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
                found, rows = self._indexed().search(self._shifted(X), k, params=params)
        return (self._distances(found.astype(np.float64)), rows) if return_distance else rows

    def _distances(self, found: Array) -> Array:
        """scikit-learn's distances, from the index's squared distances or cosine similarities."""
        if self.effective_metric_ == "cosine":
            return np.clip(1 - found, 0, 2)
        return found if self.effective_metric_ == "sqeuclidean" else np.sqrt(found)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags


@contextmanager
def _threads(n_jobs: int | None) -> Iterator[None]:
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(before if n_jobs is None else effective_n_jobs(n_jobs))
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)
