"""Spans and records, which extend numba."""

import ast
import pickle
import re

import numpy as np
import pytest
from support import ROOT

from tash_index.base.arrays import Array
from tash_index.kernels.simd.compiler import jit
from tash_index.kernels.simd.records import Record, array
from tash_index.kernels.simd.spans import span


class Inner(Record):
    cube: Array = array(np.int16, 3)
    weight: float


class Outer(Record):
    flag: bool
    inner: Inner
    absent: Array = array(np.float32)
    count: int


@jit
def _use(outer, out):
    cube = outer.inner.cube
    outer.count += len(outer.absent) + 1
    line = span(out)[1:]
    line[0] = cube[1, 2, 3] * outer.inner.weight
    line[1] = cube[1][1:2][0, 1] + cube.shape[2] * len(cube[0, 0][2:99])
    line[2] = outer.count if outer.flag else -1


def test_a_kernel_reads_and_writes_a_record():
    cube, out = np.arange(24, dtype=np.int16).reshape(2, 3, 4), np.zeros(4)
    cube.flags.writeable = False
    outer = Outer(flag=True, inner=Inner(cube=cube, weight=0.5), count=6)
    _use(outer, out)
    _use(outer, out)
    assert out.tolist() == [0, 11.5, 17 + 4 * 2, 8]
    _use(outer.replace(flag=False), out)
    assert out[3] == -1


@pytest.mark.parametrize(
    "cube", [np.zeros((1, 1, 1)), np.zeros(3, "i2"), np.zeros((2, 2, 4), "i2")[:, :, ::2]]
)
def test_a_record_refuses_an_array_that_a_kernel_would_misread(cube):
    with pytest.raises(TypeError, match="cube must be contiguous int16"):
        Inner(cube=cube)


def test_a_record_is_not_pickled():
    with pytest.raises(TypeError, match="addresses"):
        pickle.dumps(Inner())


def test_scratch_arrays_outlive_their_spans():
    checked = 0
    for path in (ROOT / "tash_index" / "kernels").glob("*.py"):
        for function in ast.parse(path.read_text("utf-8")).body:
            source = ast.unparse(function)
            for name in re.findall(r"(\w+) = scratch\(", source):
                if f"span({name})" in source:
                    checked += 1
                    ending = source.splitlines()[-2 if source.endswith("return DONE") else -1]
                    assert re.search(rf"keep_alive\(.*\b{name}\b", ending), (path.name, name)
    assert checked
