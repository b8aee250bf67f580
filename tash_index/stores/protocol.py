"""What the index asks of a store of codes.

A store holds one trained model and numbers its rows 0, 1, 2... in order of arrival. It sees checked
float32 vectors in the learned space, already of unit length (or zero) for cosine. Its *scores* always
ascend: the squared distance for "l2", minus the inner product for "ip" and "cosine".

The index locks: methods that change a store run alone, the others from many threads at once.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from ..base.arrays import Array
from ..base.metrics import Metric
from ..encoder.space import Space
from ..storage import Tree
from .calibration import Calibration
from .rerank import RerankStore

ROWS_SEARCHED_WHOLE = 2048  # a filter that allows no more is searched exhaustively
MOST_COPIES = 3  # of a row's code, each in its own list
BYTES_PER_TASK = 1 << 31  # scanned between two chances for Ctrl-C

# From unchecked queries to the user's distances and ids, or to None unless they are good float32 ones.
DirectCall = Callable[[Any], tuple[Array, Array] | None]


_FLOAT32 = np.dtype(np.float32)


def is_direct(x: Any, shape: tuple[int, int]) -> bool:
    """Whether a kernel can take these queries as they are."""
    return type(x) is np.ndarray and x.dtype is _FLOAT32 and x.shape == shape and x.flags.c_contiguous


class Layout(NamedTuple):
    """The choices that are fixed when an index is created."""

    d: int
    nbits: int
    metric: Metric
    nlist: int | Literal["auto"] | None = None
    nhash: int | None = None
    rerank: str | None = None
    seed: int = 0

    @property
    def manages_lists(self) -> bool:
        """Whether the index chooses its lists, and has the vectors with which to change them later."""
        return self.nlist == "auto" and self.rerank is not None


class Settings(NamedTuple):
    """What the user has set of `SearchParameters`. None leaves the choice to the store."""

    nprobe: int | None = None
    k_factor: float | None = None
    nflip: int | None = None
    target_recall: float | None = None


class Surroundings(NamedTuple):
    """What a search needs of the collection that holds a store."""

    space: Space
    vectors: RerankStore | None
    live_rows: int
    ids: Array | None  # int32 or int64 (rows,), unless the ids are the rows
    calibration: Calibration


class Order(Protocol):
    """All the live rows in an order, such as by time, of which many filters each allow one run."""

    unpaid: int  # rows that a store should prepare run by run, before it prepares them all
    prepared: Any  # the store's own form, or None

    @property
    def members(self) -> Array:
        """Contiguous int32."""

    def start_of(self, run: Array) -> int:
        """The place among the `members` of a run's first live row."""


class Rows(Protocol):
    """The live rows that a filter allows, one or more."""

    count: int
    mask: Array | None  # a bool per row, if that is how they were given
    run: tuple[Order, Array] | None  # an order in which they lie together, and their run of it

    @property
    def rows(self) -> Array:
        """int64, ascending."""

    @property
    def members(self) -> Array:
        """The same as contiguous int32, in any order."""


class Searcher(Protocol):
    """Finds the best rows, reranked if there are vectors. Valid until the collection changes.

    `k` is between 1 and the number of allowed rows, and exactly `k` are found. `allowed` is None or comes
    from `restrict`.
    """

    def restrict(self, allowed: Rows) -> Any:
        """Prepare a filter. The result has `nbytes`."""

    def search(self, mapped: Array, k: int, settings: Settings, allowed: Any) -> tuple[Array, Array]:
        """float32 scores and int64 rows, each (n, k), for (n, d) queries in the space, on this thread."""

    def direct_call(self, count: int, k: int, settings: Settings, allowed: Any) -> DirectCall | None:
        """For `count` queries under no learned map; None if there is no quicker way than `search`."""

    def queries_per_task(self, k: int, settings: Settings, allowed: Any) -> int:
        """How many queries take a fraction of a second, so that Ctrl-C need not wait longer."""


class Store(Protocol):
    code_size: int  # bytes in a standalone code: the `nbits / 8` code bytes, then whatever else a row needs
    nlist: int  # 0 if it has no lists
    default_k_factor: float

    @property
    def rows_scanned(self) -> int:
        """By all searches so far; 0 if the store does not count them."""

    @staticmethod
    def least_code_size(layout: Layout) -> int:
        """The `code_size` of a store that holds each row once."""

    @classmethod
    def train(cls, layout: Layout, x: Array, expected_rows: int) -> Self:
        """An empty store with a model learned from one or more rows; samples `x` if it is large."""

    def encode(self, x: Array) -> Array:
        """uint8 (n, code_size), on the calling thread. A row's code does not depend on its batch."""

    def check_codes(self, codes: Array) -> None:
        """Raise ValueError unless `encode` could have made these uint8 (n, code_size) codes."""

    def decode(self, codes: Array) -> Array:
        """float32 (n, d) approximations of the vectors."""

    def decode_row(self, row: int) -> Array:
        """float32 (d,): `decode` of one live row."""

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

    def effort(self, settings: Settings) -> int:
        """`nprobe` or `nflip`, whichever the store uses, with its default and its limit; else 0."""

    def searcher(self, around: Surroundings) -> Searcher: ...

    def model(self) -> Tree:
        """What training learned. Stores with equal models can exchange codes."""

    def content(self) -> Tree:
        """The rows, for saving without a second copy."""

    @classmethod
    def restore(cls, layout: Layout, model: Tree, content: Tree, live: Array) -> Self:
        """The saved store; `live` is a bool per row. Raises ValueError on anything unsafe for a kernel."""
