"""What labelled pairs do for a flat Hamming store: the class mAP of its bits, and its first ten results."""

from collections.abc import Sequence

import numpy as np

from tash_index import TASHIndex

from .active import BUDGETS, CONDITIONS, labelled_sets, learning_curves, same_class
from .datasets import Dataset
from .timing import hardware, markdown_table

_NBITS = 64


def hamming_map(data: Dataset, index: TASHIndex) -> float:
    """Ties keep the order of the rows, which says nothing of their classes."""
    queries, codes = (index.encode(x).view(np.uint64) for x in (data.test, data.train))
    hits = same_class(data, np.argsort(np.bitwise_count(queries ^ codes.T), axis=1, kind="stable"))
    precisions = hits.cumsum(axis=1, dtype=np.float32) / np.arange(1, len(codes) + 1, dtype=np.float32)
    return float(np.mean((precisions * hits).sum(axis=1) / np.maximum(hits.sum(axis=1), 1)))


def report(data: Dataset, seeds: int) -> str:
    def measure(index: TASHIndex) -> list[float]:
        return [hamming_map(data, index), same_class(data, index.search(data.test, 10)[1]).mean()]

    start = TASHIndex(data.d, _NBITS, metric=data.metric, rerank="sq8")
    start.train(data.train)
    start.add(data.train)
    curves = {"none": np.tile(measure(start), (1, len(BUDGETS), 1))}
    curves |= learning_curves(data, start, CONDITIONS[:3], seeds, measure)
    rows = [
        [name, *(f"{whole:.3f} / {top:.3f}" for whole, top in runs.mean(axis=0))]
        for name, runs in curves.items()
    ]
    return markdown_table(["Questions", *(f"{budget:,}" for budget in BUDGETS)], rows)


def main(arguments: Sequence[str] | None = None) -> None:
    sets, seeds = labelled_sets(__doc__, 10_000, 1000, arguments)
    print(hardware())
    for data in sets:
        print(f"\n{data.name}: Hamming mAP / precision at 10, by labels\n\n{report(data, seeds)}", flush=True)
