"""Small data, the configurations that the contract covers, and exact search to judge them by."""

import itertools
import os
import re
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from tash_index import TASHIndex, clone_index, serialize_index
from tash_index.collection.collection import Encoded
from tash_index.stores.lists import quantizer

ROOT = Path(__file__).parents[1]
D, NBITS, ROWS = 19, 96, 600  # no multiple of any vector width
STORES = {"lists": {"nlist": 12}, "flat": {}, "multihash": {"nhash": 12}}
RERANKS, METRICS = (None, "sq8", "fp16", "float32"), ("l2", "ip", "cosine")
FLT_MAX = np.finfo(np.float32).max


def clustered(rows, d=D, seed=0):
    """Overlapping clusters with a falling spectrum, off centre. The seed draws rows, not clusters."""
    centres, rng = np.random.default_rng(99).standard_normal((10, d)), np.random.default_rng(seed)
    x = centres[rng.integers(10, size=rows)] + rng.standard_normal((rows, d))
    return (x / np.sqrt(np.arange(1, d + 1)) + 0.2).astype(np.float32)


BASE, QUERIES, EXTRA = clustered(ROWS), clustered(30, seed=1), clustered(50, seed=2)
for _shared in (BASE, QUERIES, EXTRA):
    _shared.flags.writeable = False


def spilled(x, metric, in_groups=True):
    """A default index of a few thousand rows, with a large one's further lists, and perhaps its groups."""
    copies = 3 if metric == "l2" else 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantizer, "copies_for", lambda layout, rows: copies)
        patch.setattr(quantizer, "_SPILLED_BYTES", 0)
        patch.setattr(quantizer, "_GROUPED_ROWS", 1000 if in_groups else np.inf)
        patch.setattr(quantizer, "_GROUPED_BYTES", 0)
        patch.setattr(quantizer, "_LEAST_ROWS_PER_GROUPED_LIST", 32)
        patch.setattr(quantizer, "_LEAST_GROUPED_LISTS", 100)
        index = TASHIndex(x.shape[1], metric=metric)
        index.train(x)
        index.add(x)
    made = index._collection.store.quantizer
    assert (made.copies, made.groups is not None) == (copies, in_groups)
    return index


class Config(NamedTuple):
    store: str
    rerank: str | None
    metric: str

    def __str__(self):
        return "-".join(map(str, self))

    def untrained(self, d=D, nbits=NBITS, **changes):
        return TASHIndex(
            d, nbits, **STORES[self.store] | {"metric": self.metric, "rerank": self.rerank} | changes
        )

    def empty(self):
        """Trained on BASE, once per run."""
        return clone_index(_trained(self))

    def filled(self):
        index = self.empty()
        index.add(BASE)
        return index

    @property
    def least_recall(self):
        return {None: 0.75, "sq8": 0.95}.get(self.rerank, 0.97)

    @property
    def tolerance(self):
        """Of a distance or a vector, relative to a typical one."""
        return {None: 0.25, "sq8": 0.02, "fp16": 0.002, "float32": 1e-5}[self.rerank]


CONFIGS = [Config(*choice) for choice in itertools.product(STORES, RERANKS, METRICS)]
COVERING = [
    Config(store, rerank, METRICS[(i + j) % 3])
    for i, store in enumerate(STORES)
    for j, rerank in enumerate(RERANKS)
]


@cache
def _trained(config):
    index = config.untrained()
    index.train(BASE)
    return index


def unit(x):
    lengths = np.linalg.norm(np.asarray(x, np.float64), axis=-1, keepdims=True)
    return x / np.where(lengths, lengths, 1)


def exact_scores(queries, x, metric):
    """float64 (queries, rows), lower is better."""
    queries, x = np.asarray(queries, np.float64), np.asarray(x, np.float64)
    if metric == "l2":
        return np.stack([np.square(x - query).sum(axis=1) for query in queries])
    return -unit(queries) @ unit(x).T if metric == "cosine" else -queries @ x.T


def as_scores(distances, metric):
    return distances if metric == "l2" else -distances


def recall(found, scores):
    """The share of the `found` columns of exact `scores` that are among the k best, or tied with them."""
    assert found.min() >= 0 and all(len(set(line)) == len(line) for line in found.tolist())
    limits = np.sort(scores, axis=1)[:, found.shape[1] - 1, None]
    return (np.take_along_axis(scores, found, 1) <= limits + 1e-6 * np.abs(limits)).mean()


def distance_error(distances, found, scores, metric):
    """The mean error of the distances returned, relative to the mean true one."""
    true = np.take_along_axis(scores, found, 1)
    return np.abs(as_scores(distances, metric) - true).mean() / max(np.abs(true).mean(), 1e-300)


def assert_finds(index, config, x, queries=QUERIES, ids=None, k=10, **options):
    """Search agrees with exact search over `x`, whose rows have the ascending `ids`."""
    distances, found = index.search(queries, k, **options)
    if ids is not None:
        assert np.isin(found, ids).all()
        found = np.searchsorted(ids, found)
    scores = exact_scores(queries, x, config.metric)
    assert (np.diff(as_scores(distances, config.metric), axis=1) >= 0).all()
    assert recall(found, scores) >= config.least_recall
    assert distance_error(distances, found, scores, config.metric) <= config.tolerance


def assert_same(first, second):
    """Two tuples of results are equal bit for bit."""
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def file_bytes(index):
    return serialize_index(index).tobytes()


def python_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def python_environment(**variables):
    """In which the package and this module can be imported."""
    return os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"} | variables


def run_python(code, *arguments, **variables):
    """What a new process prints. It must succeed."""
    command, environment = python_command(code, *arguments), python_environment(**variables)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


def examples(page):
    """A Markdown page's Python examples, as one program."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M))


def large_index(config, rows, keys=False):
    """BASE over and over, which is quick to add."""
    index = config.empty()
    encoded = Encoded(
        *(
            part if part is None else np.resize(part, (rows, part.shape[1]))
            for part in index._collection.encode(BASE)
        )
    )
    names = (
        pa.array([f"the key of item number {n}" for n in range(rows)], pa.large_string()) if keys else None
    )
    index._collection.append(encoded, np.arange(rows), names)
    index._collection.trained_rows = rows
    return index
