"""The paper's eight peers. Each learns from centred rows and gives a real-valued map whose signs are bits."""

from collections.abc import Callable

import faiss
import numpy as np

from tash_index.base.arrays import Array, sample_rows
from tash_index.encoder.tash.start import principal_axes, tight_frame, turn_towards_signs

Embedding = Callable[[Array], Array]
Generator = np.random.Generator


def _linear(matrix: Array) -> Embedding:
    narrow = matrix.astype(np.float32)
    return lambda x: x @ narrow


def _pca(x: Array, count: int, rng: Generator) -> Array:
    return principal_axes(x, min(count, x.shape[1]), rng)[0][:, :count].astype(np.float32)


def lsh(x: Array, nbits: int, rng: Generator) -> Embedding:
    """Random hyperplanes (Charikar)."""
    return _linear(rng.standard_normal((x.shape[1], nbits)))


def pcah(x: Array, nbits: int, rng: Generator) -> Embedding:
    return _linear(_pca(x, nbits, rng))


def pca_rr(x: Array, nbits: int, rng: Generator) -> Embedding:
    axes = _pca(x, nbits, rng)
    return _linear(axes @ tight_frame(axes.shape[1], nbits, rng))


def itq(x: Array, nbits: int, rng: Generator) -> Embedding:
    """Iterative quantisation (Gong and Lazebnik): 50 iterations on every row."""
    axes = _pca(x, nbits, rng)
    return _linear(axes @ turn_towards_signs(x @ axes, tight_frame(axes.shape[1], nbits, rng), 50))


def spectral(x: Array, nbits: int, rng: Generator) -> Embedding:
    """Spectral hashing (Weiss, Torralba and Fergus): the slowest cosines over the principal axes' ranges."""
    axes = _pca(x, nbits, rng)
    projected = x @ axes
    low, spans = projected.min(axis=0), np.maximum(np.ptp(projected, axis=0), 1e-12)
    frequencies = np.pi * np.arange(1, nbits + 1, dtype=np.float32)[:, None] / spans
    mode, axis = np.unravel_index(np.argsort(frequencies, axis=None)[:nbits], frequencies.shape)
    return lambda y: np.cos((y @ axes - low)[:, axis] * frequencies[mode, axis])


def sklsh(x: Array, nbits: int, rng: Generator) -> Embedding:
    """Thresholded random Fourier features of a unit Gaussian kernel (Raginsky and Lazebnik)."""
    project = lsh(x, nbits, rng)
    phases, thresholds = rng.uniform((0, -1), (2 * np.pi, 1), (nbits, 2)).T.astype(np.float32)
    return lambda y: np.cos(project(y) + phases) + thresholds


def spherical(x: Array, nbits: int, rng: Generator) -> Embedding:
    """Spherical hashing (Heo et al.): each sphere holds half of the rows, and any two share a quarter."""
    sample = sample_rows(x, 10_000, rng)
    pivots = sample[rng.integers(len(sample), size=(nbits, 10))].mean(axis=1)

    def distances(y: Array) -> Array:
        return (y * y).sum(axis=1)[:, None] - 2 * y @ pivots.T + (pivots * pivots).sum(axis=1)

    pairs = ~np.eye(nbits, dtype=bool)
    for _ in range(50):
        squares = distances(sample)
        inside = (squares <= np.median(squares, axis=0)).astype(np.float32)
        excess = (inside.T @ inside / (len(sample) / 4) - 1) * pairs
        if np.abs(excess[pairs]).mean() <= 0.1 and excess[pairs].std() <= 0.15:
            break
        pivots += (excess.sum(axis=1)[:, None] * pivots - excess @ pivots) / (2 * nbits)
    radii = np.median(distances(sample), axis=0)
    return lambda y: radii - distances(y)


def density_sensitive(x: Array, nbits: int, rng: Generator) -> Embedding:
    """Density sensitive hashing (Jin et al.): the most even of the planes between adjacent clusters."""
    groups = min(3 * nbits // 2, len(x))
    seed = int(rng.integers(1 << 30))
    kmeans = faiss.Kmeans(x.shape[1], groups, niter=3, seed=seed, min_points_per_centroid=1)
    kmeans.train(x)
    centres, shares = kmeans.centroids, np.bincount(kmeans.assign(x)[1], minlength=groups) / len(x)
    adjacent = faiss.knn(centres, centres, 4)[1][:, 1:].ravel()
    a, b = np.unique(np.sort([np.arange(groups).repeat(3), adjacent], axis=0), axis=1)
    normals = centres[a] - centres[b]
    offsets = ((centres[a] + centres[b]) / 2 * normals).sum(axis=1)
    chosen = np.argsort(np.abs(shares @ (centres @ normals.T > offsets) - 0.5), kind="stable")[:nbits]
    return lambda y: y @ normals[chosen].T - offsets[chosen]


BASELINES: dict[str, Callable[[Array, int, Generator], Embedding]] = {
    "ITQ": itq,
    "PCA-RR": pca_rr,
    "PCAH": pcah,
    "SH": spectral,
    "SpH": spherical,
    "LSH": lsh,
    "SKLSH": sklsh,
    "DSH": density_sensitive,
}


def baseline_encoder(name: str, x: Array, nbits: int, seed: int) -> Callable[[Array], Array]:
    """Packed bits. PCAH has at most one bit per dimension."""
    embed = BASELINES[name](x, nbits, np.random.default_rng(seed))
    return lambda y: np.ascontiguousarray(np.packbits(embed(y) > 0, axis=1))
