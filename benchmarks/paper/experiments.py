"""Each experiment gives Markdown tables and leaves its plots in a folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tash_index.encoder.tash import TASH

from ..timing import best_times, markdown_table, threads
from . import plots
from .baselines import BASELINES, baseline_encoder, itq, pcah
from .fista import fista_encoder
from .protocol import Counts, Encoder, Split, count

Method = Callable[[int, int], Encoder]  # trains for a number of bits and a seed
Results = dict[str, list[list[Counts]]]  # by method, then code length, then seed

_ABLATION_ROWS = 10_000
_ABLATION_STEPS = 10
_TIMED_ROWS = 4800
_PICTURED_BITS = 64


@dataclass(frozen=True)
class Study:
    data: Split
    bits: Sequence[int]
    seeds: int
    stem: Path  # plots are saved as STEM-NAME.png

    def picture(self, name: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}-{name}.png")

    def tash(self, make: Callable[..., TASH], **settings: Any) -> Method:
        return lambda nbits, seed: make(nbits, seed=seed, **settings).fit(self.data.database).encode

    def baseline(self, name: str) -> Method:
        return partial(baseline_encoder, name, self.data.database)

    def run(self, methods: Mapping[str, Method]) -> Results:
        return {
            name: [[count(self.data, train(c, seed)) for seed in range(self.seeds)] for c in self.bits]
            for name, train in tqdm(methods.items(), disable=None, leave=False)
        }

    def table(self, results: Results) -> str:
        """The toolkit's mAP, then the mean of each query's own average precision."""
        pooled, own = means(results, Counts.pooled_map), means(results, Counts.query_map)
        header = ["Method", *(f"mAP, {c} bits" for c in self.bits), *(f"Per query, {c}" for c in self.bits)]
        return markdown_table(
            header, ([name, *(f"{v:.3f}" for v in pooled[name] + own[name])] for name in own)
        )


def means(results: Results, measure: Callable[[Counts], float]) -> dict[str, list[float]]:
    return {
        name: [float(np.mean([*map(measure, runs)])) for runs in by_bits] for name, by_bits in results.items()
    }


def comparison(study: Study) -> str:
    """Figures 1 to 4."""
    ours = {"TASH": study.tash(TASH), "TASH.paper": study.tash(TASH.paper)}
    results = study.run(ours | {name: study.baseline(name) for name in BASELINES})
    panels = {"Pooled (the paper's measure)": Counts.pooled_map, "Per query": Counts.query_map}
    plots.map_by_bits({t: means(results, m) for t, m in panels.items()}, study.bits, study.picture("map"))
    first_seed = {name: [runs[0] for runs in by_bits] for name, by_bits in results.items()}
    plots.curves(first_seed, study.bits, study.picture("curves"))
    return study.table(results)


def one_code(study: Study) -> str:
    """Figure 5."""
    x, query = study.data.database, study.data.queries[:1]
    peers = {"PCAH": pcah, "ITQ": itq}
    codes = {name: fit(x, _PICTURED_BITS, np.random.default_rng(0))(query)[0] for name, fit in peers.items()}
    for name, tash in {"TASH.paper": TASH.paper(_PICTURED_BITS), "TASH": TASH(_PICTURED_BITS)}.items():
        codes[name] = tash.fit(x).transform(query)[0]
    plots.codes(codes, study.picture("code"))
    extreme = ((name, np.isclose(np.abs(a), np.abs(a).max(), 1e-3).sum()) for name, a in codes.items())
    return markdown_table(["Method", f"Entries at the extreme, of {_PICTURED_BITS}"], extreme)


def ablations(study: Study) -> str:
    """Figure 6: the paper's setting on a sample of the rows, with one thing changed."""

    def variant(ratio: float = 1, **changes: Any) -> Method:
        def make(nbits: int, seed: int) -> TASH:
            shorter = {"max_rows": _ABLATION_ROWS, "steps": _ABLATION_STEPS}
            return TASH.paper(nbits, dim=round(ratio * nbits), seed=seed, **shorter, **changes)

        return study.tash(make)

    ratios = {"c/2": 1 / 2, "c/1.5": 1 / 1.5, "1.5c": 1.5, "2c": 2}
    groups = {
        "Dictionary": {"fixed D": variant(learn_dictionary=False)},
        "β": {f"β = {beta}" if beta else "β = 0 (PCA)": variant(beta=beta) for beta in (0, 1, 10, 20)},
        "d": {f"d = {name}": variant(ratio) for name, ratio in ratios.items()},
    }
    usual = study.run({"learned D, β = 5, d = c": variant()})
    results = {title: usual | study.run(group) for title, group in groups.items()}
    panels = {title: means(group, Counts.pooled_map) for title, group in results.items()}
    plots.map_by_bits(panels, study.bits, study.picture("ablations"))
    return study.table({name: runs for group in results.values() for name, runs in group.items()})


def gap(study: Study) -> str:
    """What separates the paper's setting from ITQ."""

    def paper(lam_factor: float = 1, **changes: Any) -> Method:
        def make(nbits: int, seed: int) -> TASH:
            usual = {"lam": lam_factor * 5 * nbits / 128, "max_rows": _ABLATION_ROWS}
            return TASH.paper(nbits, seed=seed, **(usual | changes))

        return study.tash(make)

    methods = {
        "ITQ": study.baseline("ITQ"),
        f"TASH.paper on {_ABLATION_ROWS:,} rows": paper(),
        "with 150 solver steps": paper(steps=150),
        "with every row": paper(max_rows=None),
        "with 50 rounds": paper(rounds=50),
        "with λ/2 (data twice as large)": paper(0.5),
        "with 2λ (data half as large)": paper(2),
        "from ITQ's rotation": paper(rotations=50),
        "from ITQ's rotation, 2 rounds": paper(rotations=50, rounds=2),
        "TASH": study.tash(TASH),
        "TASH, 1 round": study.tash(TASH, rounds=1),
    }
    return study.table(study.run(methods))


def encoder_speed(study: Study) -> str:
    """The default encoder against 100 FISTA steps on the same model, on one thread."""
    sample, rows = study.data.database[:_TIMED_ROWS], []
    for nbits in study.bits:
        maps = []
        for seed in range(study.seeds):
            tash = TASH(nbits, seed=seed).fit(study.data.database)
            encoders = {"fast": tash.encode, "plain": fista_encoder(tash, 100)}
            maps.append([count(study.data, encode).pooled_map() for encode in encoders.values()])
        fast, plain = np.mean(maps, axis=0)
        with threads(1):
            seconds = best_times({name: partial(encode, sample) for name, encode in encoders.items()})
        rates = [f"{len(sample) / time:,.0f}" for time in seconds.values()]
        speedup = f"{seconds['plain'] / seconds['fast']:.1f}x"
        rows.append([nbits, *rates, speedup, f"{fast:.3f}", f"{plain:.3f}", f"{fast / plain - 1:+.1%}"])
    return markdown_table(["Bits", "Rows/s", "FISTA rows/s", "Speed-up", "mAP", "FISTA mAP", "Change"], rows)


EXPERIMENTS = {
    "comparison": comparison,
    "code": one_code,
    "ablations": ablations,
    "gap": gap,
    "encoder": encoder_speed,
}
