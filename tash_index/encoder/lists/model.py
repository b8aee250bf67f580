"""The model behind the inverted lists: x ≈ c + s·Wb, with centroid c, scale s and bits b in {-1, +1}.

W is the same for every list, so one table of Wᵀq serves a whole search. With r = x - c and v = Wb:

- L2 estimates |q - c|² - 2s(q - c)·v + |r|². The terms without q are the bias, held as the multiple γ
  of s(s + radius), where the radius is the centroid's distance from the centre.
- Inner product estimates q·(c + sv + βĉ). β = ĉ·(r - sv), held as the multiple γ of s, makes the
  estimate exact along the centroid, where the queries that probe it have most of their length.

Either way |γ| < 4 for any vector, so an int16 holds it without a range that later data could outgrow.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...base import checks
from ...base.arrays import Array, aligned_zeros, squared_lengths
from ...kernels.blocks import BIAS_UNIT, LEAST_STORED_SCALE, TRAILING_BYTES
from ...kernels.decode import WIDTH, Decoder, decode, read_scales
from ...kernels.encode import Encoder, encode
from ...kernels.route import LIST_LANES, Router
from ...storage import Tree
from .centroids import Centroids
from .frame import Frame
from .int7 import Int7
from .shells import Shells

TRAILER = np.dtype([("scale", "<u2"), ("bias", "<i2"), ("list", "<i4")])

_CHUNK = 48  # rows whose working arrays stay in cache
_FINE_TABLE_NOISE, _TABLE_NOISE = 0.5, 1.0  # the tables' rounding error, as a share of the codes' own


class Estimator(NamedTuple):
    """With cos the cosine between a residual r and its decoded direction v:"""

    power: float  # the scale is |r| / |v| times cos to this power: 1 is least squares, -1 unbiased
    error_share: float  # the share of the squared coding error that L2 distances include


UNBIASED = Estimator(-1.0, 1.0)


def trailer(codes: Array) -> Array:
    """The fields that follow each code's bits, as a structured view."""
    return codes[:, -TRAILING_BYTES:].view(TRAILER)[:, 0]


def scales(codes: Array) -> Array:
    """float32 (n,), from uint8 (n, size) codes."""
    out = np.empty(len(codes), np.float32)
    read_scales(codes[:, -TRAILING_BYTES:].copy(), out)
    return out


@dataclass(frozen=True, eq=False)
class BinaryModel:
    centroids: Centroids
    frame: Frame
    noise: float  # a code's error variance along a unit residual
    shells: Shells | None = None  # for inner product over rows of varied length
    estimator: Estimator = UNBIASED
    spread: float = 1.0  # of the estimates' errors on near neighbours, as a multiple of `code_error`
    typical_scale: float = 0.0  # of the training rows
    typical_gap: float = 0.0  # at which a query probes exactly nprobe lists; 0 if all do
    needed_nprobe: int = 1  # with which the training rows found their neighbours
    reach: float = 1.0  # for inner product, the length of the longest rows

    @property
    def is_l2(self) -> bool:
        """Whether estimates are of squared distances, not of products."""
        return self.shells is None and not self.centroids.spherical

    @property
    def code_size(self) -> int:
        return self.frame.nbits // 8 + TRAILING_BYTES

    @property
    def code_error(self) -> float:
        """An estimate's standard error, per unit of a row's scale and of the query's residual."""
        return (2 if self.is_l2 else 1) * float(np.sqrt(self.noise))

    @cached_property
    def length_per_scale(self) -> float:
        """About how long a residual is for each unit of its scale. |W| is a code's typical cosine with it."""
        cosine = min(float(np.linalg.norm(self.frame.columns.floats())), 1.0)
        return max(cosine, 0.1) ** (1 - self.estimator.power)

    @cached_property
    def origin(self) -> Array:
        return self.centroids.centre if self.is_l2 else np.zeros_like(self.centroids.centre)

    @cached_property
    def radii(self) -> Array:
        return np.sqrt(squared_lengths(self.anchors(slice(None))))

    def anchors(self, lists: Array | slice) -> Array:
        """The centroids less `origin`."""
        return self.centroids.centre - self.origin + self.centroids.centred[lists]

    @cached_property
    def router(self) -> Router:
        """Scores every centroid, and gives the weights for a query's tables."""
        share = _FINE_TABLE_NOISE if self.centroids.fine else _TABLE_NOISE
        return self.centroids.router(
            self.origin,
            self.frame.stored_columns(-2.0 if self.is_l2 else -1.0),
            self.shells.bonuses if self.shells else None,
            reach=self.reach,
            # Each of nbits / 4 entries is rounded, with a variance of step² / 12.
            step_per_length=share * self.code_error * float(np.sqrt(12 / (self.frame.nbits / 4))),
        )

    def nearest_list(self, x: Array) -> Array:
        """int32 (n, 1): the list of each row of float32 (n, d) `x`."""
        return self.shells.assign(x) if self.shells else self.centroids.routing.nearest(x)[0]

    def encode(self, x: Array, lists: Array) -> Array:
        """uint8 (n · copies, code_size): the codes of float32 (n, d) `x` in its int32 (n, copies) `lists`."""
        return self.encode_under(x, lists, self._own_estimator)[0]

    def encode_under(self, x: Array, lists: Array, estimators: Array) -> Array:
        """As `encode`, with a first axis for the float64 (m, 2) `estimators`."""
        if len(x) > _CHUNK:
            parts = [slice(at, at + _CHUNK) for at in range(0, len(x), _CHUNK)]
            return np.hstack([self.encode_under(x[part], lists[part], estimators) for part in parts])
        codes = np.empty((len(estimators), lists.size, self.code_size), np.uint8)
        encode(self._encoder, self.frame.projections.own, x, lists, estimators, codes)
        return codes

    @cached_property
    def _own_estimator(self) -> Array:
        return np.array([self.estimator], np.float64)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(
            columns=self.frame.projector,
            factors=self.frame.factors,
            centre=self.centroids.centre,
            origin=self.origin,
            centred=self.centroids.centred,
            radii=self.radii,
            is_l2=self.is_l2,
        )

    def check_codes(self, codes: Array) -> None:
        fields = trailer(codes)
        bad = (fields["list"] < 0) | (fields["list"] >= self.centroids.count)
        bad |= (fields["scale"] < LEAST_STORED_SCALE) | ~(scales(codes) < 1e4 * checks.MAX_MAGNITUDE)
        if bad.any():
            raise ValueError(f"code {bad.argmax()} has a list number or scale that this index never writes")

    def decode(self, codes: Array, with_centroids: bool = True) -> Array:
        """float32 (n, d): the vectors of uint8 (n, code_size) `codes`, or else just their residuals."""
        out = np.empty((len(codes), len(self.origin)), np.float32)
        decode(self.decoder, np.require(codes, requirements=["C", "W"]), with_centroids, out)
        return out

    @cached_property
    def decoder(self) -> Decoder:
        frame = self.frame
        columns = frame.columns.floats(frame.basis)[frame.storage_order]
        columns = np.pad(columns, ((0, 0), (0, -len(self.origin) % WIDTH)))
        columns = columns.reshape(frame.nbits // 4, 4, -1, 1, WIDTH).transpose(1, 2, 0, 3, 4)
        sums = aligned_zeros((*columns.shape[1:3], 16, WIDTH), np.float32)
        for bit, column in enumerate(columns):
            sums += column * np.float32(2 * (np.arange(16)[:, None] >> bit & 1) - 1)
        stretches = np.zeros_like(self.radii)
        if not self.is_l2:
            np.divide(1, self.radii, out=stretches, where=self.radii > 1e-30)
        return Decoder(
            sums=sums, centroids=self.centroids.centre + self.centroids.centred, stretches=stretches
        )

    def score_offsets(self, codes: Array) -> Array:
        """float32 (n,): what a search adds to the exact score of each decoded vector."""
        if not self.is_l2:
            return np.zeros(len(codes), np.float32)
        fields = trailer(codes)
        scale = scales(codes)
        residuals = self.decode(codes, with_centroids=False)
        bias = scale * fields["bias"] * BIAS_UNIT * (scale + self.radii[fields["list"]])
        return bias - np.einsum("ij,ij->i", residuals, residuals + 2 * self.anchors(fields["list"]))

    def tree(self) -> Tree:
        frame = self.frame
        return self.centroids.tree() | {
            "basis": {} if frame.basis is None else frame.basis.tree(),
            "columns": frame.columns.tree(),
            "shells": self.shells.tree() if self.shells else {},
            "typical_gap": self.typical_gap,
            "ridge": frame.ridge,
            "noise": self.noise,
            "estimator": list(self.estimator),
            "spread": self.spread,
            "typical_scale": self.typical_scale,
            "needed_nprobe": self.needed_nprobe,
            "reach": self.reach,
        }

    @classmethod
    def restore(cls, tree: Tree, metric: str, d: int, nbits: int) -> Self:
        basis = Int7.restore(tree["basis"], None, d) if tree["basis"] else None
        rank = d if basis is None else checks.integer(len(basis.scales), "the basis's rank", LIST_LANES, d)
        if basis is not None and rank % LIST_LANES:
            raise ValueError(f"the basis's rank is not a multiple of {LIST_LANES}")
        centroids = Centroids.restore(tree, d, basis)
        if metric == "l2" and centroids.spherical:
            raise ValueError("lists under L2 cannot be spherical")
        varied = metric == "ip" and not centroids.spherical
        # Format 1 has no reach. A list's rows are a little longer than their mean.
        longest = 1.2 * float(np.sqrt(squared_lengths(centroids.centre + centroids.centred).max()))
        return cls(
            centroids,
            Frame(
                Int7.restore(tree["columns"], nbits, rank),
                basis,
                checks.real(tree["ridge"], "ridge", 1e-12, 1e6),
            ),
            checks.real(tree["noise"], "noise", 0, 1e6),
            Shells.restore(tree["shells"], d, centroids.count) if varied else None,
            Estimator(*(checks.real(value, "estimator", -1, 1) for value in tree["estimator"])),
            checks.real(tree.get("spread", 1.0), "spread", 0, 100),
            checks.real(tree["typical_scale"], "typical_scale", 0),
            checks.real(tree["typical_gap"], "typical_gap", 0, 1),
            checks.integer(tree["needed_nprobe"], "needed_nprobe", 1, centroids.count),
            checks.real(tree.get("reach", 1.0 if metric == "cosine" else longest), "reach", 0, 1e19),
        )
