"""What is remembered between runs about one data set: built indexes, their shared pieces, and results."""

import functools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tash_index.base.arrays import Array

from ..datasets import Dataset


class Cache:
    """The folder is named by a hash of the rows, so sets that differ only in queries share indexes."""

    def __init__(self, root: Path, data: Dataset) -> None:
        self.data = data
        self.folder = root / f"{data.metric}-{len(data.train)}x{data.d}-{_digest(data.train)}"
        self._notes = f"queries-{_digest(data.test)}"

    @functools.cached_property
    def holds_bytes(self) -> bool:
        """Whether every value is an integer from 0 to 255, so that an 8-bit store can be exact."""
        return all(np.array_equal(x, x.clip(0, 255).round()) for x in (self.data.test, self.data.train))

    def file(self, name: str, write: Callable[[Path], object]) -> Path:
        """A file or folder, written first if it is missing. An interrupted write leaves no such file."""
        path = self.folder / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f"partial-{os.getpid()}-{path.name}")
            write(partial)
            partial.replace(path)
        return path

    def array(self, name: str, compute: Callable[[], Array]) -> Array:
        return np.load(self.file(f"{name}.npy", lambda path: np.save(path, compute())))

    def index(self, name: str, build: Callable[[Path], dict[str, float]]) -> tuple[Path, dict[str, float]]:
        """A saved index and the cost of its build. `build` saves it at a path, and returns the cost."""

        def write(folder: Path) -> None:
            folder.mkdir()
            (folder / "cost.json").write_text(json.dumps(build(folder / "index")))

        folder = self.file(f"indexes/{_slug(name)}", write)
        return folder / "index", json.loads((folder / "cost.json").read_text())

    def note(self, name: str, compute: Callable[[], Any]) -> Any:
        """A JSON value that may depend on the queries too."""
        path = self.file(
            f"{self._notes}/{_slug(name)}.json", lambda new: new.write_text(json.dumps(compute()))
        )
        return json.loads(path.read_text())

    def notes(self, prefix: str) -> list[Any]:
        """The values whose names start with `prefix`."""
        paths = sorted(self.folder.glob(f"{self._notes}/{_slug(prefix)}*.json"))
        return [json.loads(path.read_text()) for path in paths]


def _digest(x: Array) -> str:
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(x).data)[:8]


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name)
