"""Build the named data sets ahead of time. The other benchmarks build a missing one when they need it.

Sets are files in the ann-benchmarks HDF5 layout, and any such file can be loaded.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import faiss
import h5py
import numpy as np

from tash_index.base.arrays import Array

from .recipes import RECIPES

NEIGHBORS = 100
SETS = tuple(RECIPES)
_METRICS = {"euclidean": "l2", "angular": "cosine", "cosine": "cosine", "normalized": "cosine"}
_METRICS |= {"dot": "ip", "ip": "ip"}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Under the cosine metric, `train` and `test` have unit rows."""

    name: str
    metric: str  # "l2", "ip" or "cosine"
    train: Array  # float32 (n, d)
    test: Array  # float32 (queries, d)
    neighbors: Array  # int64 (queries, min(n, 100) or more), nearest first
    train_labels: Array | None = None
    test_labels: Array | None = None

    @property
    def d(self) -> int:
        return int(self.train.shape[1])

    def subset(self, rows: int | None = None, queries: int | None = None) -> "Dataset":
        """The first rows and queries, with their own ground truth."""
        train, test = self.train[:rows], self.test[:queries]
        whole = len(train) == len(self.train)
        return Dataset(
            self.name,
            self.metric,
            train,
            test,
            self.neighbors[:queries] if whole else ground_truth(train, test, self.metric),
            None if self.train_labels is None else self.train_labels[:rows],
            None if self.test_labels is None else self.test_labels[:queries],
        )


def faiss_metric(metric: str) -> int:
    """FAISS's constant for a metric, given that cosine data has unit rows."""
    return int(faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT)


def exact_distances(queries: Array, rows: Array, metric: str) -> Array:
    """Float64 distances along the last axis, smaller being nearer: squared L2, or minus the inner product."""
    queries = queries.astype(np.float64)
    if metric == "l2":
        return np.square(rows - queries).sum(-1)
    return -(rows * queries).sum(-1)


def all_scores(x: Array, queries: Array, metric: str) -> Iterator[Array]:
    """float64 (some queries, n) scores that rank the rows of `x` as `exact_distances` does, far sooner."""
    x, queries = x.astype(np.float64), queries.astype(np.float64)
    if metric == "cosine":
        x /= np.linalg.norm(x, axis=1, keepdims=True).clip(1e-300)
        queries /= np.linalg.norm(queries, axis=1, keepdims=True).clip(1e-300)
    if metric != "ip":
        queries -= x.mean(axis=0)
        x -= x.mean(axis=0)
    squares = 0 if metric == "ip" else np.einsum("ij,ij->i", x, x)
    for start in range(0, len(queries), 100):
        yield squares - 2 * queries[start : start + 100] @ x.T


def ground_truth(train: Array, test: Array, metric: str) -> Array:
    """Each query's nearest rows. FAISS's float32 shortlist is put in order in float64."""
    found = faiss.knn(test, train, min(len(train), NEIGHBORS + 20), faiss_metric(metric))[1]
    for query, ids in zip(test, found, strict=True):
        ids[:] = ids[np.argsort(exact_distances(query, train[ids], metric), kind="stable")]
    return np.ascontiguousarray(found[:, :NEIGHBORS])


def short_name(stem: str) -> str:
    """The name of the set whose file has this stem; the stem itself for any other file."""
    return next((name for name, (known, _) in RECIPES.items() if known == stem), stem)


def data_folder(given: str | Path | None = None) -> Path:
    """`given`, else $TASH_DATA, else a folder under ~/.cache."""
    return Path(given or os.environ.get("TASH_DATA") or "~/.cache/tash-index/data").expanduser()


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, help="folder of data sets (default: $TASH_DATA, or ~/.cache/tash-index/data)"
    )


def locate(source: str | Path, folder: str | Path | None = None) -> Path:
    """The file of a named set, built first if it is missing, or the given file."""
    for name, (stem, recipe) in RECIPES.items():
        if source in (name, stem):
            path = data_folder(folder) / f"{stem}.hdf5"
            if not path.exists():
                with tempfile.TemporaryDirectory() as scratch:
                    write(path, recipe(Path(scratch), lambda other: locate(other, folder)))
            return path
    if not Path(source).is_file():
        raise FileNotFoundError(f"{source} is neither a file nor one of the sets {', '.join(SETS)}")
    return Path(source)


def load(source: str | Path, folder: str | Path | None = None, queries: int | None = None) -> Dataset:
    """A named set or an HDF5 file, with at most `queries` queries.

    The metric comes from the `distance` attribute, else from the end of the file's name, else it is L2.
    """
    path = locate(source, folder)
    with h5py.File(path, "r") as file:
        for part in ("train", "test"):
            if part not in file or file[part].ndim != 2 or not file[part].size:
                raise ValueError(f"{path} has no matrix named {part!r}")
        metric = _metric(path, file.attrs.get("distance"))
        train, test = _vectors(file["train"][:], metric), _vectors(file["test"][:queries], metric)
        if train.shape[1] != test.shape[1]:
            raise ValueError(f"{path}: train has {train.shape[1]} columns but test has {test.shape[1]}")
        if "neighbors" in file and file["neighbors"].shape[1] >= min(len(train), NEIGHBORS):
            neighbors = file["neighbors"][:queries].astype(np.int64)
        else:
            neighbors = ground_truth(train, test, metric)
        train_labels = file["train_labels"][:] if "train_labels" in file else None
        test_labels = file["test_labels"][:queries] if "test_labels" in file else None
    return Dataset(path.stem, metric, train, test, neighbors, train_labels, test_labels)


def write(path: Path, arrays: dict[str, Array]) -> None:
    """Save `train`, `test` and any labels with their ground truth. The name's last word is the distance."""
    distance = path.stem.rsplit("-", 1)[-1]
    metric = _metric(path, distance)
    train, test = _vectors(arrays["train"], metric), _vectors(arrays["test"], metric)
    neighbors = ground_truth(train, test, metric)
    exact = np.array([exact_distances(q, train[ids], metric) for q, ids in zip(test, neighbors, strict=True)])
    distances = (np.sqrt(exact) if metric == "l2" else 1 + exact).astype(np.float32)
    content = {**arrays, "train": train, "test": test, "neighbors": neighbors, "distances": distances}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with h5py.File(partial, "w") as file:
        file.attrs.update(type="dense", distance=distance, point_type="float", dimension=train.shape[1])
        file.update(content)
    partial.replace(path)


def _metric(path: Path, attribute: str | bytes | None) -> str:
    if attribute is None:
        return _METRICS.get(path.stem.rsplit("-", 1)[-1].lower(), "l2")
    distance = attribute.decode() if isinstance(attribute, bytes) else attribute
    if distance.lower() not in _METRICS:
        raise ValueError(f"{path} uses the distance {distance!r}; supported are {', '.join(_METRICS)}")
    return _METRICS[distance.lower()]


def _vectors(values: Array, metric: str) -> Array:
    values = np.array(values, np.float32, order="C", copy=True if metric == "cosine" else None)
    if metric == "cosine":
        faiss.normalize_L2(values)
    return values


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Build the named data sets that are missing.")
    parser.add_argument("sets", nargs="*", default=SETS, metavar="SET", help=", ".join(SETS))
    add_data_option(parser)
    options = parser.parse_args(arguments)
    for choice in options.sets:
        print(locate(choice, options.data), flush=True)
