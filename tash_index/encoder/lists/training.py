"""Training the inverted lists' model: centroids, basis and frame, then the choices that rest on trials."""

import itertools

import numpy as np

from ...base.arrays import Array, held_out_rows, sample_rows, squared_lengths
from ...base.parallel import map_chunks, serial_blas
from ...kernels.code_fields import Estimator
from ...kernels.route import LEAST_EFFORT, MOST_EFFORT
from .basis import choose_axes
from .centroids import Centroids, Clustering, kmeans, neighbours_lists
from .frame import Frame
from .frame_training import rows_wanted, train_frame
from .int7 import Digits, follow
from .model import BinaryModel, scales
from .shells import cluster_in_shells, favouring_long

_ESTIMATORS = [Estimator(*pair) for pair in itertools.product((-1.0, -0.5, 0.0, 0.5), (1.0, 0.75, 0.5))]
_JUDGING_ROWS, _JUDGING_ROWS_PER_LIST, _JUDGING_NEIGHBOURS = 4000, 300, 5
_LISTS_TO_ADAPT = 128
_TRIAL_QUERIES, _LEAST_TRIAL_QUERIES = 150, 20
_DEFAULT_COVERAGE = 0.95


def train_model(x: Array, metric: str, nbits: int, nlist: int, seed: int, reranked: bool) -> BinaryModel:
    """At most one list per row of `x`. If searches are `reranked`, the model may trade accuracy for speed."""
    rng = np.random.default_rng(seed)
    held_out = held_out_rows(len(x))
    usable = np.delete(np.arange(len(x)), held_out if len(x) >= 2 * nlist else [])
    with serial_blas():
        spherical = metric == "cosine" or (metric == "ip" and _on_a_sphere(sample_rows(x, 2048, rng)))
        if metric == "l2" or spherical:
            clustering, shells = kmeans(x, usable, min(nlist, len(x)), spherical, rng), None
        else:
            clustering, shells = cluster_in_shells(x, usable, min(nlist, len(x)), rng)
        centroids, rows, lists, squared_residual = clustering
        axes = choose_axes(x, clustering, nbits, reranked, rng)
        basis, spokes = (
            (None, centroids.spokes) if axes is None else (Digits.rounded(axes.T), centroids.spokes @ axes)
        )
        centroids = Centroids.rounded(
            centroids.centre, spokes, squared_residual, basis, spherical, not reranked
        )

        chosen = sample_rows(np.arange(len(rows)), rows_wanted(nbits), rng)
        if shells:
            chosen = favouring_long(clustering, len(chosen), nbits, rng)
        residuals = centroids.residuals(x[rows[chosen]], lists[chosen])
        lengths = np.sqrt(squared_lengths(residuals))
        # A list's only member leaves nothing but the centroid's rounding.
        telling = (lengths > 0) & (np.bincount(lists)[lists[chosen]] > 1)
        frame, noise = train_frame(residuals[telling] / lengths[telling, None], axes, nbits, rng)

        gap = 0.0 if shells else _typical_gap(centroids, x[held_out])
        model = BinaryModel(metric, centroids, Frame(frame.columns, basis, frame.ridge), noise, shells, gap)
        model.estimator = _best_estimator(model, x, clustering, rng)
        model.typical_scale = float(scales(model.encode(x[sample_rows(rows, 256, rng)])).mean())
        queries = x[sample_rows(held_out, _TRIAL_QUERIES, rng)]
        if len(queries) >= _LEAST_TRIAL_QUERIES:
            wanted = neighbours_lists(x, clustering, queries, metric == "l2", rng)
            model.needed_nprobe = _needed_nprobe(model, queries, wanted)
    return model


def _needed_nprobe(model: BinaryModel, queries: Array, wanted: Array) -> int:
    """With which the queries probe nearly all of their `wanted` lists. Unclustered data needs many."""
    nprobe, count = 1, model.centroids.count
    while nprobe < count:
        routed = follow(model.routes, queries, nprobe)
        probes = np.where(np.arange(routed.probes.shape[1]) < routed.counts[:, None], routed.probes, -1)
        if (probes[:, None, :] == wanted[:, :, None]).any(axis=2).mean() >= _DEFAULT_COVERAGE:
            break
        nprobe += 1 + nprobe // 3
    return min(nprobe, count)


def _on_a_sphere(sample: Array) -> bool:
    """Whether the rows have one length, and are spread widely enough for angles to tell them apart."""
    lengths = np.sqrt(squared_lengths(sample))
    spread = float(np.sqrt(squared_lengths(sample - sample.mean(axis=0)).mean()))
    return bool(lengths.std() < 0.01 * spread and lengths.mean() < 30 * spread)


def _typical_gap(centroids: Centroids, queries: Array) -> float:
    """The gap at which a query probes nprobe lists, such that these queries do so on average."""
    if centroids.count < _LISTS_TO_ADAPT or not len(queries):
        return 0.0
    gaps = follow(centroids.nearest, queries, 1).gaps
    trials = np.quantile(gaps, np.linspace(0.02, 0.98, 49))
    efforts = np.clip(trials[:, None] / gaps, LEAST_EFFORT, MOST_EFFORT).mean(axis=1)
    return float(trials[np.abs(efforts - 1).argmin()])


def _best_estimator(
    model: BinaryModel, x: Array, clustering: Clustering, rng: np.random.Generator
) -> Estimator:
    """The one under which the rows of some lists best find their neighbours among each other."""
    _, rows, lists, _ = clustering
    sizes = np.minimum(np.bincount(lists), _JUDGING_ROWS_PER_LIST)
    order = rng.permutation(np.flatnonzero(sizes > 4 * _JUDGING_NEIGHBOURS))
    judged = order[: np.searchsorted(np.cumsum(sizes[order]), _JUDGING_ROWS) + 1]
    if not len(judged):
        return model.estimator

    def hits(part: slice) -> Array:
        number = judged[part.start]
        members = x[rows[lists == number][:_JUDGING_ROWS_PER_LIST]]
        return _neighbour_hits(model, members, np.full(len(members), number, np.int32))

    return _ESTIMATORS[int(np.sum(map_chunks(hits, len(judged), 1), axis=0).argmax())]


def _neighbour_hits(model: BinaryModel, members: Array, lists: Array) -> Array:
    """For each estimator, how many of the members' true neighbours it ranks first."""
    coded, shift = model.choose_bits(members, lists), model.anchors(lists[:1])
    queries = members - model.origin - (shift if model.is_l2 else 0)

    def nearest(vectors: Array, offsets: Array | float) -> Array:
        residuals = vectors - shift
        scores = -2 * queries @ residuals.T + (offsets + squared_lengths(residuals) if model.is_l2 else 0)
        np.fill_diagonal(scores, np.inf)
        return scores <= np.partition(scores, _JUDGING_NEIGHBOURS, axis=1)[:, _JUDGING_NEIGHBOURS, None]

    trials = [model.assemble(coded, estimator) for estimator in _ESTIMATORS]
    truth, directions = nearest(members - model.origin, 0), model.directions(trials[0])
    return np.array([(nearest(*model.expand(codes, directions)) & truth).sum() for codes in trials])
