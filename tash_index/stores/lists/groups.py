"""Groups: a second level of lists whose rows are the centroids, so that a query need not score them all."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ...base.arrays import aligned_zeros, squared_lengths
from ...encoder.lists.centroids import Centroids
from ...encoder.lists.kmeans import kmeans
from ...encoder.lists.model import UNBIASED, BinaryModel
from ...kernels.route import Router
from ...storage import Tree
from .arena import BlockLists

# Per square root of the number of lists: the groups, and the centroids that every query scans. It scans
# more for each list that it scores. Halving either number scanned, or doubling it, was slower on text.
_GROUPS_PER_ROOT, _SCANNED_PER_ROOT, _SCANNED_PER_LIST = 1.5, 8.0, 20.0


class Groups(NamedTuple):
    centroids: Centroids
    members: BlockLists  # the lists' centroids, coded with the lists' own frame

    @classmethod
    def of(cls, model: BinaryModel) -> Self:
        """For a model with int7 centroids and no shells. Call it under `serial_blas`."""
        fine = model.centroids
        points = fine.centre + fine.centred
        if fine.spherical:  # lists rank by angle
            points /= np.maximum(np.sqrt(squared_lengths(points)), 1e-15)[:, None]
        count = min(round(_GROUPS_PER_ROOT * math.sqrt(fine.count)), fine.count)
        found = kmeans(
            points, np.arange(fine.count), count, fine.spherical, np.random.default_rng(0), nested=True
        ).centroids
        coarse = Centroids.rounded(
            fine.centre, found.centre - fine.centre + found.centred, np.inf, fine.spherical, fine.basis
        )
        coder = replace(model, centroids=coarse, estimator=UNBIASED)
        members = BlockLists.empty(count, model.frame.nbits // 8)
        members.append(coder.encode(points, coder.nearest_list(points)))
        return cls(coarse, members)

    def router(self, model: BinaryModel) -> Router:
        fine = model.centroids
        assert fine.int7 is not None
        values = fine.int7.values
        centroids = aligned_zeros((len(values), values.shape[1] + -values.shape[1] % 64), np.int8)
        centroids[:, : values.shape[1]] = values
        group_size = fine.count / self.centroids.count
        return replace(model, centroids=self.centroids).router.replace(
            always_fine=fine.fine,
            lists=fine.level(model.origin),
            groups=self.members.everything,
            centroids=centroids,
            starts=fine.int7.starts(),
            least_groups=math.ceil(_SCANNED_PER_ROOT * math.sqrt(fine.count) / group_size),
            groups_per_list=_SCANNED_PER_LIST / group_size,
        )

    def tree(self) -> Tree:
        return {"centroids": self.centroids.tree(), "members": self.members.arrays()}

    @classmethod
    def restore(cls, tree: Tree, model: BinaryModel) -> Self:
        fine = model.centroids
        coarse = Centroids.restore(tree["centroids"], len(fine.centre), fine.basis)
        if (
            not (fine.int7 and coarse.int7)
            or model.shells
            or coarse.spherical != fine.spherical
            or coarse.count > fine.count
        ):
            raise ValueError("the groups do not suit the lists")
        everyone = np.ones(fine.count, bool)
        return cls(
            coarse, BlockLists.restore(tree["members"], coarse.count, model.frame.nbits // 8, everyone)
        )
