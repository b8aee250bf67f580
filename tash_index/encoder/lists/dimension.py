"""In how many directions neighbouring rows differ, which decides how long their codes should be."""

import numpy as np

from ...base.arrays import Array, sample_rows, squared_lengths
from ...base.parallel import serial_blas
from ..tash.start import principal_axes

_SAMPLE = 1024
_LEAST_DIRECTIONS = 32
_STRONG_AXES = 8
_MEDIAN_SQUARE = 0.455  # of a standard normal number


def local_dimension(x: Array, rng: np.random.Generator) -> float:
    """For float32 (n, d) `x`: from 0 to d, and 0 if there are too few distinct rows to tell.

    Two random directions in D dimensions have a cosine of variance 1 / D. A few strong axes, or a row that
    is the neighbour of many, would hide all the others, and take few bits. So the strongest are taken out,
    and the rest count for their share of the variance.
    """
    with serial_blas():
        directions = _to_neighbours(sample_rows(x, _SAMPLE, rng).astype(np.float64))
        if len(directions) < _LEAST_DIRECTIONS:
            return 0.0
        fitted, judged = directions[::2], directions[1::2]  # a sample's own axes look stronger than they are
        axes = principal_axes(fitted, _STRONG_AXES, rng)[0][:, :_STRONG_AXES]
        rest = judged - judged @ axes @ axes.T
        products = (rest @ rest.T)[np.triu_indices(len(rest), 1)]
    share = float(squared_lengths(rest).mean())
    variance = float(np.median(np.square(products))) / _MEDIAN_SQUARE  # of the cosines, times share²
    return min(share**3 / max(variance, 1e-30), x.shape[1])


def _to_neighbours(sample: Array) -> Array:
    """The unit vector from each row to its nearest, unless that is a copy."""
    sample = sample - sample.mean(axis=0)
    distances = squared_lengths(sample) - 2 * sample @ sample.T
    np.fill_diagonal(distances, np.inf)
    differences = sample[distances.argmin(axis=1)] - sample
    lengths = np.sqrt(squared_lengths(differences))
    return differences[lengths > 0] / lengths[lengths > 0, None]
