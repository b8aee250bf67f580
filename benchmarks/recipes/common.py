"""What the recipes share."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tash_index.base.arrays import Array

Arrays = dict[str, Array]
Locate = Callable[[str], Path]

QUERIES = 5000


def debian_share(scratch: Path, *packages: str) -> Path:
    """The packages' /usr/share, unpacked under `scratch`."""
    subprocess.run(["apt-get", "-qq", "download", *packages], cwd=scratch, check=True)
    for archive in scratch.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", archive, scratch], check=True)
    return scratch / "usr/share"


def split_rows(count: int, queries: int = QUERIES) -> tuple[Array, Array]:
    """The numbers of the rows to index and of the queries, both in random order."""
    order = np.random.default_rng(0).permutation(count)
    return order[queries:], order[:queries]


def split(rows: Array, labels: Array | None = None, queries: int = QUERIES) -> Arrays:
    train, test = split_rows(len(rows), queries)
    arrays = {"train": rows[train], "test": rows[test]}
    return arrays if labels is None else arrays | {"train_labels": labels[train], "test_labels": labels[test]}
