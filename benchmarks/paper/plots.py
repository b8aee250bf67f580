"""The paper's figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tash_index.base.arrays import Array

from .protocol import Counts

_DPI = 70
_MOST_RETRIEVED = 1000


def _width(name: str) -> float:
    return 2.5 if name.startswith(("TASH", "learned")) else 1.2


def map_by_bits(panels: Mapping[str, Mapping[str, Sequence[float]]], bits: Sequence[int], path: Path) -> None:
    figure = Figure((4.6 * len(panels), 4), layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for name, values in lines.items():
            axes.plot(range(len(bits)), values, marker=".", linewidth=_width(name), label=name)
        axes.set(title=title, xlabel="bits", ylabel="mAP", xticks=range(len(bits)), xticklabels=bits)
        axes.legend(fontsize="small", ncols=1 + len(lines) // 6)
    figure.savefig(path, dpi=_DPI)


def curves(results: Mapping[str, Sequence[Counts]], bits: Sequence[int], path: Path) -> None:
    """A column per code length: precision against recall, then each against the number retrieved."""
    figure = Figure((3.2 * len(bits) + 1.5, 8), layout="constrained")
    grid = figure.subplots(3, len(bits), squeeze=False, sharey="row")
    for place, (both, precision_axes, recall_axes) in enumerate(grid.T):
        for name, by_bits in results.items():
            counts, width = by_bits[place], _width(name)
            numbers = np.linspace(10, min(_MOST_RETRIEVED, counts.retrieved.max()), 100)
            precision, recall = counts.by_number_retrieved(numbers)
            both.plot(*counts.precision_recall()[::-1], linewidth=width, label=name)
            precision_axes.plot(numbers, precision, linewidth=width)
            recall_axes.plot(numbers, recall, linewidth=width)
        both.set(title=f"{bits[place]} bits", xlabel="recall", ylabel="precision")
        precision_axes.set(xlabel="number retrieved", ylabel="precision")
        recall_axes.set(xlabel="number retrieved", ylabel="recall")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path, dpi=_DPI)


def codes(values: Mapping[str, Array], path: Path) -> None:
    figure = Figure((3.2 * len(values), 2.4), layout="constrained")
    for axes, (name, code) in zip(figure.subplots(1, len(values)), values.items(), strict=True):
        axes.bar(range(len(code)), code)
        axes.set(title=name, xlabel="bit")
    figure.savefig(path, dpi=_DPI)
