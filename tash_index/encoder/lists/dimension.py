"""In how many directions neighbouring rows differ, which decides how long their codes should be."""

import numpy as np

from ...base.arrays import Array, sample_rows, squared_lengths
from ...base.parallel import serial_blas

_SAMPLE = 1024
_LEAST_DIFFERENCES = 32
_MEDIAN_SQUARE = 0.455  # of a standard normal number


def local_dimension(x: Array, rng: np.random.Generator) -> float:
    """For float32 (n, d) `x`: from 0 to d, and 0 if there are too few distinct rows to tell.

    Two random directions in D dimensions have a cosine of variance 1 / D. The directions here lead from each
    row of a sample to its nearest neighbour. Those that share a row are alike, so the median counts.
    """
    sample = sample_rows(x, _SAMPLE, rng).astype(np.float64)
    sample -= sample.mean(axis=0)
    with serial_blas():
        distances = squared_lengths(sample) - 2 * sample @ sample.T
        np.fill_diagonal(distances, np.inf)
        differences = sample - sample[distances.argmin(axis=1)]
        lengths = np.sqrt(squared_lengths(differences))
        if np.count_nonzero(lengths) < _LEAST_DIFFERENCES:
            return 0.0
        directions = differences[lengths > 0] / lengths[lengths > 0, None]
        cosines = (directions @ directions.T)[np.triu_indices(len(directions), 1)]
    return _MEDIAN_SQUARE / max(float(np.median(np.square(cosines))), _MEDIAN_SQUARE / x.shape[1])
