"""Training the inverted lists' model: centroids, basis and frame, then the choices that rest on trials."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...base.arrays import Array, held_out_rows, sample_rows, squared_lengths
from ...base.parallel import serial_blas
from ...kernels.probing import LEAST_EFFORT, MOST_EFFORT
from .basis import choose_axes
from .centroids import Centroids, Routing
from .estimator_trial import with_best_estimator
from .frame import Frame
from .frame_training import rows_wanted, train_frame
from .int7 import Int7
from .kmeans import Clustering, kmeans, neighbours_lists, nested_kmeans, polish
from .model import BinaryModel, scales
from .shells import Shells, cluster_in_shells, favouring_long

_LISTS_TO_ADAPT = 128  # with fewer, the 32 minima that measure a gap are no near centroids
_TRIAL_QUERIES, _LEAST_TRIAL_QUERIES = 150, 20
_DEFAULT_COVERAGE = 0.95


class Recipe(NamedTuple):
    metric: str
    nbits: int
    nlist: int  # if every centroid is scored
    grouped_nlist: int  # if they can be found through groups; 0 for never
    reranked: bool  # then the model may trade accuracy for speed
    seed: int


def train_model(
    x: Array, recipe: Recipe, through_groups: Callable[[BinaryModel], Routing]
) -> tuple[BinaryModel, bool]:
    """The model for float32 (n, d) `x`, with at most one list per row, and whether it needs groups."""
    rng = np.random.default_rng(recipe.seed)
    held_out = held_out_rows(len(x))
    usable = np.delete(np.arange(len(x)), held_out if len(x) >= 2 * recipe.nlist else [])
    with serial_blas():
        clustering, shells, grouped = _cluster(x, usable, recipe, rng)
        model = _model_for(x, clustering, shells, grouped, recipe, rng)
        clustering = clustering._replace(centroids=model.centroids)
        if grouped:
            clustering = polish(
                x, usable, clustering, lambda moved: through_groups(replace(model, centroids=moved)), rng
            )
            model = replace(model, centroids=clustering.centroids)
        elif shells is None:
            model = replace(model, typical_gap=_typical_gap(model.centroids, x[held_out]))
        model = with_best_estimator(model, x, clustering, recipe.reranked, rng)

        some = sample_rows(np.arange(len(clustering.rows)), 256, rng)
        codes = model.encode(x[clustering.rows[some]], clustering.lists[some, None])
        model = replace(model, typical_scale=float(scales(codes).mean()))
        queries = x[sample_rows(held_out, _TRIAL_QUERIES, rng)]
        if len(queries) >= _LEAST_TRIAL_QUERIES and not grouped:
            wanted = neighbours_lists(x, clustering, queries, model.is_l2, rng)
            model = replace(model, needed_nprobe=_needed_nprobe(model, queries, wanted))
    return model, grouped


def _cluster(
    x: Array, usable: Array, recipe: Recipe, rng: np.random.Generator
) -> tuple[Clustering, Shells | None, bool]:
    """The clustering, its shells if any, and whether it is meant for groups."""
    nlist = min(recipe.nlist, len(x))
    if recipe.metric == "ip" and not _on_a_sphere(sample_rows(x, 2048, rng)):
        return *cluster_in_shells(x, usable, nlist, rng), False
    spherical = recipe.metric != "l2"
    if recipe.grouped_nlist:
        clustering = nested_kmeans(x, usable, recipe.grouped_nlist, spherical, rng)
        if clustering.centroids.int7:
            return clustering, None, True
    clustering = kmeans(x, usable, nlist, spherical, rng)
    if recipe.metric == "cosine" and recipe.reranked and not clustering.centroids.int7:
        # Products of near-parallel vectors drown in rounding. Their distances rank alike, and do not.
        return _cluster(x, usable, recipe._replace(metric="l2"), rng)
    return clustering, None, False


def _model_for(
    x: Array,
    clustering: Clustering,
    shells: Shells | None,
    grouped: bool,
    recipe: Recipe,
    rng: np.random.Generator,
) -> BinaryModel:
    """With a basis if one helps, and a frame for the clustering's residuals."""
    centroids, rows, lists, squared_residual = clustering
    scored = centroids.count // 16 if grouped else centroids.count  # about what groups cost
    axes = choose_axes(x, clustering, scored, recipe.nbits, recipe.reranked, rng)
    basis = None if axes is None else Int7.rounded(axes.T)
    centroids = Centroids.rounded(
        centroids.centre, centroids.centred, squared_residual, centroids.spherical, basis, not recipe.reranked
    )

    chosen = sample_rows(np.arange(len(rows)), rows_wanted(recipe.nbits), rng)
    if shells:
        chosen = favouring_long(clustering, len(chosen), recipe.nbits, rng)
    residuals = centroids.residuals(x[rows[chosen]], lists[chosen])
    lengths = np.sqrt(squared_lengths(residuals))
    # A list's only member leaves nothing but the centroid's rounding.
    telling = (lengths > 0) & (np.bincount(lists)[lists[chosen]] > 1)
    frame, noise = train_frame(residuals[telling] / lengths[telling, None], axes, recipe.nbits, rng)

    longest = float(np.sqrt(squared_lengths(sample_rows(x, 20_000, rng)).max()))
    return BinaryModel(centroids, Frame(frame.columns, basis, frame.ridge), noise, shells, reach=longest)


def _needed_nprobe(model: BinaryModel, queries: Array, wanted: Array) -> int:
    """With which the (n, d) queries probe nearly all of their (n, m) `wanted` lists."""
    order = Routing(model.router).nearest(queries, model.centroids.count)[0]
    ranks = np.take_along_axis(np.argsort(order, axis=1), wanted, axis=1)
    return 1 + int(np.quantile(ranks, _DEFAULT_COVERAGE))


def _on_a_sphere(sample: Array) -> bool:
    """Whether the rows have one length, and are spread widely enough for angles to tell them apart."""
    lengths = np.sqrt(squared_lengths(sample))
    spread = float(np.sqrt(squared_lengths(sample - sample.mean(axis=0)).mean()))
    return bool(lengths.std() < 0.01 * spread and lengths.mean() < 30 * spread)


def _typical_gap(centroids: Centroids, queries: Array) -> float:
    """The gap at which a query probes nprobe lists, such that these queries do so on average."""
    if centroids.count < _LISTS_TO_ADAPT or not len(queries):
        return 0.0
    gaps = centroids.routing.nearest(queries)[1]
    trials = np.quantile(gaps, np.linspace(0.02, 0.98, 49))
    efforts = np.clip(trials[:, None] / gaps, LEAST_EFFORT, MOST_EFFORT).mean(axis=1)
    return float(trials[np.abs(efforts - 1).argmin()])
