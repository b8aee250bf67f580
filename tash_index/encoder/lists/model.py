"""The model behind the inverted lists: x ≈ c + s·Wb, with centroid c, scale s and bits b in {-1, +1}.

W is the same for every list, so one table of Wᵀq serves a whole search. With r = x - c and v = Wb:

- L2 estimates |q - c|² - 2s(q - c)·v + |r|². The terms without q are the bias, held as the multiple γ
  of s(s + radius), where the radius is the centroid's distance from the centre.
- Inner product estimates q·(c + sv + βĉ). β = ĉ·(r - sv), held as the multiple γ of s, makes the
  estimate exact along the centroid, where the queries that probe it have most of their length.

Either way |γ| < 4 for any vector, so an int16 holds it without a range that later data could outgrow.
"""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numba import typeof, types

from ...base import checks
from ...base.arrays import Array, aligned_zeros, squared_lengths
from ...kernels import codec
from ...kernels.blocks import BIAS_UNIT, LEAST_STORED_SCALE, SCALE_SHIFT, TRAILING_BYTES
from ...kernels.code_fields import Estimator, assemble_codes, split_residuals
from ...kernels.pipeline import Plan
from ...kernels.route import LIST_LANES
from ...kernels.scan import Model
from ...storage import Tree
from .centroids import Centroids
from .frame import Frame
from .int7 import Digits, make_routes
from .shells import Shells

TRAILER = np.dtype([("scale", "<u2"), ("bias", "<i2"), ("list", "<i4")])

_CHUNK = 96
_FINE_TABLE_NOISE, _TABLE_NOISE = 0.5, 1.0  # the tables' rounding error, as a share of the codes' own


def trailer(codes: Array) -> Array:
    """The fields that follow each code's bits, as a structured view."""
    return codes[:, -TRAILING_BYTES:].view(TRAILER)[:, 0]


def scales(codes: Array) -> Array:
    return ((~trailer(codes)["scale"]).astype(np.uint32) << SCALE_SHIFT).view(np.float32)


class Coded(NamedTuple):
    """Rows whose bits are chosen, in the order that `assemble_codes` takes."""

    bits: Array
    gradients: Array
    targets: Array
    facts: Array
    lists: Array


class BinaryModel:
    def __init__(
        self,
        metric: str,
        centroids: Centroids,
        frame: Frame,
        noise: float,
        shells: Shells | None,
        typical_gap: float,
    ) -> None:
        """`noise` is a code's error variance along a unit residual. Only "ip" has `shells`."""
        self.is_l2, self.centroids, self.frame = metric == "l2", centroids, frame
        self.noise, self.shells = noise, shells
        self.estimator, self.typical_scale, self.needed_nprobe = Estimator(-1.0, 1.0), 0.0, 1
        self.origin = centroids.centre if self.is_l2 else np.zeros_like(centroids.centre)
        self.radii = np.sqrt(squared_lengths(self.anchors(slice(None))))
        factor = -2.0 if self.is_l2 else -1.0
        columns = frame.stored_columns(factor)
        if shells is None:
            self.routes = centroids.routes(columns)._replace(typical_gap=typical_gap)
        else:
            routes = make_routes(
                self.origin, centroids.basis, centroids.planes, columns, -2 * shells.promises
            )
            self.routes = routes._replace(shift=centroids.centre, by_length=True)
        share = _FINE_TABLE_NOISE if centroids.fine else _TABLE_NOISE
        step = -factor * share * float(np.sqrt(12 * noise / (frame.nbits / 4)))
        self.for_scan = Model(self.radii, step, self.is_l2)

    def anchors(self, lists: Array | slice) -> Array:
        """The centroids less `origin`."""
        return self.centroids.centre - self.origin + self.centroids.spokes[lists]

    def choose_bits(self, x: Array, lists: Array) -> Coded:
        parts, facts = np.empty((2 * len(x), x.shape[1]), np.float32), np.empty((len(x), 2), np.float32)
        split_residuals(x, self.centroids.centre, self.origin, self.centroids.spokes, lists, parts, facts)
        targets = self.frame.project(parts)
        return Coded(*self.frame.choose(targets[: len(x)]), targets, facts, lists)

    def assemble(self, coded: Coded, estimator: Estimator) -> Array:
        codes = np.empty((len(coded.lists), self.frame.nbits // 8 + TRAILING_BYTES), np.uint8)
        assemble_codes(*coded, self.radii, estimator, self.is_l2, codes)
        return codes

    def encode(self, x: Array) -> Array:
        """Standalone codes: see `kernels/blocks.py`."""
        plan, run = self._encoder
        codes = np.empty((len(x), self.frame.nbits // 8 + TRAILING_BYTES), np.uint8)
        for at in range(0, len(x), _CHUNK):
            rows = x[at : at + _CHUNK]
            run(
                plan,
                rows if rows.flags.c_contiguous else rows.copy(),
                *self.estimator,
                codes[at : at + _CHUNK],
            )
        return codes

    @cached_property
    def _encoder(self) -> tuple[Plan, Any]:
        """With the compiled kernel, whose types never vary."""
        centroids, frame = self.centroids, self.frame
        sorter, least_length = self.shells[:2] if self.shells else (centroids, 0.0)
        shared = centroids.centre, self.origin, centroids.spokes, self.radii, self.is_l2
        plan = Plan(codec.Encoder(sorter.nearest, least_length, frame.routes, frame.factors, *shared))
        signature = typeof(plan), types.float32[:, ::1], types.float64, types.float64, types.uint8[:, ::1]
        return plan, codec.encode.compile(signature)  # type: ignore[attr-defined]

    def check_codes(self, codes: Array) -> None:
        fields = trailer(codes)
        bad = (fields["list"] < 0) | (fields["list"] >= self.centroids.count)
        bad |= (fields["scale"] < LEAST_STORED_SCALE) | ~(scales(codes) < 1e4 * checks.MAX_MAGNITUDE)
        if bad.any():
            raise ValueError(f"code {bad.argmax()} has a list number or scale that this index never writes")

    def directions(self, codes: Array) -> Array:
        """Wb for each code."""
        return self.frame.decode(codes[:, :-TRAILING_BYTES])

    def expand(self, codes: Array, directions: Array) -> tuple[Array, Array]:
        """The vectors less `origin`, and what their scores add to an exact one."""
        fields, scale = trailer(codes), scales(codes)
        anchors, radii = self.anchors(fields["list"]), self.radii[fields["list"]]
        residuals, bias = scale[:, None] * directions, scale * fields["bias"] * BIAS_UNIT
        if self.is_l2:
            offsets = bias * (scale + radii) - np.einsum("ij,ij->i", residuals, residuals + 2 * anchors)
            return anchors + residuals, offsets
        stretch = 1 + np.divide(bias, radii, out=np.zeros_like(bias), where=radii > 0)
        return anchors * stretch[:, None] + residuals, np.zeros_like(bias)

    def decode(self, codes: Array) -> Array:
        out = np.empty((len(codes), len(self.origin)), np.float32)
        codec.decode(np.require(codes, requirements=["C", "W"]), *self.decoder, out)
        return out

    @cached_property
    def decoder(self) -> tuple[Array, Array]:
        """The `sums` and `anchors` of `codec.decode`, built on first use."""
        frame, centroids = self.frame, self.centroids
        columns = frame.columns.floats(frame.basis)[frame.storage_order]
        columns = np.pad(columns, ((0, 0), (0, -len(self.origin) % codec.SPAN)))
        columns = columns.reshape(frame.nbits // 4, 4, -1, 1, codec.SPAN).transpose(1, 2, 0, 3, 4)
        sums = aligned_zeros((*columns.shape[1:3], 16, codec.SPAN), np.float32)
        for bit, column in enumerate(columns):
            sums += column * np.float32(2 * (np.arange(16)[:, None] >> bit & 1) - 1)
        stretches = (self.radii > 1e-30) * (not self.is_l2) / np.maximum(self.radii, 1e-30)
        return sums, np.column_stack([centroids.centre + centroids.spokes, stretches]).astype(np.float32)

    def score_offsets(self, codes: Array) -> Array:
        return self.expand(codes, self.directions(codes))[1]

    def tree(self) -> Tree:
        frame = self.frame
        return self.centroids.tree() | {
            "basis": {} if frame.basis is None else frame.basis._asdict(),
            "columns": frame.columns._asdict(),
            "shells": self.shells.tree() if self.shells else {},
            "typical_gap": self.routes.typical_gap,
            "ridge": frame.ridge,
            "noise": self.noise,
            "estimator": list(self.estimator),
            "typical_scale": self.typical_scale,
            "needed_nprobe": self.needed_nprobe,
        }

    @classmethod
    def restore(cls, tree: Tree, metric: str, d: int, nbits: int) -> Self:
        basis = Digits.restore(tree["basis"], None, d) if tree["basis"] else None
        rank = d if basis is None else checks.integer(len(basis.gains), "the basis's rank", LIST_LANES, d)
        if basis is not None and rank % LIST_LANES:
            raise ValueError(f"the basis's rank is not a multiple of {LIST_LANES}")
        centroids = Centroids.restore(tree, d, basis)
        ridge = checks.real(tree["ridge"], "ridge", 1e-12, 1e6)
        model = cls(
            metric,
            centroids,
            Frame(Digits.restore(tree["columns"], nbits, rank), basis, ridge),
            checks.real(tree["noise"], "noise", 0, 1e6),
            None
            if metric == "l2" or centroids.spherical
            else Shells.restore(tree["shells"], d, centroids.count),
            checks.real(tree["typical_gap"], "typical_gap", 0, 1),
        )
        model.estimator = Estimator(*(checks.real(value, "estimator", -1, 1) for value in tree["estimator"]))
        model.typical_scale = checks.real(tree["typical_scale"], "typical_scale", 0)
        model.needed_nprobe = checks.integer(tree["needed_nprobe"], "needed_nprobe", 1, centroids.count)
        return model
