"""Arrays that may be larger than memory, kept in nameless temporary files."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..base.arrays import Array
from .locations import Location


def spilled(chunks: Iterable[Array], near: Location | None = None) -> Array | None:
    """Chunks of rows as one mapped array, or None if there are no rows.

    The file lies beside `near`, since the usual temporary folder is often held in memory.
    """
    folder = Path(near.path).parent if near is not None and near.is_local else None
    with tempfile.TemporaryFile(dir=folder) as file:
        rows = 0
        for chunk in filter(len, chunks):
            file.write(np.ascontiguousarray(chunk).data)  # a full disk raises here; a map would crash
            rows += len(chunk)
        file.flush()
        return np.asarray(np.memmap(file, chunk.dtype, "r+", shape=(rows, chunk.shape[1]))) if rows else None
