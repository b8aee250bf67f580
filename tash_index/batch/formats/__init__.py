"""One class per kind of vector file, chosen by the file's suffix."""

from ..locations import Location
from .base import Columns, VectorFile
from .blocks import BlockFile
from .columnar import ArrowFile, ParquetFile
from .json_lines import JsonLinesFile
from .matrices import BIN_TYPES, VECS_TYPES, BinFile, Hdf5File, NpyFile, SafetensorsFile, VecsFile
from .text import TextFile

FORMATS: dict[str, type[VectorFile]] = {
    **dict.fromkeys((".parquet", ".pq"), ParquetFile),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), ArrowFile),
    **dict.fromkeys((".npy", ".npz"), NpyFile),
    **dict.fromkeys(VECS_TYPES, VecsFile),
    **dict.fromkeys(BIN_TYPES, BinFile),
    **dict.fromkeys((".hdf5", ".h5"), Hdf5File),
    ".safetensors": SafetensorsFile,
    **dict.fromkeys((".csv", ".tsv", ".txt", ".vec"), TextFile),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), JsonLinesFile),
}


def format_of(location: Location) -> type[VectorFile]:
    kind = FORMATS.get(location.inner_suffix)
    if location.inner_suffix == ".bin":
        raise ValueError(
            "a .bin file may be one of many formats: rename DiskANN's to .fbin, .u8bin or .i8bin, "
            "and save a word2vec or fastText model as text"
        )
    if kind is None:
        raise ValueError(f"its name does not end in one of {' '.join(FORMATS)}")
    if location.compression and not issubclass(kind, BlockFile):
        raise ValueError("only text and JSON Lines are read while compressed: unpack it")
    return kind


__all__ = ["FORMATS", "Columns", "VectorFile", "format_of"]
