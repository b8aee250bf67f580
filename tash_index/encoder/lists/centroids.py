"""The coarse quantizer: centroids around a centre, and the routers that rank them."""

from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ...base import checks
from ...base.arrays import Array, aligned_zeros, squared_lengths, writable
from ...base.per_thread import PerThread
from ...kernels.route import LIST_LANES, Level, Route, Router, nearest_lists
from ...storage import Tree, array_field
from .int7 import Int7, make_projector

_TOLERATED_ROUNDING = 0.02  # of the squared residual: a tenth or less of what a code leaves


class Routing:
    """A router, with working space for each thread."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self._routes = PerThread(partial(Route.for_router, router))

    def nearest(self, x: Array, count: int = 1) -> tuple[Array, Array]:
        """For float32 (n, d) `x`: its best lists, int32 (n, count), and its gaps (see `Route`), (n,)."""
        lists = np.empty((len(x), count), np.int32)
        gaps = np.empty(len(x), np.float32)
        nearest_lists(self.router, self._routes.own, writable(x), lists, gaps)
        return lists, gaps


class Centroids:
    """A vector belongs to the nearest centroid or, if `spherical`, to the one at the least angle.

    `centred` is float32 (count, d), the centroids less `centre`, which is zero if they are spherical. `int7`
    holds the same, as coordinates in `basis` if there is one, unless clusters are too tight for that.
    """

    def __init__(
        self, centre: Array, held: Int7 | Array, basis: Int7 | None, spherical: bool, fine: bool
    ) -> None:
        """`fine` rounds every vector to two bytes per value, not only those that need it."""
        self.centre = centre
        self.int7 = held if isinstance(held, Int7) else None
        self.centred = held.floats(basis) if isinstance(held, Int7) else held
        self.count = len(self.centred)
        self.basis = basis
        self.spherical = spherical
        self.fine = fine or self.int7 is None

    @classmethod
    def rounded(
        cls,
        centre: Array,
        centred: Array,
        squared_residual: float,
        spherical: bool,
        basis: Int7 | None = None,
        fine: bool = False,
    ) -> Self:
        """Only clusters that are tiny beside their spacing, as `squared_residual` tells, stay float32."""
        coordinates = centred if basis is None else centred @ basis.floats().T
        int7 = Int7.rounded(coordinates)
        enough = squared_lengths(coordinates - int7.floats()).mean() <= _TOLERATED_ROUNDING * squared_residual
        return cls(
            centre, int7 if enough else np.ascontiguousarray(centred, np.float32), basis, spherical, fine
        )

    def changed(self, kept: Array, added: Array) -> Self:
        """Those that the bool `kept` marks, exactly as they are, then the float32 (m, d) `added` ones."""
        if self.int7 is None:
            held: Int7 | Array = np.vstack([self.centred[kept], added])
        else:
            new = Int7.rounded(added if self.basis is None else added @ self.basis.floats().T)
            held = Int7(
                *(np.concatenate([old[kept], more]) for old, more in zip(self.int7, new, strict=True))
            )
        return type(self)(self.centre, held, self.basis, self.spherical, self.fine)

    def level(self, origin: Array, bonuses: Array | None = None) -> Level:
        """How `kernels/route.py` scores these centroids. `bonuses` is for lists of varied length."""
        radii = np.sqrt(squared_lengths(self.centre - origin + self.centred))
        sharpness = 1 / np.maximum(radii, 1e-15) if self.spherical else np.ones_like(radii)
        by_distance = bonuses is None and not self.spherical
        if bonuses is not None:
            offsets = -2 * bonuses
        else:
            offsets = radii**2 if by_distance and self.int7 else np.zeros_like(radii)
        scales = self.int7.scales * sharpness if self.int7 else sharpness if by_distance else -2 * sharpness
        padding = 0, -self.count % LIST_LANES
        return Level(
            count=self.count,
            offsets=np.pad(offsets, padding, constant_values=np.inf),
            details=np.column_stack([radii, offsets, sharpness, scales]),
            scales=np.pad(scales, padding),
        )

    def router(
        self, origin: Array, columns: Int7 | None = None, bonuses: Array | None = None, **more: Any
    ) -> Router:
        """Scores all the centroids, and multiplies by `columns` too. `more` are further fields."""
        parts = [part for part in (columns, self.int7) if part is not None]
        level = self.level(origin, bonuses)
        if self.int7 is None:
            more["floats"] = self._panels()
        if bonuses is not None:
            more["shift"] = self.centre
        fields = {
            "projector": make_projector(origin, self.basis, parts),
            "bits": 0 if columns is None else len(columns.scales),
            "always_fine": self.fine,
            "lists": level,
            "top": level,
            "is_l2": bonuses is None and not self.spherical,
            "spherical": self.spherical,
            "reach": 1.0,
        }
        return Router(**fields | more)

    def _panels(self) -> Array:
        padded = np.pad(self.centred, ((0, -self.count % LIST_LANES), (0, 0)))
        panels = aligned_zeros((len(padded) // LIST_LANES, len(self.centre), LIST_LANES), np.float32)
        panels[...] = padded.reshape(len(panels), LIST_LANES, -1).transpose(0, 2, 1)
        return panels

    @cached_property
    def routing(self) -> Routing:
        return Routing(self.router(self.centre))

    def residuals(self, x: Array, lists: Array) -> Array:
        return x - self.centre - self.centred[lists]

    def tree(self) -> Tree:
        held = {"coarse": self.int7.tree()} if self.int7 else {"floats": self.centred}
        return {"centre": self.centre, "spokes": held, "spherical": self.spherical, "fine": self.fine}

    @classmethod
    def restore(cls, tree: Tree, d: int, basis: Int7 | None, count: int | None = None) -> Self:
        rank = d if basis is None else len(basis.scales)
        saved = tree["spokes"]
        held: Int7 | Array
        if "floats" in saved:
            held = checks.vectors(array_field(saved, "floats", np.float32, count, d), name="the centroids")
        elif "fine" in saved:  # format 1 held tight clusters as the sum of two matrices
            coarse = Int7.restore(saved["coarse"], count, rank).floats(basis)
            held = coarse + Int7.restore(saved["fine"], len(coarse), rank).floats(basis)
        else:
            held = Int7.restore(saved["coarse"], count, rank)
        centre = array_field(tree, "centre", np.float32, d)
        centroids = cls(centre, held, basis, bool(tree["spherical"]), bool(tree["fine"]))
        checks.integer(centroids.count, "nlist", 1, checks.MAX_NLIST)
        return centroids
