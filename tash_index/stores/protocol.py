"""What the index asks of a store of codes.

A store holds one trained model and numbers its rows 0, 1, 2... in order of arrival. It sees checked
float32 vectors in the learned space, already of unit length (or zero) for cosine. Its *scores* always
ascend: the squared distance for "l2", minus the inner product for "ip" and "cosine".

The index locks: methods that change a store run alone, the others from many threads at once.
"""

from typing import Any, Literal, NamedTuple, Protocol, Self

from ..base.arrays import Array
from ..base.metrics import Metric
from ..storage import Tree


class Layout(NamedTuple):
    """The choices that are fixed when an index is created."""

    d: int
    nbits: int
    metric: Metric
    nlist: int | Literal["auto"] | None = None
    nhash: int | None = None
    rerank: str | None = None
    seed: int = 0


class Store(Protocol):
    @staticmethod
    def code_size(layout: Layout) -> int:
        """Bytes in a standalone code: the `nbits / 8` code bytes first, then whatever else a row needs."""

    @classmethod
    def train(cls, layout: Layout, x: Array, expected_rows: int) -> Self:
        """An empty store with a model learned from one or more rows; samples `x` if it is large."""

    def encode(self, x: Array) -> Array:
        """uint8 (n, code_size), on the calling thread. A row's code does not depend on its batch."""

    def check_codes(self, codes: Array) -> None:
        """Raise ValueError unless `encode` could have made these uint8 (n, code_size) codes."""

    def decode(self, codes: Array) -> Array:
        """float32 (n, d) approximations of the vectors."""

    def score_offsets(self, codes: Array) -> Array:
        """float32 (n,): what a search adds to the exact score of each decoded vector."""

    def misfit(self, codes: Array) -> float:
        """These rows' squared distance from the model, as a multiple of its training rows'."""

    def append(self, codes: Array) -> None:
        """Add rows: all of them or, on an error, none."""

    def remove(self, rows: Array) -> None:
        """Never return these distinct, live int64 rows again. The other rows keep their numbers."""

    def codes(self, rows: Array) -> Array:
        """The standalone codes of live int64 rows."""

    def emptied(self) -> Self:
        """A new store with the same model and no rows."""

    def restrict(self, rows: Array) -> Any:
        """Prepare a filter for `search` from distinct, live int64 rows. Valid until the store changes."""

    def search(self, queries: Array, k: int, effort: int, allowed: Any, ranked: bool) -> tuple[Array, Array]:
        """float32 scores and int64 rows, each (n, k), on the calling thread.

        `k` is between 1 and the number of live, allowed rows, and exactly `k` are found. `effort` is
        `nprobe` or `nflip`; `allowed` is None or comes from `restrict`. Unless `ranked`, a rerank
        follows, so rows may come in any order and scores may be rough.
        """

    def model(self) -> Tree:
        """What training learned. Stores with equal models can exchange codes."""

    def content(self) -> Tree:
        """The rows, for saving without a second copy."""

    @classmethod
    def restore(cls, layout: Layout, model: Tree, content: Tree, live: Array) -> Self:
        """The saved store; `live` is a bool per row. Raises ValueError on anything unsafe for a kernel."""
