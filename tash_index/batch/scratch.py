"""Arrays that may be larger than memory, kept in nameless temporary files."""

import tempfile
from pathlib import Path
from typing import Self

import numpy as np

from ..base.arrays import Array
from .locations import Location
from .reader import VectorReader


class Spill:
    """Rows written to a file beside `near`, since the usual temporary folder is often held in memory."""

    def __init__(self, near: Location | None) -> None:
        self.rows = 0
        self._folder = Path(near.path).parent if near is not None and near.is_local else None

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile(dir=self._folder)
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def append(self, rows: Array) -> None:
        self._file.write(np.ascontiguousarray(rows).data)  # a full disk raises here; a map would crash
        self.rows, self._dtype, self._width = self.rows + len(rows), rows.dtype, rows.shape[1]

    def array(self) -> Array:
        """All the rows, mapped. It outlives the block."""
        self._file.flush()
        return np.asarray(np.memmap(self._file, self._dtype, "r+", shape=(self.rows, self._width)))


def mapped_vectors(reader: VectorReader, near: Location | None = None) -> Array:
    """All of the reader's vectors as one array, whatever their size."""
    with Spill(near) as spill:
        for batch in reader.with_progress("Reading"):
            spill.append(batch.vectors)
        return spill.array()
