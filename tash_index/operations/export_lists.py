"""Inverted lists as FAISS's `IndexIVFRaBitQ`, with the same bits in the same lists.

RaBitQ scores a code of n signs z with floats f and g as f + |q - c|² - 2g(q - c)·z/√n. Put a matrix T in
front whose first rows are Wᵀ/a and whose other rows sum to zero. With z = (b, 1, ..., 1), Tq·z is q·Wb/a,
so g = sa√n gives the score of c + sWb, and f carries whatever does not depend on the query.

For L2, T must keep distances, which takes d + 1 further rows. For inner product they need only carry the
part of the centroids that W does not span, which takes few. But RaBitQ has no second factor for βĉ, the
correction along the centroid (see `encoder/lists/model.py`), so that is approximated.
"""

from typing import Any

import faiss
import numpy as np

from ..base.arrays import Array, squared_lengths
from ..base.parallel import map_rows
from ..collection.collection import CHUNK, Collection
from ..encoder.lists.model import BinaryModel, scales, trailer
from ..stores.lists.store import InvertedStore

_LEAST_SINGULAR_VALUE = 0.02  # of W's largest: weaker directions would magnify float32's rounding
_CENTROID_ERROR = 0.05  # of a typical residual: what may be left out of the centroids
_FLIPS = 3  # on real sets a row takes one on average
# A query's part off the centroid is spread over about this many directions. From 30 to 100 did alike.
_SPREAD_DIRECTIONS = 60


def _lists_store(collection: Collection) -> InvertedStore:
    assert isinstance(collection.store, InvertedStore)
    return collection.store


def centroids(collection: Collection) -> Array:
    """float32 (nlist, d), for trained inverted lists."""
    coarse = _lists_store(collection).quantizer.model.centroids
    return coarse.centre + coarse.centred


def list_numbers(collection: Collection, rows: Array) -> Array:
    """int32 (n,): the nearest list of each of these live rows."""
    if not len(rows):
        return np.empty(0, np.int32)
    store = _lists_store(collection)
    return map_rows(lambda some: trailer(store.first_codes(store.codes(some)))["list"], rows, CHUNK)


class SignsInLists:
    """`index` takes a vector x as `matrix @ (x - origin)`."""

    def __init__(self, collection: Collection) -> None:
        self._store = _lists_store(collection)
        self._model = model = self._store.quantizer.model
        self._metric = collection.layout.metric
        self._columns = model.frame.columns.floats(model.frame.basis)[model.frame.storage_order]  # Wᵀ
        self._anchors = model.anchors(slice(None))
        columns = self._columns.astype(np.float64)
        self._gain = 1.1 * float(np.linalg.norm(columns, 2)) or 1.0  # a, above W's largest singular value
        columns /= self._gain
        self.origin = model.origin
        if self._metric == "l2" or collection.vectors is not None:  # beside a rerank store, d bits are little
            self.matrix = _isometry(columns)
            self._points = self._anchors @ self.matrix.T
        else:
            self.matrix, self._points = _compact(columns, self._anchors, model)
        self._held_anchors = (self._points @ self.matrix).astype(np.float32)
        self.index = self._empty_index()

    def _empty_index(self) -> Any:
        metric = faiss.METRIC_L2 if self._metric == "l2" else faiss.METRIC_INNER_PRODUCT
        quantizer = faiss.IndexFlat(len(self.matrix), metric)
        quantizer.add(self._points)
        index = faiss.IndexIVFRaBitQ(quantizer, quantizer.d, quantizer.ntotal, metric)
        index.is_trained = True
        index.qb = 0  # queries are not rounded
        return index

    def add(self, rows: Array, ids: Array) -> None:
        self.index.add_sa_codes(map_rows(self._standalone_codes, rows, CHUNK), ids)

    def _standalone_codes(self, rows: Array) -> Array:
        """uint8 (n, size): the list number, the signs, f and g."""
        codes = self._store.first_codes(self._store.codes(rows))
        bits, f = self._distance_terms(codes) if self._metric == "l2" else self._product_terms(codes)
        g = scales(codes) * self._gain * np.sqrt(len(self.matrix))
        numbers = trailer(codes)["list"].astype("<u4")[:, None].view(np.uint8)
        ones = np.full((len(codes), (len(self.matrix) + 7) // 8 - bits.shape[1]), 255, np.uint8)
        factors = np.column_stack([f, g]).astype(np.float32).view(np.uint8)
        return np.hstack([numbers[:, : self.index.coarse_code_size()], bits, ones, factors])

    def _distance_terms(self, codes: Array) -> tuple[Array, Array]:
        residuals = self._model.decode(codes, with_centroids=False)
        f = squared_lengths(residuals) + self._model.score_offsets(codes)
        return codes[:, : len(self._columns) // 8], f

    def _product_terms(self, codes: Array) -> tuple[Array, Array]:
        """FAISS returns (|Tq|² - its score) / 2, so f must cancel the terms in the centroid's point."""
        lists = trailer(codes)["list"]
        scale = scales(codes)
        signs = 2 * np.unpackbits(
            codes[:, : len(self._columns) // 8], axis=1, bitorder="little"
        ) - np.float32(1)
        decoded = self._model.decode(codes)
        missing = decoded - self._held_anchors[lists] - scale[:, None] * (signs @ self._columns)
        offsets = np.zeros(len(codes))
        if self._metric == "cosine":  # the queries that find a row point much as it does
            offsets = np.einsum("ij,ij->i", missing, decoded) / np.sqrt(squared_lengths(decoded) + 1e-30)
        else:  # queries have any length, so no constant will do
            self._flip_towards(missing / scale[:, None], signs, lists, scale)
        points = self._points[lists].astype(np.float32).astype(np.float64)  # as the quantizer holds them
        along = np.einsum("ij,ij->i", points[:, : signs.shape[1]], signs) + points[:, signs.shape[1] :].sum(
            axis=1
        )
        f = -squared_lengths(points) - 2 * scale * self._gain * along - 2 * offsets
        return np.packbits(signs > 0, axis=1, bitorder="little"), f

    def _flip_towards(self, missing: Array, signs: Array, lists: Array, scale: Array) -> None:
        """Flip those of the (n, nbits) `signs` that make up for (n, d) `missing` along the centroid."""
        radii = np.maximum(self._model.radii[lists], 1e-30)
        units = self._anchors[lists] / radii[:, None]
        errors = np.einsum("ij,ij->i", missing, units)
        effects = -2 * signs * (units @ self._columns.T)  # of each flip, along the centroid
        harms = 4 * squared_lengths(self._columns)  # the squared error that each flip adds elsewhere
        weights = _SPREAD_DIRECTIONS * np.minimum(radii / scale.astype(np.float64), 1e3)[:, None] ** 2
        every = np.arange(len(signs))
        for _ in range(_FLIPS):
            gains = weights * effects * (2 * errors[:, None] - effects) - harms
            best = gains.argmax(axis=1)
            helped = gains[every, best] > 0
            flips = every[helped], best[helped]
            errors[helped] -= effects[flips]
            signs[flips] *= -1
            effects[flips] *= -1


def _summing_to_zero(rows: Array) -> Array:
    """(m + 1, d) rows with the same Gram matrix as these (m, d)."""
    from scipy.linalg import helmert

    return helmert(len(rows) + 1).T @ rows if len(rows) else rows


def _isometry(columns: Array) -> Array:
    """(nbits + d + 1, d), from (nbits, d) `columns` whose singular values are below 1."""
    rest = np.linalg.cholesky(np.eye(columns.shape[1]) - columns.T @ columns).T
    return np.vstack([columns, _summing_to_zero(rest)])


def _compact(columns: Array, anchors: Array, model: BinaryModel) -> tuple[Array, Array]:
    """An (n, d) matrix T, n being at most 1.5 nbits, and (nlist, n) points p with pT near `anchors`."""
    left, values, spanned = np.linalg.svd(columns, full_matrices=False)
    strong = values > _LEAST_SINGULAR_VALUE * values[0]
    coordinates = anchors @ spanned[strong].T
    remainders = anchors - coordinates @ spanned[strong]
    _, spreads, directions = np.linalg.svd(remainders, full_matrices=False)
    left_out = np.cumsum(spreads[::-1] ** 2) / len(anchors)
    needed = np.count_nonzero(left_out > (_CENTROID_ERROR * model.typical_scale) ** 2)
    further = _summing_to_zero(directions[: min(needed, len(columns) // 2 - 1)])
    points = np.hstack([coordinates / values[strong] @ left[:, strong].T, remainders @ further.T])
    return np.vstack([columns, further]), points
