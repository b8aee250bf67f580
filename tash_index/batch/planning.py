"""What a batch build chooses for itself: the training sample, and the layouts worth trying."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..base import checks
from ..base.arrays import Array, held_out_rows
from ..base.metrics import checked_metric
from ..collection.layout import checked_layout, default_nbits, store_class
from ..encoder.space import Space
from ..kernels.blocks import BLOCK
from ..operations.rounding import choose_rerank
from ..search.parameters import checked_target
from ..stores.lists.quantizer import copies_for, flat_nlist, grouped_nlist
from ..stores.protocol import Layout
from ..stores.rerank import VALUE_TYPES, RerankStore
from .identities import Duplicates, checked_duplicates

FILE_OVERHEAD = 12_000  # bytes of Arrow's framing, at most

_STORES = ("ivf", "flat", "multihash")
_LEAST_SAMPLE, _SAMPLE_PER_LIST, _SAMPLE_VALUES = 100_000, 128, 1 << 27
_KEY_BITS = 16  # in each table of the multi-index
_MOST_BITS_PER_VALUE, _MOST_BITS = 4, 2048  # beyond these, longer codes gain little and encode slowly


@dataclass(frozen=True)
class BuildSettings:
    """What the caller wants. None leaves the choice to the build."""

    metric: str = "l2"
    target_recall: float = 0.95
    k: int = 10
    store: Literal["ivf", "flat", "multihash"] = "ivf"
    memory: int | None = None  # the most bytes that the index may take
    nbits: int | None = None
    nlist: int | None = None
    nhash: int | None = None
    rerank: str | None = None  # "none" for codes only
    seed: int = 0
    duplicates: Duplicates = "refuse"  # or the rows of a repeated id to keep

    def __post_init__(self) -> None:
        checked_target(self.target_recall)
        checks.integer(self.k, "k")
        checked_duplicates(self.duplicates)
        if self.memory is not None:
            checks.integer(self.memory, "memory")
        if self.store not in _STORES:
            raise ValueError(f"store must be one of {', '.join(_STORES)}, not {self.store!r}")
        for option, store in (("nlist", "ivf"), ("nhash", "multihash")):
            if getattr(self, option) is not None and self.store != store:
                raise ValueError(f"{option} belongs to the store {store}, not {self.store}")
        self.layout(checks.MAX_D)

    def layout(self, d: int, **choices: Any) -> Layout:
        """With `choices` for whichever of `nbits` and `rerank` are still open."""
        final = replace(self, **choices) if choices else self
        nlist = ("auto" if self.nlist is None else self.nlist) if self.store == "ivf" else None
        nhash = self.nhash
        if self.store == "multihash" and nhash is None:
            nhash = max((final.nbits or default_nbits(d)) // _KEY_BITS, 1)
        rerank = None if final.rerank == "none" else final.rerank
        return checked_layout(d, final.nbits, self.metric, nlist, nhash, rerank, self.seed)


def _lists(layout: Layout, rows: int) -> int:
    if layout.nlist == "auto":
        return round(grouped_nlist(layout, rows) or flat_nlist(layout, rows))
    return min(layout.nlist or 0, rows)


def sample_size(layout: Layout, rows: int) -> int:
    wanted = max(_LEAST_SAMPLE, _SAMPLE_PER_LIST * _lists(layout, rows))
    least = 2 * layout.nlist if isinstance(layout.nlist, int) else 0
    return min(rows, max(min(wanted, _SAMPLE_VALUES // layout.d), least))


def training_rows(layout: Layout, rows: int) -> Array:
    """A uniform sample of all the input, without the rows that tuning will use as fresh queries."""
    size, rng = sample_size(layout, rows), np.random.default_rng(layout.seed)
    if size == rows:
        return np.arange(rows)
    # One row from each of `size` equal stretches: memory follows the sample, not the input.
    bounds = np.arange(size + 1) * rows // size
    chosen = rng.integers(bounds[:-1], bounds[1:])
    return chosen[~np.isin(chosen, held_out_rows(rows))]


def estimated_bytes(layout: Layout, rows: int) -> int:
    """The size of an index of `rows`, without ids or keys."""
    d, code = layout.d, store_class(layout).least_code_size(layout)
    code *= copies_for(layout, rows) if grouped_nlist(layout, rows) else 1
    origin = np.zeros(d, np.float32)
    rerank = RerankStore(layout.rerank, Space(layout.metric, d), origin).row_bytes if layout.rerank else 0
    model = layout.nbits * d + _lists(layout, rows) * (d + BLOCK * code // 2)
    return rows * (code + rerank) + model + FILE_OVERHEAD


def candidate_layouts(settings: BuildSettings, d: int, sample: Array) -> list[Layout]:
    """The smallest rerank store that should reach the recall, then finer ones; then smaller indexes."""
    if settings.rerank is None:
        kinds = list(VALUE_TYPES)
        enough = choose_rerank(sample, checked_metric(settings.metric), settings.target_recall, settings.k)
        kinds = kinds[kinds.index(enough) :] + kinds[: kinds.index(enough)][::-1]
    else:
        kinds = [settings.rerank]
    layouts = [settings.layout(d, rerank=kind) for kind in kinds]
    if settings.memory is None:
        return layouts
    usual = layouts[0].nbits
    longest = max(usual, min(_MOST_BITS_PER_VALUE * d, _MOST_BITS))
    lengths = [settings.nbits] if settings.nbits else _descending_bits(longest, settings.nhash or 8)
    shorter = [nbits for nbits in lengths if usual / 2 <= nbits < usual]
    if settings.rerank != "none":
        layouts += [settings.layout(d, rerank=settings.rerank or "sq8", nbits=nbits) for nbits in shorter]
    if settings.rerank in (None, "none"):
        layouts = [layout for layout in layouts if layout.rerank]
        layouts += [settings.layout(d, rerank="none", nbits=nbits) for nbits in lengths]
    return layouts


def _descending_bits(most: int, least: int) -> list[int]:
    """Multiples of 8, about a tenth apart."""
    lengths = {int(most * 0.9**step) // 8 * 8 for step in range(64)}
    return sorted((nbits for nbits in lengths if nbits >= max(least, 8)), reverse=True)


def is_finer(layout: Layout, than: Layout) -> bool:
    kinds = [None, *VALUE_TYPES]
    return kinds.index(layout.rerank) > kinds.index(than.rerank)
