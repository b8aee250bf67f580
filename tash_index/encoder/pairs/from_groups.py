"""A form learned from the groups that the answers chain together, for a likeness that sorts items into kinds.

It adds two closed forms to the old distance. The first is the inverse of the scatter within groups, which
quietens what the members of a group differ in. The second is the distance between a ridge regression's
guesses of two items' groups.
"""

import numpy as np

from ...base.arrays import Array
from .blends import FOR_WHOLE_KINDS, Blend
from .groups import Groups
from .linear_map import SKETCH_AXES, Basis, unit_rows

_SCATTER_FLOOR = 0.02  # of the whole scatter: axes with less than this are not made louder
_LEAST_FLOOR = 1e-3  # for groups of copies, which have no scatter
_RIDGE = 3.0  # in items, whose coordinates have a variance of 1 in all
_MEMBERS_FOR_HALF = 300  # the guesses of a few members deserve less weight


def find_groups(basis: Basis, points: Array, edges: Array, similar: Array) -> tuple[Groups, Array]:
    """The groups among `edges`, rows of the coordinates `points`, and the `Basis.sketch` they are placed by.

    Groups depend a little on the form, and the form on them, so there are two passes.
    """
    first = Groups(unit_rows(points[:, :SKETCH_AXES]), edges, similar)
    sketch = basis.sketch(form_from_groups(basis, points, first, FOR_WHOLE_KINDS))
    return Groups(unit_rows(points @ sketch), edges, similar), sketch


def form_from_groups(basis: Basis, points: Array, groups: Groups, blend: Blend) -> Array:
    """(r, r), from the coordinates `points`, (n, r), of which `groups.items` are rows."""
    identity = np.eye(points.shape[1])
    if len(groups.sizes) < 2:
        return identity
    placed = groups.group >= 0
    membership = groups.membership[placed].astype(np.float32)
    members = points[groups.items[placed]].astype(np.float64)
    members -= members.mean(axis=0)
    scatter = members.T @ members
    sums = members.T @ membership

    within = scatter - sums / np.maximum(membership.sum(axis=0), 1) @ sums.T
    quietening = np.linalg.inv(within + (_SCATTER_FLOOR * within.trace() + _LEAST_FLOOR) * identity)
    guesses = np.linalg.solve(scatter + _RIDGE * identity, sums)
    weight = blend.guesses * len(members) / (len(members) + _MEMBERS_FOR_HALF)
    weight *= 1 - blend.distrust * groups.slips
    distance = blend.old * identity + (1 - blend.old) * basis.normalised(quietening)
    return distance + weight * basis.normalised(guesses @ guesses.T)
