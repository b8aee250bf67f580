"""The model behind the inverted lists: x ≈ c + s·Wb, with centroid c, scale s and bits b in {-1, +1}.

W is the same for every list, so one table of Wᵀq serves a whole search. With r = x - c and v = Wb:

- L2 estimates |q - c|² - 2s(q - c)·v + |r|². The terms without q are the bias, held as the multiple γ
  of s(s + radius), where the radius is the centroid's distance from the centre.
- Inner product estimates q·(c + sv + βĉ). β = ĉ·(r - sv), held as the multiple γ of s, makes the
  estimate exact along the centroid, where the queries that probe it have most of their length.

Either way |γ| < 4 for any vector, so an int16 holds it without a range that later data could outgrow.
"""

import itertools
from typing import NamedTuple, Self

import numpy as np

from .. import checks
from ..arrays import Array, held_out_rows, sample_rows
from ..kernels.blocks import BIAS_UNIT, LEAST_STORED_SCALE, SCALE_SHIFT, TRAILING_BYTES
from ..kernels.code_fields import Estimator, assemble_codes, split_residuals
from ..kernels.scan import Model
from ..parallel import map_chunks, serial_blas
from ..storage import Tree, array_field
from .centroids import Centroids, Clustering, kmeans
from .frame import Frame
from .frame_training import rows_wanted, train_frame

TRAILER = np.dtype([("scale", "<u2"), ("bias", "<i2"), ("list", "<i4")])

_CHUNK = 96
_OPTIMISM = 0.2
_TABLE_NOISE = 0.5  # the tables' rounding error, as a share of the codes' own
_ESTIMATORS = [Estimator(*pair) for pair in itertools.product((-1.0, -0.5, 0.0, 0.5), (1.0, 0.75, 0.5))]
_JUDGING_ROWS, _JUDGING_ROWS_PER_LIST, _JUDGING_NEIGHBOURS = 4000, 300, 5


def trailer(codes: Array) -> Array:
    """The fields that follow each code's bits, as a structured view."""
    return codes[:, -TRAILING_BYTES:].view(TRAILER)[:, 0]


def scales(codes: Array) -> Array:
    return ((~trailer(codes)["scale"]).astype(np.uint32) << SCALE_SHIFT).view(np.float32)


class _Coded(NamedTuple):
    """Rows whose bits are chosen, in the order that `assemble_codes` takes."""

    bits: Array
    gradients: Array
    targets: Array
    facts: Array
    lists: Array


class BinaryModel:
    def __init__(self, metric: str, centroids: Centroids, frame: Frame, spreads: Array, noise: float) -> None:
        """`spreads` is each list's typical |r|; `noise` a code's error variance along a unit residual."""
        self.is_l2, self.centroids, self.frame = metric == "l2", centroids, frame
        self.spreads, self.noise = spreads, noise
        self.estimator, self.typical_scale = _ESTIMATORS[0], 0.0
        self.origin = centroids.centre if self.is_l2 else np.zeros_like(centroids.centre)
        anchors = self._anchors(slice(None))
        self.radii = np.sqrt(np.einsum("ij,ij->i", anchors, anchors))
        if metric == "ip":  # a wide list may hold a better match than its centroid promises
            self.routes = centroids.routes(self.origin, -2 * _OPTIMISM * spreads, by_length=True)
        else:
            self.routes = centroids.routes(self.origin, np.square(self.radii), by_length=False)
        step = _TABLE_NOISE * float(np.sqrt(12 * noise / (frame.nbits / 4)))
        self.for_scan = Model(
            self.origin, centroids.centre, frame.panels, frame.padded_gains, self.radii, step, self.is_l2
        )

    @classmethod
    def train(cls, x: Array, metric: str, nbits: int, nlist: int, seed: int) -> Self:
        """At most one list per row of `x`."""
        rng = np.random.default_rng(seed)
        usable = np.delete(np.arange(len(x)), held_out_rows(len(x)) if len(x) >= 2 * nlist else [])
        with serial_blas():
            clustering = centroids, rows, lists = kmeans(x, usable, min(nlist, len(x)), rng)
            chosen = sample_rows(np.arange(len(rows)), max(rows_wanted(nbits), 16 * nlist), rng)
            residuals = centroids.residuals(x[rows[chosen]], lists[chosen])
            lengths = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
            sizes = np.bincount(lists[chosen], minlength=centroids.count)
            squares = np.bincount(lists[chosen], np.square(lengths, dtype=np.float64), centroids.count)
            spreads = np.sqrt(squares / np.maximum(sizes - 1, 1)).astype(np.float32)
            # A list's only member leaves nothing but the centroid's rounding.
            telling = (lengths > 0) & (np.bincount(lists)[lists[chosen]] > 1)
            frame, noise = train_frame(residuals[telling] / lengths[telling, None], nbits, rng)
            model = cls(metric, centroids, frame, spreads, noise)
            model.estimator = model._best_estimator(x, clustering, rng)
            model.typical_scale = float(scales(model.encode(x[sample_rows(rows, 256, rng)])).mean())
        return model

    def _anchors(self, lists: Array | slice) -> Array:
        return self.centroids.centre - self.origin + self.centroids.spokes(lists)

    def _choose_bits(self, x: Array, lists: Array) -> _Coded:
        centroids = self.centroids
        parts, facts = np.empty((2 * len(x), x.shape[1]), np.float32), np.empty((len(x), 2), np.float32)
        split_residuals(
            x, centroids.centre, self.origin, centroids.digits, centroids.gains, lists, parts, facts
        )
        targets = self.frame.project(parts)
        return _Coded(*self.frame.choose(targets[: len(x)]), targets, facts, lists)

    def _assemble(self, coded: _Coded, estimator: Estimator) -> Array:
        codes = np.empty((len(coded.lists), self.frame.nbits // 8 + TRAILING_BYTES), np.uint8)
        assemble_codes(*coded, self.radii, estimator, self.is_l2, codes)
        return codes

    def encode(self, x: Array) -> Array:
        """Standalone codes: see `kernels/blocks.py`."""
        if len(x) > _CHUNK:
            return np.concatenate([self.encode(x[at : at + _CHUNK]) for at in range(0, len(x), _CHUNK)])
        return self._assemble(self._choose_bits(x, self.centroids.assign(x)), self.estimator)

    def check_codes(self, codes: Array) -> None:
        fields = trailer(codes)
        bad = (fields["list"] < 0) | (fields["list"] >= self.centroids.count)
        bad |= (fields["scale"] < LEAST_STORED_SCALE) | ~(scales(codes) < 1e4 * checks.MAX_MAGNITUDE)
        if bad.any():
            raise ValueError(f"code {bad.argmax()} has a list number or scale that this index never writes")

    def _directions(self, codes: Array) -> Array:
        bits = np.unpackbits(codes[:, :-TRAILING_BYTES], axis=1, bitorder="little")
        return self.frame.combine(2 * bits.astype(np.float32) - 1)

    def _decode(self, codes: Array, directions: Array) -> tuple[Array, Array]:
        """The vectors less `origin`, and what their scores add to an exact one."""
        fields, scale = trailer(codes), scales(codes)
        anchors, radii = self._anchors(fields["list"]), self.radii[fields["list"]]
        residuals, bias = scale[:, None] * directions, scale * fields["bias"] * BIAS_UNIT
        if self.is_l2:
            offsets = bias * (scale + radii) - np.einsum("ij,ij->i", residuals, residuals + 2 * anchors)
            return anchors + residuals, offsets
        stretch = 1 + np.divide(bias, radii, out=np.zeros_like(bias), where=radii > 0)
        return anchors * stretch[:, None] + residuals, np.zeros_like(bias)

    def decode(self, codes: Array) -> Array:
        return self._decode(codes, self._directions(codes))[0] + self.origin

    def score_offsets(self, codes: Array) -> Array:
        return self._decode(codes, self._directions(codes))[1]

    def _best_estimator(self, x: Array, clustering: Clustering, rng: np.random.Generator) -> Estimator:
        """The one under which the rows of some lists best find their neighbours among each other."""
        _, rows, lists = clustering
        sizes = np.minimum(np.bincount(lists), _JUDGING_ROWS_PER_LIST)
        order = rng.permutation(np.flatnonzero(sizes > 4 * _JUDGING_NEIGHBOURS))
        judged = order[: np.searchsorted(np.cumsum(sizes[order]), _JUDGING_ROWS) + 1]
        if not len(judged):
            return _ESTIMATORS[0]

        def hits(part: slice) -> Array:
            number = judged[part.start]
            members = x[rows[lists == number][:_JUDGING_ROWS_PER_LIST]]
            return self._neighbour_hits(members, np.full(len(members), number, np.int32))

        return _ESTIMATORS[int(np.sum(map_chunks(hits, len(judged), 1), axis=0).argmax())]

    def _neighbour_hits(self, members: Array, lists: Array) -> Array:
        """For each estimator, how many of the members' true neighbours it ranks first."""
        coded, anchor = self._choose_bits(members, lists), self._anchors(lists[:1])
        shift = anchor if self.is_l2 else 0
        queries = members - self.origin - shift

        def nearest(vectors: Array, offsets: Array | float) -> Array:
            scores = -2 * queries @ vectors.T + offsets
            if self.is_l2:
                scores += np.einsum("ij,ij->i", vectors, vectors)
            np.fill_diagonal(scores, np.inf)
            return scores <= np.partition(scores, _JUDGING_NEIGHBOURS, axis=1)[:, _JUDGING_NEIGHBOURS, None]

        truth, directions = nearest(queries, 0), self.frame.combine(coded.bits[:, : self.frame.nbits])
        decoded = (self._decode(self._assemble(coded, estimator), directions) for estimator in _ESTIMATORS)
        return np.array([(nearest(vectors - shift, offsets) & truth).sum() for vectors, offsets in decoded])

    def tree(self) -> Tree:
        centroids, frame = self.centroids, self.frame
        return {
            "centre": centroids.centre,
            "centroid_digits": centroids.digits,
            "centroid_gains": centroids.gains,
            "spreads": self.spreads,
            "frame_digits": frame.digits,
            "frame_gains": frame.gains,
            "ridge": frame.ridge,
            "noise": self.noise,
            "estimator": list(self.estimator),
            "typical_scale": self.typical_scale,
        }

    @classmethod
    def restore(cls, tree: Tree, metric: str, d: int, nbits: int) -> Self:
        digits = array_field(tree, "centroid_digits", np.int8, None, None, d)
        planes = checks.integer(len(digits), "the centroids' planes", 1, 2)
        count = checks.integer(digits.shape[1], "nlist", 1, checks.MAX_NLIST)
        centre = array_field(tree, "centre", np.float32, d)
        centroids = Centroids(centre, digits, array_field(tree, "centroid_gains", np.float32, planes, count))
        frame = Frame(
            array_field(tree, "frame_digits", np.int8, nbits, d),
            array_field(tree, "frame_gains", np.float32, nbits),
            checks.real(tree["ridge"], "ridge", 1e-12, 1e6),
        )
        spreads = array_field(tree, "spreads", np.float32, count)
        model = cls(metric, centroids, frame, spreads, checks.real(tree["noise"], "noise", 0, 1e6))
        model.estimator = Estimator(*(checks.real(value, "estimator", -1, 1) for value in tree["estimator"]))
        model.typical_scale = checks.real(tree["typical_scale"], "typical_scale", 0)
        return model
