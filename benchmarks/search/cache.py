"""What is remembered between runs about one data set: shared pieces, built peers and screening results."""

import functools
import json
import os
import shutil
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
        self._notes = self.folder / f"{_digest(data.test)}.json"
        self.folder.mkdir(parents=True, exist_ok=True)

    @functools.cached_property
    def holds_bytes(self) -> bool:
        """Whether every value is an integer from 0 to 255, so that an 8-bit store can be exact."""
        return all(np.array_equal(x, x.clip(0, 255).round()) for x in (self.data.test, self.data.train))

    def file(self, name: str, write: Callable[[Path], object]) -> Path:
        """A file or folder, written first if it is missing."""
        path = self.folder / name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            _publish(path, write)
        return path

    def array(self, name: str, compute: Callable[[], Array]) -> Array:
        return np.load(self.file(f"{name}.npy", lambda path: np.save(path, compute())))

    def note(self, name: str, compute: Callable[[], Any]) -> Any:
        """A JSON value that may depend on the queries too."""
        if name not in _read(self._notes):
            value = compute()
            _publish(
                self._notes, lambda path: path.write_text(json.dumps(_read(self._notes) | {name: value}))
            )
        return _read(self._notes)[name]

    def notes(self, prefix: str) -> list[Any]:
        """The values whose names start with `prefix`, for all the queries ever used on these vectors."""
        files = [_read(path) for path in self.folder.glob("*.json") if not _is_partial(path)]
        return [value for notes in files for name, value in notes.items() if name.startswith(prefix)]

    def keep_only(self, subfolder: str, names: set[str]) -> None:
        for path in self.folder.glob(f"{subfolder}/*"):
            if f"{subfolder}/{path.name}" not in names and not _is_partial(path):
                (shutil.rmtree if path.is_dir() else os.remove)(path)


def _digest(x: Array) -> str:
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(x).data)[:8]


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def _is_partial(path: Path) -> bool:
    return ".partial" in path.name


def _publish(path: Path, write: Callable[[Path], object]) -> None:
    """An interrupted run leaves nothing that a later one would mistake for finished."""
    partial = path.with_name(f"{os.getpid()}.partial{path.suffix}")
    write(partial)
    partial.replace(path)
