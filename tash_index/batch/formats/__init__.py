"""One class per kind of vector file, chosen by the file's suffix."""

from .base import Columns, VectorFile
from .columnar import ArrowFile, ParquetFile
from .matrices import BIN_TYPES, VECS_TYPES, BinFile, Hdf5File, NpyFile, VecsFile
from .text import TextFile

FORMATS: dict[str, type[VectorFile]] = {
    **dict.fromkeys((".parquet", ".pq"), ParquetFile),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), ArrowFile),
    **dict.fromkeys((".npy", ".npz"), NpyFile),
    **dict.fromkeys(VECS_TYPES, VecsFile),
    **dict.fromkeys(BIN_TYPES, BinFile),
    **dict.fromkeys((".hdf5", ".h5"), Hdf5File),
    **dict.fromkeys((".csv", ".tsv", ".txt"), TextFile),
}

__all__ = ["FORMATS", "Columns", "VectorFile"]
