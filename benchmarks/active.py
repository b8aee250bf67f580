"""Label efficiency: how fast an index learns a data set's classes from answers about pairs.

`python -m benchmarks.active [--plot FILE.png]`. The oracle says whether two items have the same class.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from tash_index import TASHIndex, clone_index
from tash_index.active import ActiveLearner, Criteria, at_random
from tash_index.base.arrays import Array

from .datasets import Dataset, add_data_option, load
from .timing import hardware, markdown_table, recall

ROWS, QUERIES, NBITS = 10_000, 1000, 64
BUDGETS = (500, 1000, 2000, 4000)
NONE, RANDOM, DEFAULT, FLIPPED = "none", "random", "all three, on groups (default)", "default, 10% flipped"
LEARNERS: dict[str, dict[str, Any]] = {
    RANDOM: {"strategy": at_random, "groups": False},
    "uncertainty": {"strategy": Criteria(1, 0, 0), "groups": False},
    "representativeness": {"strategy": Criteria(0, 1, 0), "groups": False},
    "diversity": {"strategy": Criteria(0, 0, 1), "groups": False},
    "all three": {"groups": False},
    DEFAULT: {},
    FLIPPED: {},
}
FINAL_COLUMNS = ("Hamming P@10", "search mAP", "search P@10", "original recall 10@10")

Results = dict[str, dict[str, list[list[float]]]]  # by set, condition and seed: mAPs, then FINAL_COLUMNS


def class_scores(data: Dataset, ranking: Array) -> list[float]:
    """Mean average precision and precision@10 of full rankings, where relevant means of the same class."""
    assert data.train_labels is not None and data.test_labels is not None
    relevant = data.train_labels[ranking] == data.test_labels[:, None]
    precisions = relevant.cumsum(axis=1, dtype=np.float32) / np.arange(
        1, ranking.shape[1] + 1, dtype=np.float32
    )
    average = (precisions * relevant).sum(axis=1) / np.maximum(relevant.sum(axis=1), 1)
    return [float(average.mean()), float(relevant[:, :10].mean())]


def hamming_scores(data: Dataset, index: TASHIndex) -> list[float]:
    """Ties keep the order of the rows, which says nothing of their classes."""
    queries, codes = (index.encode(x).view(np.uint64) for x in (data.test, data.train))
    return class_scores(data, np.argsort(np.bitwise_count(queries ^ codes.T), axis=1, kind="stable"))


def search_scores(data: Dataset, index: TASHIndex) -> list[float]:
    """mAP ranks every item, so it reranks them all. The top ten come from a search with default settings."""
    nearest = index.search(data.test, 10)[1]
    whole = index.search(data.test, index.ntotal)[1]
    return [class_scores(data, whole)[0], class_scores(data, nearest)[1], recall(data, nearest)]


def learn(data: Dataset, start: TASHIndex, condition: str, seed: int) -> list[float]:
    index, classes, rng = clone_index(start), data.train_labels, np.random.default_rng(seed)
    assert classes is not None
    if condition == NONE:
        mean_ap, precision = hamming_scores(data, index)
        return [*[mean_ap] * len(BUDGETS), precision, *search_scores(data, index)]

    def oracle(pairs: Array) -> Array:
        flips = rng.random(len(pairs)) < (0.1 if condition == FLIPPED else 0)
        return (classes[pairs[:, 0]] == classes[pairs[:, 1]]) ^ flips

    learner, curve = ActiveLearner(index, seed=seed, **LEARNERS[condition]), []
    for more in np.diff(BUDGETS, prepend=0):
        learner.run(oracle, budget=int(more))
        mean_ap, precision = hamming_scores(data, index)
        curve.append(mean_ap)
    return [*curve, precision, *search_scores(data, index)]


def labels_to_match(curve: Array, target: float) -> str:
    """Where the curve first reaches the target, interpolated in the logarithm of the label count."""
    if curve[0] >= target or curve.max() < target:
        return f"≤ {BUDGETS[0]:,}" if curve[0] >= target else f"> {BUDGETS[-1]:,}"
    step = slice((after := int(np.argmax(curve >= target))) - 1, after + 1)
    return f"{np.exp(np.interp(target, curve[step], np.log(BUDGETS[step]))).round(-1):,.0f}"


def table(runs: dict[str, list[list[float]]]) -> str:
    last = len(BUDGETS) - 1
    target, rows = np.mean(runs[RANDOM], axis=0)[last], []
    for condition, seeds in runs.items():
        means = np.mean(seeds, axis=0)
        cells = [f"{mean:.3f}" for mean in means]
        cells[last] += f" ± {np.std(seeds, axis=0)[last]:.3f}"
        match = "" if condition in (NONE, RANDOM) else labels_to_match(means[: last + 1], target)
        rows.append([condition, *cells, match])
    header = ["Selection", *(f"{budget:,}" for budget in BUDGETS), *FINAL_COLUMNS]
    return markdown_table([*header, f"Labels to match {BUDGETS[-1]:,} random"], rows)


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((4.8 * len(results), 4.2), layout="constrained")
    for axes, (name, runs) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        for condition, seeds in runs.items():
            curves = np.array(seeds)[:, : len(BUDGETS)]
            style = {NONE: "k:", RANDOM: "k.-", FLIPPED: ".--"}.get(condition, ".-")
            width = 2.5 if condition == DEFAULT else 1.2
            (line,) = axes.plot(BUDGETS, curves.mean(axis=0), style, linewidth=width, label=condition)
            axes.fill_between(
                BUDGETS, curves.min(axis=0), curves.max(axis=0), color=line.get_color(), alpha=0.1, lw=0
            )
        axes.axhline(np.mean(runs[RANDOM], axis=0)[len(BUDGETS) - 1], color="grey", linewidth=0.6)
        axes.set(title=name, xscale="log", xlabel="labelled pairs", ylabel=f"class mAP, {NBITS}-bit Hamming")
        axes.set_xticks(BUDGETS, [f"{budget:,}" for budget in BUDGETS])
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=["fashion", "wordnet"], help="sets with class labels")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, help="JSON file that keeps finished runs, to resume from")
    parser.add_argument("--plot", type=Path, help="PNG file to write")
    add_data_option(parser)
    options = parser.parse_args()
    results: Results = {}
    if options.results and options.results.exists():
        results = json.loads(options.results.read_text())
    print(hardware())
    for name in options.sets:
        data, runs = load(name, options.data).subset(ROWS, QUERIES), results.setdefault(name, {})
        if data.train_labels is None:
            parser.error(f"{name} has no class labels")
        for seed in range(options.seeds):
            start = TASHIndex(data.d, NBITS, metric=data.metric, rerank="sq8", seed=seed)
            start.train(data.train)
            start.add(data.train)
            for condition in (NONE, *LEARNERS):
                if len(seeds := runs.setdefault(condition, [])) <= seed:
                    seeds.append(learn(data, start, condition, seed))
                    if options.results:
                        options.results.write_text(json.dumps(results))
        print(f"\n{data.name}: Hamming mAP by labels; other columns at {BUDGETS[-1]:,}\n\n{table(runs)}")
    if options.plot:
        plot({name: results[name] for name in options.sets}, options.plot)


if __name__ == "__main__":
    main()
