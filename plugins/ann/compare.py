"""A short run of ann-benchmarks or VIBE in local mode: our index beside FAISS FastScan and a graph.

`python -m plugins.ann.compare run CLONE [--count K]` copies the plugin and Fashion-MNIST (with fewer
queries) into a clone of either harness, and calls its `run.py` on the grids below.
`python -m plugins.ann.compare report CLONE... --plot FILE` reads the results that the harnesses stored.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
import yaml
from matplotlib.figure import Figure

from benchmarks.datasets import add_data_option, locate
from benchmarks.timing import markdown_table

DATASET = "fashion-mnist-784-euclidean"
QUERIES = 500
TARGETS = (0.9, 0.95, 0.99)
_HERE = Path(__file__).parent
_FAISS_SWEEP = [[1, 2, 3, 4, 6, 8, 12, 16, 32], [1, 2, 4, 8]]  # nprobe and k_factor
_TARGET_SWEEP = [[0.7, 0.8, 0.85, 0.88, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999]]
_GRIDS = {  # one build of each entry, by its names in the two harnesses
    ("faiss-ivfpqfs",): {"args": [512], "query_args": _FAISS_SWEEP},
    ("ivfpqfs(faiss)",): {"args": [512, 0], "query_args": _FAISS_SWEEP},
    ("tash-ivf", "ivf(tash)"): {"args": ["sq8"], "query_args": _TARGET_SWEEP},
}
_GRAPH = {  # what differs from our own entry
    "name": "symphonyqg",
    "constructor": "SymphonyQG",
    "base_args": [],
    "run_groups": {
        "short": {"args": [], "query_args": [[10, 12, 14, 17, 20, 25, 30, 40, 60, 100, 120, 160]]}
    },
}

Curves = dict[str, list[tuple[float, float]]]  # recall and queries per second, by algorithm


def package(clone: Path) -> str:
    for name in ("ann_benchmarks", "vibe"):
        if (clone / name / "algorithms").is_dir():
            return name
    raise SystemExit(f"{clone} is a clone of neither ann-benchmarks nor VIBE")


def install(clone: Path, data: Path | None) -> None:
    algorithms = clone / package(clone) / "algorithms"
    shutil.copytree(_HERE / package(clone).replace("_", "-"), algorithms / "tash", dirs_exist_ok=True)
    shutil.copy(_HERE / "module.py", algorithms / "tash")
    entries = [
        entry | {"run_groups": {"short": grid}}
        for folder in ("faiss", "tash")
        for entry in yaml.safe_load((algorithms / folder / "config.yml").read_text())["float"]["any"]
        for names, grid in _GRIDS.items()
        if entry["name"] in names
    ]
    (algorithms / "short_graph").mkdir(exist_ok=True)
    shutil.copy(_HERE / "graph.py", algorithms / "short_graph" / "module.py")
    entries.append(entries[-1] | _GRAPH | {"module": f"{package(clone)}.algorithms.short_graph"})
    (clone / "short" / "both").mkdir(parents=True, exist_ok=True)
    (clone / "short" / "both" / "config.yml").write_text(yaml.safe_dump({"float": {"any": entries}}))
    target = clone / "data" / f"{DATASET}.hdf5"
    if not target.exists():  # with the file in place, the harness downloads nothing
        target.parent.mkdir(exist_ok=True)
        with h5py.File(locate(DATASET, data)) as source, h5py.File(target, "w") as copy:
            copy.attrs.update(source.attrs)
            copy.update({name: source[name][:QUERIES] for name in ("test", "neighbors", "distances")})
            copy["train"] = source["train"][:]


def run(clone: Path, count: int, more: list[str]) -> None:
    options = ["--local", "--definitions", "short", "--dataset", DATASET, "--count", str(count)]
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "run.py", *options, "--runs", "2", "--force", *more]
    subprocess.run(command, cwd=clone, env=os.environ | threads, check=True)


def read_curves(clone: Path, count: int) -> tuple[Curves, dict[str, float]]:
    """And build seconds. Recall is ann-benchmarks' own: a hit is within 0.001 of the k-th true distance."""
    with h5py.File(clone / "data" / f"{DATASET}.hdf5") as file:
        limits = file["distances"][:, count - 1 : count] + 1e-3
    curves: Curves = defaultdict(list)
    builds = {}
    for path in sorted((clone / "results" / DATASET / str(count)).glob("*/*.hdf5")):
        with h5py.File(path) as file:
            for result in [file] if "distances" in file else file.values():
                name, recall = result.attrs["algo"], float(np.mean(result["distances"][:] <= limits))
                curves[name].append((recall, 1 / result.attrs["best_search_time"]))
                builds[name] = result.attrs["build_time"]
    return curves, builds


def speed_at(points: list[tuple[float, float]], target: float) -> float:
    return max((speed for recall, speed in points if recall >= target), default=0.0)


def report(clones: list[Path], plot: Path | None) -> None:
    panels = [
        (clone, count)
        for clone in clones
        for count in sorted(int(folder.name) for folder in (clone / "results" / DATASET).iterdir())
    ]
    figure, rows = Figure(figsize=(4 * len(panels), 3.8), layout="constrained"), []
    for axes, (clone, count) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        harness = "VIBE" if package(clone) == "vibe" else "ann-benchmarks"
        curves, builds = read_curves(clone, count)
        for name, points in sorted(curves.items(), key=lambda item: -speed_at(item[1], TARGETS[0])):
            frontier = sorted(point for point in points if point[1] >= speed_at(points, point[0]))
            axes.semilogy(*zip(*frontier, strict=True), marker=".", label=name)
            speeds = [f"{speed_at(points, target):,.0f}" for target in TARGETS]
            rows.append([harness, count, name, *speeds, f"{builds[name]:.1f}"])
        axes.set(title=f"{harness}, k = {count}", xlabel="Recall", ylabel="Queries per second")
        axes.grid(which="both", alpha=0.3)
        axes.legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    print(markdown_table(["Harness", "k", "Entry", *(f"QPS at {t}" for t in TARGETS), "Build, s"], rows))
    if plot:
        figure.savefig(plot, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to the harness's run.py.")
    parser.add_argument("action", choices=["run", "report"])
    parser.add_argument("clones", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--plot", type=Path)
    add_data_option(parser)
    options, more = parser.parse_known_args()
    if options.action == "report":
        report(options.clones, options.plot)
        return
    for clone in options.clones:
        install(clone, options.data)
        run(clone, options.count, more)


if __name__ == "__main__":
    main()
