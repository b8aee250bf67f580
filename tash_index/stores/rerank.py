"""The rerank store: each row's vector, in the user's space, as `sq8`, `fp16` or `float32`."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ..base import checks
from ..base.arrays import Array, Growable, is_mapped, typical_rows, writable
from ..base.per_thread import PerThread
from ..encoder.space import Space
from ..kernels import rerank as kernels
from ..kernels.sq8 import quantize_rows
from ..storage import Stream, Tree, array_field

VALUE_TYPES: dict[str, np.dtype[Any]] = {
    "sq8": np.dtype(np.uint8),
    "fp16": np.dtype("<f2"),
    "float32": np.dtype("<f4"),
}

_LEAST_DEFAULT_SHORTLIST = 40  # a small k needs more candidates for each result
_CHUNK_BYTES = 1 << 20
_LEAST_NORMAL_HALF = 2.0**-14


def choose_centre(kind: str, sample: Array) -> Array:
    """The mean, where subtracting it makes rounding much finer and the rows are not exact already."""
    sample = typical_rows(sample)
    mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    if kind == "sq8":
        spans = np.ptp(sample, axis=1)
        exact = spans.max() <= 255 and (sample == np.rint(sample)).all()
        helps = not exact and 1.5 * np.ptp(sample - mean, axis=1).mean() < spans.mean()
    else:
        helps = kind == "fp16" and 4 * np.abs(sample - mean).mean() < np.abs(sample).mean()
    return mean if helps else np.zeros_like(mean)


def fixed_shortlist(k: int, k_factor: float | None, default: float) -> int:
    """How many candidates a `k_factor` rescores."""
    return max(int(k * default), _LEAST_DEFAULT_SHORTLIST) if k_factor is None else int(k * k_factor + 0.5)


def _formula(space: Space) -> int:
    if space.metric == "ip":
        return kernels.INNER_PRODUCT
    if space.matrix is None:
        return kernels.L2 if space.metric == "l2" else kernels.COSINE
    return kernels.MAPPED_L2 if space.metric == "l2" else kernels.MAPPED_COSINE


class RerankStore:
    """The row layout is in `kernels/rerank.py`. Rows loaded from a file stay where they are."""

    def __init__(self, kind: str, space: Space, centre: Array) -> None:
        self.kind, self.space, self.centre = kind, space, centre
        self._dtype, self._d = VALUE_TYPES[kind], len(centre)
        self._values_end = self._d * self._dtype.itemsize
        self._formula = _formula(space)
        self._has_length = self._formula not in (kernels.L2, kernels.INNER_PRODUCT)
        self.row_bytes = self._values_end + 8 * (kind != "float32") + 4 * self._has_length
        self._base = np.empty((0, self.row_bytes), np.uint8)
        self._tail = Growable(np.empty((0, self.row_bytes), np.uint8))

    def __len__(self) -> int:
        return len(self._base) + len(self._tail)

    @property
    def is_mapped(self) -> bool:
        return is_mapped(self._base)

    def emptied(self, space: Space | None = None) -> Self:
        return type(self)(self.kind, space or self.space, self.centre)

    def copy(self) -> Self:
        """Shares the rows so far, which never change."""
        other = self.emptied()
        other._base, other._tail = self._base, Growable(self._tail.values)
        return other

    def encode(self, x: Array) -> Array:
        """uint8 (n, row_bytes)."""
        rows, end = np.empty((len(x), self.row_bytes), np.uint8), self._values_end
        if self.kind == "sq8":
            quantize_rows(writable(x), self.centre, rows)
        elif self.kind == "float32":
            rows[:, :end] = x.view(np.uint8)
        else:  # a power of two brings each row into float16's range, whatever its units
            shifted = x - self.centre
            exponents = np.maximum(np.frexp(np.abs(shifted).max(axis=1, keepdims=True))[1] - 15, -120)
            scaled = np.ldexp(shifted, -exponents)
            rows[:, :end].view(self._dtype)[:] = scaled * (np.abs(scaled) >= _LEAST_NORMAL_HALF)
            self._fields(rows)[:, :2] = np.ldexp(np.arange(2, dtype=np.float32), exponents)
        return self._with_lengths(rows)

    def convert(self, rows: Array) -> Array:
        """Rows of a store of the same kind and centre, made for another space. No value is rounded again."""
        converted, shared = (
            np.empty((len(rows), self.row_bytes), np.uint8),
            self.row_bytes - 4 * self._has_length,
        )
        converted[:, :shared] = rows[:, :shared]
        return self._with_lengths(converted)

    def _with_lengths(self, rows: Array) -> Array:
        if self._has_length:
            self._fields(rows)[:, -1] = self.space.lengths(self.decode(rows))
        return rows

    def _fields(self, rows: Array) -> Array:
        return rows[:, self._values_end :].view("<f4")

    def decode(self, rows: Array) -> Array:
        x = rows[:, : self._values_end].view(self._dtype).astype(np.float32)
        if self.kind != "float32":
            fields = self._fields(rows)
            x *= fields[:, 1:2]
            x += fields[:, :1]
            x += self.centre
        return x

    def rounding_steps(self, rows: Array) -> Array:
        """The spacing of the values that each row can hold; 0 where it is exact or nearly so."""
        steps = self._fields(rows)[:, 1] if self.kind == "sq8" else np.zeros(len(rows), np.float32)
        return np.where(steps == 1, np.float32(0), steps)

    def check_codes(self, rows: Array) -> None:
        with np.errstate(all="ignore"):
            checks.vectors(self.decode(rows), name="the codes' rerank vectors")
        if not np.isfinite(self._fields(rows)).all():
            raise ValueError("the codes' rerank vectors have a length that is not finite")

    def append(self, rows: Array) -> None:
        """An empty store keeps the array itself."""
        if not len(self):
            self._base = rows
        else:
            self._tail.append(rows)

    def truncate(self, count: int) -> None:
        self._base = self._base[:count]
        self._tail.truncate(count - len(self._base))

    def codes(self, rows: Array) -> Array:
        """The stored bytes of these rows."""
        split, tail = len(self._base), self._tail.values
        if not (split and len(tail)):
            return (self._base if split else tail).take(rows, axis=0)
        result, early = np.empty((len(rows), self.row_bytes), np.uint8), rows < split
        result[early], result[~early] = self._base[rows[early]], tail[rows[~early] - split]
        return result

    @property
    def for_kernel(self) -> kernels.Vectors:
        """Valid until the store changes."""
        return kernels.Vectors(
            base=self._base,
            tail=self._tail.values,
            value_bytes=self._dtype.itemsize,
            formula=self._formula,
            centre=self.centre,
            origin=self.space.origin,
        )

    @cached_property
    def queries(self) -> PerThread[kernels.Query]:
        """Working space for scoring rows."""
        return PerThread(partial(kernels.Query.of_dimension, self._d))

    def model(self) -> Tree:
        return {"centre": self.centre, "kind": self.kind}

    def content(self, live: Array) -> Tree:
        """Removed rows are saved as zeros."""
        return {"rows": Stream(np.uint8, (len(self), self.row_bytes), self._chunks(live))}

    def _chunks(self, live: Array) -> Iterator[Array]:
        step = _CHUNK_BYTES // self.row_bytes + 1
        for part, keep in (
            (self._base, live[: len(self._base)]),
            (self._tail.values, live[len(self._base) :]),
        ):
            for start in range(0, len(part), step):
                rows, kept = part[start : start + step], keep[start : start + step]
                yield rows if kept.all() else rows * kept[:, None]

    @classmethod
    def restore(cls, model: Tree, content: Tree, kind: str, space: Space, count: int) -> Self:
        """`kind` may be "auto", for whichever the model names."""
        store = cls(
            model["kind"] if kind == "auto" else kind,
            space,
            array_field(model, "centre", np.float32, len(space.origin)),
        )
        store._base = array_field(content, "rows", np.uint8, count, store.row_bytes)
        return store
