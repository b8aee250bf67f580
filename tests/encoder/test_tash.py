import io
import pickle

import faiss
import numpy as np
import pytest
from scipy.optimize import minimize

from tash_index.base.parallel import serial_blas
from tash_index.encoder.tash import TASH, antisparse
from tash_index.encoder.tash import start as tash_start
from tash_index.encoder.tash.training import Training
from tash_index.storage import BadFileError, equal_trees


def steep(rows, p=40, seed=0):
    return (np.random.default_rng(seed).standard_normal((rows, p)) / np.sqrt(np.arange(1, p + 1))).astype(
        "f4"
    )


def ill_conditioned(dim, nbits, condition, rng):
    left, _, right = np.linalg.svd(rng.standard_normal((dim, nbits)), full_matrices=False)
    return (left * np.geomspace(2, 2 / condition, len(right)) @ right).astype("f4")


def solve(dictionary, targets, lam, steps):
    penalty = antisparse.usual_penalty(targets, dictionary.shape[1], lam)
    solver = antisparse.Solver(dictionary, antisparse.gain_matrix(dictionary, penalty), lam, penalty)
    return solver.solve(targets, np.zeros((len(targets), dictionary.shape[1]), "f4"), steps)


def cost(dictionary, a, target, lam):
    return np.sum((dictionary.astype("f8") @ a - target) ** 2) / 2 + lam * np.abs(a).max()


@serial_blas()
def quadratic_program(dictionary, target, lam):
    """Problem (7) as min ½‖Da − z‖² + λt subject to −t ≤ a ≤ t."""
    wide, nbits = dictionary.astype("f8"), dictionary.shape[1]
    bounds = np.c_[np.vstack([np.eye(nbits), -np.eye(nbits)]), np.ones(2 * nbits)]

    def value_and_slope(v):
        error = wide @ v[:-1] - target
        return error @ error / 2 + lam * v[-1], np.append(wide.T @ error, lam)

    limits = {"type": "ineq", "fun": lambda v: bounds @ v, "jac": lambda v: bounds}
    options = {"ftol": 1e-13, "maxiter": 1000}
    start = np.zeros(nbits + 1)
    return minimize(value_and_slope, start, jac=True, method="SLSQP", constraints=limits, options=options).x[
        :-1
    ]


@pytest.mark.parametrize(("dim", "nbits"), [(8, 24), (24, 24), (40, 16), (20, 40)])
@pytest.mark.parametrize("condition", [70, 2500])
@pytest.mark.parametrize("lam", [0.05, 1.0])
def test_solver_agrees_with_a_quadratic_program(dim, nbits, condition, lam):
    rng = np.random.default_rng(dim)
    dictionary, targets = ill_conditioned(dim, nbits, condition, rng), rng.standard_normal((3, dim), "f4")
    for target, found in zip(targets, solve(dictionary, targets, lam, 20_000).values(), strict=True):
        exact = quadratic_program(dictionary, target, lam)
        assert cost(dictionary, found, target, lam) == pytest.approx(
            cost(dictionary, exact, target, lam), 1e-4
        )
        assert np.allclose(found, exact, atol=0.02 * np.abs(exact).max() + 1e-6)


def test_a_zero_solution_keeps_the_signs_of_the_correlations():
    rng = np.random.default_rng(0)
    dictionary, targets = ill_conditioned(8, 16, 10, rng), rng.standard_normal((20, 8), "f4")
    correlations = targets @ dictionary
    lam = float(np.median(np.abs(correlations).sum(1)))
    solution, small = solve(dictionary, targets, lam, 300), np.abs(correlations).sum(1) <= lam
    assert np.array_equal(~solution.values().any(axis=1), small)
    assert np.array_equal(solution.state[small] > 0, correlations[small] > 0)


@pytest.mark.parametrize("dim", [4, 12, 24])
def test_relaxed_spread_property(dim):
    """At least c − t + 1 entries are extreme, and a generic dictionary has t = d."""
    x = steep(500)
    a = np.abs(TASH(32, dim=dim, lam=0.5, steps=20_000, max_rows=48).fit(x).transform(x[:24]))
    peaks = a.max(axis=1, keepdims=True)
    assert (peaks > 0).all() and (a < 0.99 * peaks).any()
    assert (a >= (1 - 1e-4) * peaks).sum(axis=1).min() >= 32 - dim + 1


def test_spread_follows_the_rank_of_a_dictionary_that_is_not_a_frame():
    rng = np.random.default_rng(0)
    dictionary = (rng.standard_normal((40, 5)) @ rng.standard_normal((5, 24)) / 15).astype("f4")
    a = np.abs(solve(dictionary, rng.standard_normal((20, 40), "f4"), 0.1, 3000).values())
    assert (a >= (1 - 1e-4) * a.max(axis=1, keepdims=True)).sum(axis=1).min() >= 24 - 5 + 1


def training(dim=12, nbits=72):
    rng, x = np.random.default_rng(0), steep(400) / 2
    axes, energies = tash_start.principal_axes(x, dim, rng)
    return Training((x @ axes).astype("f4"), energies, tash_start.tight_frame(dim, nbits, rng), 1.0, 5.0)


def equation_6(t, anchor=None):
    x, a, p, q = t.x.T.astype("f8"), t.codes.T, t.projection, t.anchor if anchor is None else anchor
    coding = np.sum((t.dictionary @ a - p @ x) ** 2) / 2 + t.lam * np.abs(a).max(axis=0).sum()
    return (coding + t.beta / 2 * (np.sum((q.T @ p @ x - x) ** 2) + np.sum((p - q) ** 2))) / x.shape[1]


@pytest.mark.parametrize(("dim", "nbits"), [(12, 72), (16, 16), (24, 8)])
def test_each_step_lowers_the_objective(dim, nbits):
    t = training(dim, nbits)
    values = [equation_6(t)]
    for step in [lambda: t.update_codes(2), t.update_dictionary, t.update_projection, t.update_anchor] * 5:
        step()
        values.append(equation_6(t))
        assert t.objective() == pytest.approx(values[-1], 1e-5)
    assert (np.diff(values) < 0).all()


def test_dictionary_step_meets_the_optimality_conditions():
    t = training(16, 24)
    t.update_codes(20)
    t.update_dictionary(sweeps=300)
    pull = (t.targets - t.codes @ t.dictionary.T).T @ t.codes
    multipliers, lengths = (pull * t.dictionary).sum(axis=0), np.linalg.norm(t.dictionary, axis=0)
    tolerance = 1e-3 * np.abs(pull).max()
    assert lengths.max() == pytest.approx(1, abs=1e-9)
    assert np.allclose(pull, t.dictionary * multipliers, atol=tolerance) and multipliers.min() > -tolerance
    assert np.allclose(multipliers[lengths < 0.999], 0, atol=tolerance)


def test_projection_step_is_equation_10():
    t = training()
    t.update_codes(5)
    t.update_dictionary()
    x, eye = t.x.T.astype("f8"), np.eye(t.x.shape[1])
    pull = t.dictionary @ t.codes.T @ x.T + t.beta * t.anchor @ (x @ x.T + eye)
    t.update_projection()
    assert np.allclose(t.projection, pull @ np.linalg.inv((1 + t.beta) * x @ x.T + t.beta * eye), atol=1e-5)


def test_anchor_is_orthonormal_and_optimal():
    t, rng = training(), np.random.default_rng(1)
    t.projection = rng.standard_normal(t.projection.shape)
    t.update_anchor()
    assert np.allclose(t.anchor @ t.anchor.T, np.eye(len(t.anchor)))
    for size in np.geomspace(1e-3, 10, 40):
        q, r = np.linalg.qr((t.anchor + size * rng.standard_normal(t.anchor.shape)).T)
        assert equation_6(t, (q * np.sign(r.diagonal())).T) > equation_6(t)


def test_fitted_attributes_in_the_papers_setting():
    model = TASH.paper(32).fit(steep(300))
    assert (model.dim_, model.lam_, model.beta, len(model.objective_)) == (32, 1.25, 5, 10)
    assert (np.diff(model.objective_) < 0).all()
    assert np.linalg.norm(model.dictionary_, axis=0).max() <= 1 + 1e-6
    assert np.allclose(model.anchor_ @ model.anchor_.T, np.eye(32), atol=1e-5)


@pytest.mark.parametrize("fixed", [{"learn_transform": False}, {"beta": 0}])
def test_fixed_transform_is_pca(fixed):
    x = steep(500)
    axes = np.linalg.svd(x - x.mean(0), full_matrices=False)[2][:8]
    assert np.allclose(np.abs(TASH(16, dim=8, **fixed).fit(x).projection_ @ axes.T), np.eye(8), atol=1e-3)
    assert not np.allclose(np.abs(TASH(16, dim=8).fit(x).projection_ @ axes.T), np.eye(8), atol=1e-3)


def test_fixed_dictionary_stays_a_tight_frame():
    frame = TASH(16, dim=8, learn_dictionary=False).fit(steep(200)).dictionary_
    assert np.allclose(frame @ frame.T, np.eye(8), atol=1e-5)


def test_default_dimension_follows_the_spectrum():
    x = np.random.default_rng(0).standard_normal((500, 100), "f4")
    assert TASH(32).fit(x).dim_ == 32
    x[:, 10:] *= 0.01
    assert TASH(32).fit(x).dim_ == 10


def test_fast_encoder_is_close_to_the_exact_one():
    x = steep(2000)
    model = TASH(32).fit(x)
    fast = model.transform(x[:300])
    assert np.array_equal(
        np.packbits(fast > 0, axis=1, bitorder="little")[fast.any(1)], model.encode(x[:300])[fast.any(1)]
    )
    exact = solve(
        model.dictionary_, (x[:300] - model.mean_) / model.scale_ @ model.projection_.T, model.lam_, 500
    )
    assert np.mean((fast > 0) != (exact.values() > 0)) < 0.03


def test_batches_and_threads_change_nothing():
    x, threads = steep(5000), faiss.omp_get_max_threads()
    try:
        models = []
        for count in (1, 3):
            faiss.omp_set_num_threads(count)
            models.append(TASH(40, rotations=3).fit(x))
        together = models[1].transform(x)
    finally:
        faiss.omp_set_num_threads(threads)
    assert equal_trees(models[0].model_.tree(), models[1].model_.tree())
    for part in (slice(0, 1), slice(4999, 5000), slice(955, 986)):
        assert np.array_equal(models[0].transform(x[part]), together[part])


@pytest.mark.parametrize(("rows", "p", "nbits"), [(1, 1, 8), (1, 50, 16), (5, 300, 64), (200, 3, 512)])
def test_any_shape(rows, p, nbits):
    model = TASH(nbits).fit(steep(rows, p))
    assert np.isfinite(model.transform(steep(7, p, seed=1))).all()
    assert model.encode(np.empty((0, p))).shape == (0, nbits // 8)
    assert len(np.unique(model.encode(steep(50, p, seed=1)), axis=0)) > 1


def test_saving_and_pickling():
    x, file = steep(200), io.BytesIO()
    model = TASH(np.int64(24), dim=np.int32(9), lam=np.float32(0.5)).fit(x)
    model.save(file)
    for copy in (TASH.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        assert np.array_equal(copy.transform(x), model.transform(x))
        assert np.array_equal(copy.objective_, model.objective_)
    with pytest.raises(BadFileError):
        TASH.load(io.BytesIO(file.getvalue()[:-1]))


def test_scikit_learn_clones_and_pipelines():
    base, pipeline = pytest.importorskip("sklearn.base"), pytest.importorskip("sklearn.pipeline")
    x = steep(100)
    piped = base.clone(pipeline.make_pipeline(TASH(16))).set_params(tash__dim=5).fit(x)
    assert np.array_equal(piped.transform(x), TASH(16, dim=5).fit_transform(x))


@pytest.mark.parametrize(
    "bad", [{"nbits": 12}, {"dim": 0}, {"lam": -1}, {"beta": np.nan}, {"rounds": -1}, {"steps": -1}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        TASH(**({"nbits": 16} | bad))
    model = TASH(16)
    with pytest.raises(ValueError, match=next(iter(bad))):
        model.set_params(**bad)
    assert model.get_params() == TASH(16).get_params()


def test_bad_data_is_named():
    with pytest.raises(ValueError, match="not fitted"):
        TASH(8).encode(steep(3))
    with pytest.raises(ValueError, match="at least one row"):
        TASH(8).fit(steep(0))
    with pytest.raises(ValueError, match="NaN"):
        TASH(8).fit([[1, np.nan]])
    with pytest.raises(ValueError, match="dimension 5"):
        TASH(8).fit(steep(9)).encode(steep(3, 5))
