"""Transformed Anti-Sparse Hashing (Wang, Liu, Huang, Wang and Chang), as an estimator."""

import dataclasses
from typing import Any, Self

import numpy as np

from ...base import checks, progress
from ...base.arrays import Array, sample_rows, typical_rows
from ...base.parallel import map_rows, serial_blas
from ...storage import File, Tree, array_field, read_tree, write_tree
from . import start as tash_start
from .model import LEAST_SCALE, MAX_STEPS, TashModel
from .training import CHUNK_ROWS, Training, product

_KIND = "TASH encoder"
_LEAST_TRAINING_STEPS = 6


class NotFittedError(ValueError, AttributeError):
    """Has the bases of scikit-learn's error, so that `hasattr` sees no fitted attributes before `fit`."""


@dataclasses.dataclass(eq=False)
class TASH:
    """Learns binary codes whose Hamming distances follow Euclidean ones.

    A vector x is centred, scaled and coded by the signs of the a that minimises ½‖Da − Px‖² + λ‖a‖∞.

    nbits: the code length c, a multiple of 8.
    dim: the rows d of P and D, at most the data's dimension. None follows the data's spectrum.
    lam: λ, for data of unit mean square norm. None follows `nbits` and the energy that P keeps.
    beta: how firmly P is held to keeping the data's energy. As in the paper, 0 means a fixed PCA.
    rounds: passes over the A, D, P and Q steps.
    rotations: ITQ iterations on the starting frame. None takes fewer for longer codes; 0 leaves it random.
    learn_dictionary, learn_transform: False keeps D, or P, at its start.
    steps: solver steps per vector. None takes 2, or 4 above 128 bits.
    max_rows: `fit` samples this many rows; None uses all. Extreme outliers are left out.

    `fit` sets `projection_` (P), `dictionary_` (D), `anchor_` (Q), `mean_`, `scale_`, `dim_`, `lam_`,
    `n_features_in_` and `objective_`, the value of the paper's (6) per row after each round.
    """

    nbits: int
    _: dataclasses.KW_ONLY
    dim: int | None = None
    lam: float | None = None
    beta: float = 5.0
    rounds: int = 2
    rotations: int | None = None
    learn_dictionary: bool = True
    learn_transform: bool = True
    steps: int | None = None
    max_rows: int | None = 20_000
    seed: int = 0

    def __post_init__(self) -> None:
        self._checked_params()

    @classmethod
    def paper(cls, nbits: int, **changes: Any) -> Self:
        """The paper's setting: d = c, λ = 5c/128, β = 5, ten rounds on every row from a random frame."""
        published: dict[str, Any] = {
            "dim": nbits,
            "lam": 5 * checks.nbits(nbits) / 128,
            "beta": 5.0,
            "rounds": 10,
        }
        published |= {"rotations": 0, "steps": 30, "max_rows": None}
        return cls(nbits, **(published | changes))

    def fit(self, x: Any, y: Any = None) -> Self:
        """Learn from the (n, p) rows of `x`; `y` is ignored."""
        settings = type(self)(**self._checked_params())
        x = checks.vectors(x)
        if not len(x):
            raise ValueError("fit needs at least one row")
        with serial_blas():
            self._adopt(_learn(settings, x))
        return self

    def transform(self, x: Any) -> Array:
        """The anti-sparse solutions: float32 (n, nbits)."""
        model = self._fitted()
        return map_rows(lambda rows: model.solve(rows).values(), self._rows(x), CHUNK_ROWS, "Encoding")

    def encode(self, x: Any) -> Array:
        """Their signs, lowest bit first, as FAISS's binary indexes take them: uint8 (n, nbits / 8)."""
        return map_rows(self._fitted().encode, self._rows(x), CHUNK_ROWS, "Encoding")

    def fit_transform(self, x: Any, y: Any = None) -> Array:
        return self.fit(x).transform(x)

    def save(self, file: File) -> None:
        """Write a checksummed Arrow file; a path is replaced atomically."""
        learned = {"model": self._fitted().tree(), "anchor": self.anchor_, "objective": self.objective_}
        write_tree(file, _KIND, {"params": self._checked_params(), **learned})

    @classmethod
    def load(cls, file: File) -> Self:
        return read_tree(file, _KIND, lambda tree: cls(**tree["params"])._adopt(tree))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change settings for the next `fit`."""
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"TASH has no parameter {', '.join(sorted(unknown))}")
        dataclasses.replace(self, **params)  # refuses bad values before anything changes
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags  # only scikit-learn calls this

        return Tags(None, TargetTags(required=False), TransformerTags(preserves_dtype=["float32"]))

    def _checked_params(self) -> dict[str, Any]:
        """The settings as plain Python values."""

        def optional(check: Any, name: str, least: float, most: float) -> Any:
            return None if getattr(self, name) is None else check(getattr(self, name), name, least, most)

        return {
            "nbits": checks.nbits(self.nbits),
            "dim": optional(checks.integer, "dim", 1, checks.MAX_D),
            "lam": optional(checks.real, "lam", 0, 1e9),
            "beta": checks.real(self.beta, "beta", 0, 1e9),
            "rounds": checks.integer(self.rounds, "rounds", 0),
            "rotations": optional(checks.integer, "rotations", 0, MAX_STEPS),
            "learn_dictionary": bool(self.learn_dictionary),
            "learn_transform": bool(self.learn_transform),
            "steps": optional(checks.integer, "steps", 0, MAX_STEPS),
            "max_rows": optional(checks.integer, "max_rows", 1, checks.MAX_ROWS),
            "seed": checks.integer(self.seed, "seed", 0),
        }

    def _adopt(self, tree: Tree) -> Self:
        model = TashModel(tree["model"])
        anchor = array_field(tree, "anchor", np.float32, *model.projection.shape)
        objective = array_field(tree, "objective", np.float64, None)
        self.model_, self.anchor_, self.objective_ = model, anchor, objective
        self.projection_, self.dictionary_, self.lam_ = model.projection, model.dictionary, model.lam
        self.mean_, self.scale_ = model.mean, model.scale
        self.dim_, self.n_features_in_ = model.projection.shape
        return self

    def _fitted(self) -> TashModel:
        if not hasattr(self, "model_"):
            raise NotFittedError("this TASH is not fitted yet; call fit first")
        return self.model_

    def _rows(self, x: Any) -> Array:
        return checks.vectors(x, self.n_features_in_)


def _learn(settings: TASH, x: Array) -> Tree:
    rng, nbits = np.random.default_rng(settings.seed), settings.nbits
    sample = typical_rows(sample_rows(x, settings.max_rows or len(x), rng))
    mean = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = sample - mean
    spread = float(np.sqrt(np.einsum("ij,ij->", centred, centred, dtype=np.float64) / len(sample)))
    scale = max(spread, LEAST_SCALE) if spread else 1.0
    centred /= scale

    most = min(settings.dim or nbits, x.shape[1])
    axes, energies = tash_start.principal_axes(centred, most, rng)
    few = len(sample) <= most  # their spectrum says little about the rows to come
    dim = most if settings.dim or few else min(most, tash_start.useful_axes(energies, nbits))
    lam = tash_start.usual_lam(energies[:dim] / len(sample), nbits) if settings.lam is None else settings.lam
    rotated = product(centred, axes)
    del centred
    frame = tash_start.starting_frame(rotated[:, :dim], nbits, settings.rotations, rng)

    training, objective = Training(rotated, energies, frame, lam, settings.beta), []
    encoding_steps = (2 if nbits <= 128 else 4) if settings.steps is None else settings.steps
    steps = max(encoding_steps // 3, _LEAST_TRAINING_STEPS)  # each round goes on from the last
    for _ in progress.rounds("Training TASH", settings.rounds):
        training.update_codes(steps)
        if settings.learn_dictionary:
            training.update_dictionary()
        if settings.learn_transform and settings.beta:
            training.update_projection()
            training.update_anchor()
        objective.append(training.objective())
    gain, start = training.encoder_matrices(steps)
    matrices = {"projection": training.projection @ axes.T, "dictionary": training.dictionary}
    model = {name: matrix.astype(np.float32, order="C") for name, matrix in matrices.items()}
    model |= {"mean": mean, "gain": gain, "start": start}
    return {
        "model": model | {"scale": scale, "lam": lam, "penalty": training.penalty, "steps": encoding_steps},
        "anchor": (training.anchor @ axes.T).astype(np.float32),
        "objective": np.array(objective, np.float64),
    }
