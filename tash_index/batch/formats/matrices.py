"""Formats that hold a bare matrix: NumPy's, TEXMEX's `.fvecs`, DiskANN's `.fbin`, HDF5, safetensors."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...base.arrays import Array
from .base import Columns, Rows, VectorFile, only

VECS_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}
BIN_TYPES = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}


def _values(file: Any, offset: int, dtype: Any, count: int) -> Array:
    values = np.empty(count, dtype)
    file.seek(offset)
    if file.readinto(values.view(np.uint8).data) != values.nbytes:
        raise ValueError("it is truncated")
    return values


def _check_size(size: int, expected: int, rows: int, d: int) -> None:
    if size != expected:
        raise ValueError(
            f"it is truncated or damaged: {rows:,} rows of {d:,} values take {expected:,} bytes, not {size:,}"
        )


def _matrix_shape(shape: Sequence[int]) -> tuple[int, int] | None:
    """Rows and dimension, without the axes of length 1 that a model's batches leave."""
    if len(shape) > 1 and max(shape[1:]) == math.prod(shape[1:]):
        return shape[0], max(shape[1:])
    return None


class _Matrix(VectorFile):
    """Rows that lie end to end after a header."""

    _offset: int
    _dtype: np.dtype[Any]

    def _open(self) -> Any:
        return self.location.open()

    def _slice(self, file: Any, start: int, stop: int) -> Array:
        offset = self._offset + start * self.d * self._dtype.itemsize
        return _values(file, offset, self._dtype, (stop - start) * self.d).reshape(-1, self.d)

    def read(self, start: int, stop: int) -> Iterator[Rows]:
        with self._open() as file:
            for span in self.spans(start, stop):
                yield Rows(self._slice(file, *span))


class BinFile(_Matrix):
    def inspect(self, columns: Columns) -> None:
        with self._open() as file:
            self.rows, self.d = _values(file, 0, "<u4", 2).tolist()
        self._offset = 8
        self._dtype = np.dtype(BIN_TYPES[self.location.suffix])
        _check_size(self.location.size, 8 + self.rows * self.d * self._dtype.itemsize, self.rows, self.d)


class VecsFile(_Matrix):
    """Each row starts with its length."""

    def inspect(self, columns: Columns) -> None:
        self._dtype = np.dtype(VECS_TYPES[self.location.suffix])
        self.rows = self.d = 0
        if size := self.location.size:
            with self._open() as file:
                self.d = int(_values(file, 0, "<u4", 1)[0])
            self._row_bytes = 4 + self.d * self._dtype.itemsize
            self.rows, rest = divmod(size, self._row_bytes)
            if rest:
                for _ in self.read(0, self.rows):  # names the first ragged row, if that is the cause
                    pass
                raise ValueError(f"row {self.rows} is cut short or does not have {self.d:,} values")

    def _slice(self, file: Any, start: int, stop: int) -> Array:
        raw = _values(file, start * self._row_bytes, np.uint8, (stop - start) * self._row_bytes)
        raw = raw.reshape(stop - start, -1)
        lengths = raw[:, :4].view("<i4")[:, 0]
        for row in np.flatnonzero(lengths != self.d)[:1]:
            raise ValueError(f"row {start + row} has {lengths[row]:,} values, but row 0 has {self.d:,}")
        return raw[:, 4:].view(self._dtype)


class NpyFile(_Matrix):
    """A `.npy` file, or one matrix of a `.npz`. Nothing is unpickled."""

    _member: str | None = None

    def inspect(self, columns: Columns) -> None:
        if self.location.suffix == ".npz":
            with self.location.open() as file, zipfile.ZipFile(file) as archive:
                names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
                names = [name for name in names if _matrix_shape(_npy_header(archive.open(f"{name}.npy"))[0])]
            self._member = only(columns.vector, names, "matrix") + ".npy"
            self.entries = [0]
        with self._open() as file:
            shape, self._by_column, self._dtype = _npy_header(file)
            self._offset = file.tell()
        if self._dtype == "V2":
            raise ValueError("it holds pairs of bytes, as NumPy saves bfloat16: save float32 or safetensors")
        # One axis is one vector, or none if it is empty.
        matrix = (min(shape[0], 1), shape[0]) if len(shape) == 1 else _matrix_shape(shape)
        if self._dtype.kind not in "fiub" or matrix is None:
            raise ValueError(f"it holds {self._dtype} of shape {shape}, not a matrix of numbers")
        self.rows, self.d = matrix
        if self._member is None:
            expected = self._offset + self.rows * self.d * self._dtype.itemsize
            _check_size(self.location.size, expected, self.rows, self.d)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self.location.open() as file:
            if self._member is None:
                yield file
            else:
                with zipfile.ZipFile(file) as archive, archive.open(self._member) as member:
                    yield member

    def _slice(self, file: Any, start: int, stop: int) -> Array:
        if not self._by_column:
            return super()._slice(file, start, stop)
        offsets = self._offset + (start + self.rows * np.arange(self.d)) * self._dtype.itemsize
        return np.stack([_values(file, at, self._dtype, stop - start) for at in offsets.tolist()], axis=1)


def _npy_header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


class Hdf5File(_Matrix):
    """ann-benchmarks' layout, with `train` and `test`, or any file with a matrix."""

    def inspect(self, columns: Columns) -> None:
        with self._open() as file:
            names: list[str] = []
            file.visit(names.append)
            shapes = {name: _matrix_shape(getattr(file[name], "shape", None) or ()) for name in names}
            matrices = {name: shape for name, shape in shapes.items() if shape}
            usual = "test" if columns.queries else "train"
            self._name = only(columns.vector or (usual if usual in matrices else None), [*matrices], "matrix")
            self.rows, self.d = matrices[self._name]
            distance = file.attrs.get("distance", "euclidean")
        if not columns.queries and distance not in ("euclidean", b"euclidean"):
            self.notes.append(f"the file names its distance as {distance!s}: see --metric")

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import h5py

        with self.location.open() as file, h5py.File(file, "r") as opened:
            yield opened

    def _slice(self, file: Any, start: int, stop: int) -> Array:
        return file[self._name][start:stop].reshape(-1, self.d)


class SafetensorsFile(_Matrix):
    def inspect(self, columns: Columns) -> None:
        if not self.location.is_local:
            raise ValueError("safetensors are read from local files only")
        with self._open() as file:
            shapes = {name: _matrix_shape(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
            matrices = {name: shape for name, shape in shapes.items() if shape}
            self._name = only(columns.vector, [*matrices], "matrix")
            self.rows, self.d = matrices[self._name]
            kind = file.get_slice(self._name).get_dtype()
        if kind not in ("F64", "F32", "F16", "BF16", "BOOL") and kind[0] not in "IU":
            raise ValueError(f"it holds {kind}: save float32, float16 or bfloat16")

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
            from safetensors import SafetensorError, safe_open
        except ImportError:
            raise ImportError("safetensors need the extra: pip install 'tash-index[safetensors]'") from None
        try:
            with safe_open(self.location.path, "numpy") as file:
                yield file
        except SafetensorError as error:
            raise ValueError(str(error)) from error

    def _slice(self, file: Any, start: int, stop: int) -> Array:
        return file.get_slice(self._name)[start:stop].reshape(-1, self.d)
