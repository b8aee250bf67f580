"""The small kernels against plain NumPy, and the vector layer on other instruction sets."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import ir

from tash_index.encoder.lists.centroids import Centroids
from tash_index.encoder.lists.frame import Frame
from tash_index.encoder.lists.int7 import Int7
from tash_index.kernels import select
from tash_index.kernels.matmul import FixedMatrix
from tash_index.kernels.norms import log_polar, normalise
from tash_index.kernels.simd import instructions
from tash_index.kernels.simd.compiler import jit
from tash_index.kernels.simd.spans import span
from tash_index.operations.exact import exact_neighbours


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1, 1), (5, 3, 200), (103, 70, 33)])
def test_fixed_matrix(rows, depth, columns):
    x, matrix = normal(rows, depth), normal(depth, columns, seed=1)
    product = FixedMatrix(matrix).apply(x)
    np.testing.assert_allclose(product, x @ matrix, atol=1e-4)
    np.testing.assert_array_equal(product, np.vstack([FixedMatrix(matrix).apply(row[None]) for row in x]))


def test_lengths_and_log_polar():
    x = normal(4, 37) * np.float32([[1], [1e-25], [1e14], [0]])
    units, lengths = np.empty_like(x), np.empty(4, np.float32)
    normalise(x, units, lengths)
    true = np.linalg.norm(x.astype(float), axis=1)
    np.testing.assert_allclose(lengths, true, rtol=1e-6)
    np.testing.assert_allclose(units, x / np.where(true, true, 1)[:, None], atol=1e-6)
    polar, floored = np.empty((4, 41), np.float32), np.maximum(true, 0.5)[:, None]
    log_polar(x, 0.5, polar)
    np.testing.assert_allclose(polar, np.hstack([x / floored, np.log(floored).repeat(4, 1) / 2]), atol=1e-5)


@jit
def _offer_in_two(best, values, middle, k, spare):
    select.clear(best, k, spare)
    rest = values[middle : middle + select.SLACK].copy()
    select.offer(best, span(values), select.ZERO, middle)
    values[middle : middle + select.SLACK] = rest
    select.offer(best, span(values), middle, len(values) - select.SLACK)
    return best.count


_report_best = jit(lambda *arguments: select.report_best(*arguments))
_VALUES = st.lists(
    st.sampled_from([0.0, 1.0, np.nan, np.inf])
    | st.floats(width=32, min_value=-(2.0**100), max_value=2.0**100),
    min_size=1,
    max_size=300,
)


def _best(values, k):
    order = np.argsort(values, kind="stable")[:k]
    return order[np.isfinite(values[order])]


@given(_VALUES, st.integers(1, 70), st.sampled_from([0, 5]), st.sampled_from([1, 40]))
def test_shortlist(values, k, spare, repeats):
    values = np.tile(np.float32(values), repeats)
    values = np.pad(values, (0, -len(values) % select.LANES), constant_values=np.nan)
    best = select.Shortlist.of_at_most(k)
    middle = len(values) // 3 // select.LANES * select.LANES
    found = _offer_in_two(best, np.pad(values, (0, select.SLACK), constant_values=-1), middle, k, spare)
    expected = _best(values, k)
    assert len(expected) <= found <= k + spare and set(expected) <= set(best.labels[:found])
    np.testing.assert_array_equal(best.values[:found], values[best.labels[:found]])


@given(_VALUES | st.permutations(range(20)), st.integers(1, 40))
def test_report_best(values, k):
    values, scores, rows = np.float32(values), np.empty(k, np.float32), np.empty(k, np.int64)
    _report_best(np.pad(values, (0, select.SLACK)), np.arange(len(values)), len(values), scores, rows)
    best = _best(values, k)
    assert rows.tolist() == [*best, *[-1] * (k - len(best))]
    np.testing.assert_array_equal(scores[: len(best)], values[best])


@pytest.mark.parametrize("with_basis", [False, True])
def test_projection(with_basis):
    basis = Int7.rounded(np.linalg.qr(normal(75, 32)).Q.T) if with_basis else None
    columns, x = Int7.rounded(normal(64, 32 if with_basis else 75, seed=1)), normal(31, 75, seed=3)
    assert np.abs(Frame(columns, basis, 1.0).project(x) - x @ columns.floats(basis).T).max() < 0.004


@pytest.mark.parametrize("held", ["bytes", "fine", "floats"])
@pytest.mark.parametrize("with_basis", [False, True])
def test_route(held, with_basis):
    d, lists = 75, 50
    basis = Int7.rounded(np.linalg.qr(normal(d, 32)).Q.T) if with_basis else None
    int7 = Int7.rounded(normal(lists, 32 if with_basis else d, seed=lists))
    centred, origin, x = int7.floats(basis), normal(d, seed=2), normal(31, d, seed=3)
    centroids = Centroids(origin, centred if held == "floats" else int7, basis, False, held == "fine")
    x[0] = origin + centred[7]  # so near a centroid that one byte will not do
    found = centroids.routing.nearest(x, 5)[0]

    scores = np.square(centred).sum(axis=1) - 2 * (x - origin) @ centred.T
    errors = np.where(np.arange(31) * (held == "bytes"), 0.5, 0.004)[:, None]
    assert (np.abs(np.take_along_axis(scores, found, 1) - np.sort(scores)[:, :5]) <= 2 * errors).all()
    assert all(len(set(line)) == 5 for line in found.tolist())


def test_byte_sums_cannot_overflow_at_the_largest_dimension():
    d = 16_384
    frame = Frame(Int7.rounded(np.ones((8, d), np.float32)), None, 1.0)
    assert frame.project(np.float32([[1], [-1]]).repeat(d, 1))[:, 0] == pytest.approx([d, -d], 1e-4)


@pytest.mark.parametrize(("d", "nbits"), [(40, 16), (24, 24), (10, 72)])
def test_chosen_bits_follow_error_feedback_and_no_flip_improves_them(d, nbits):
    frame = Frame.rounded(normal(nbits, d) * np.geomspace(0.1, 0.02, nbits)[:, None] / np.sqrt(d) * 3, 0.002)
    columns, units = frame.columns.floats().astype(float), normal(50, d, seed=1) / np.float32(np.sqrt(d))
    bits, gradients = (part[:, :nbits] for part in frame.choose(frame.project(units)))
    np.testing.assert_allclose(gradients, (units - bits @ columns) @ columns.T, atol=1e-4)
    assert (bits * gradients + np.square(columns).sum(axis=1) > -1e-5).all()

    upper = np.linalg.cholesky((columns @ columns.T + frame.ridge * np.eye(nbits))[::-1, ::-1])[::-1, ::-1]
    rest, plain = np.linalg.solve(upper, columns @ units.T).T, np.zeros((50, nbits))
    for j in range(nbits):
        plain[:, j] = np.where(rest[:, j] > 0, 1, -1)
        rest -= plain[:, j, None] * upper[j]
    ours, unflipped = (np.square(units - chosen @ columns).sum(axis=1) for chosen in (bits, plain))
    assert (ours <= unflipped + 1e-5).mean() > 0.9


@pytest.mark.parametrize("metric", ["l2", "ip"])
def test_exact_neighbours(metric):
    x, queries = normal(5000, 9), normal(7, 9, seed=1)
    truth = exact_neighbours(queries, np.array_split(x, 2), 5, metric)
    scores = np.square(x - queries[:, None]).sum(axis=2) if metric == "l2" else -queries @ x.T
    np.testing.assert_array_equal(truth.rows[:, :5], np.argsort(scores)[:, :5])
    np.testing.assert_allclose(truth.scores[:, :5], np.sort(scores)[:, :5], atol=1e-4)
    assert truth.recalls(np.argsort(scores)[:, 2:7], 5).tolist() == [0.6] * 7


@pytest.mark.parametrize(
    ("triple", "features", "expected"),
    [
        ("aarch64-unknown-linux-gnu", "+neon", ["tbl"]),
        ("x86_64-unknown-linux-gnu", "+ssse3", ["pshufb", "pmaddubsw"]),
        ("x86_64-unknown-linux-gnu", "+avx2", ["vpshufb", "vpmaddubsw", "ymm"]),
        ("x86_64-unknown-linux-gnu", "+avx2,+avxvnni", ["vpdpbusd", "ymm"]),
        ("x86_64-unknown-linux-gnu", "+avx512f,+avx512bw", ["vpshufb", "vpmaddubsw", "zmm"]),
        ("x86_64-unknown-linux-gnu", "+avx512f,+avx512bw,+avx512vnni", ["vpdpbusd", "zmm"]),
    ],
)
def test_each_instruction_set_gets_its_own_instructions(triple, features, expected):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this build of LLVM cannot compile for {triple}")
    data, totals = ir.VectorType(instructions.I8, 64), ir.VectorType(instructions.I32, 16)
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(totals, [totals, data, data]), "both")
    builder, target = (
        ir.IRBuilder(function.append_basic_block()),
        instructions.instruction_set(triple, features),
    )
    found = instructions.emit_lookup(builder, target, *function.args[1:])
    builder.ret(instructions.emit_quad_products(builder, target, function.args[0], found, function.args[1]))
    module.triple = triple
    assembly = machine.emit_assembly(llvm.parse_assembly(str(module)))
    assert [name for name in expected if name not in assembly] == []
