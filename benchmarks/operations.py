"""Everyday operations beside FAISS's `IndexIVFPQ`, at two sizes, on one thread.

`python -m benchmarks operations [--rows N ...] [--cache FOLDER]`. Both indexes have the same lists, probes
and code bits. FAISS gets the better of its two set-ups (with and without a direct map) and of its selectors.
"""

import argparse
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

import tash_index.faiss as switched
from tash_index.base.arrays import Array

from .datasets import add_data_option, load
from .switch import add_cache_option, filled, native_index
from .timing import best_times, hardware, markdown_table, threads

M, NPROBE, K, QUERIES, ROUNDS, MANY = 16, 16, 10, 200, 3, 10_000

Calls = dict[str, Callable[[], object]]  # "TASH", and any number of ways to do the same in FAISS


def grown(x: Array, rows: int) -> Array:
    """The first `rows` vectors; where the set runs out, blends of neighbouring rows make up the number."""
    if rows <= len(x):
        return x[:rows]
    extra = np.arange(rows - len(x))
    return np.vstack([x, 0.75 * x[extra % len(x)] + 0.25 * x[(extra + 1) % len(x)]])


def searches(ours: Any, theirs: Any, queries: Array) -> Iterator[tuple[str, int, Calls]]:
    """Each operation's name, how many of it one call does, and the calls."""
    rows, rng = ours.ntotal, np.random.default_rng(0)

    def filtered(index: Any, selector: Any, batches: list[Array]) -> Callable[[], object]:
        params = faiss.SearchParametersIVF(sel=selector, nprobe=NPROBE)
        return lambda: [index.search(batch, K, params=params) for batch in batches]

    def first_use(index: Any, bitmap: Array) -> Callable[[], object]:
        turns = itertools.count(1)  # a filter that the index has not seen, so cannot have prepared
        return lambda: filtered(index, faiss.IDSelectorBitmap(np.roll(bitmap, next(turns))), [queries])()

    for share in (0.5, 0.001):
        kept = rng.random(rows) < share
        bitmap = np.packbits(kept, bitorder="little")
        calls = {"TASH": first_use(ours, bitmap), "FAISS": first_use(theirs, bitmap)}
        yield f"new filter keeping {share:.1%}, batch of {len(queries)}", len(queries), calls
        singles = list(queries[:, None])
        selectors = faiss.IDSelectorBitmap(bitmap), faiss.IDSelectorBatch(np.flatnonzero(kept))
        calls = {f"FAISS {n}": filtered(theirs, selector, singles) for n, selector in enumerate(selectors)}
        calls["TASH"] = filtered(ours, selectors[0], singles)
        yield f"reused filter keeping {share:.1%}, one query a call", len(queries), calls

    for results in (10, 100):
        radius = float(np.median(theirs.search(queries, results)[0][:, -1]))
        calls = {
            name: partial(index.range_search, queries, radius)
            for name, index in (("TASH", ours), ("FAISS", theirs))
        }
        yield f"`range_search`, median of {results} results", len(queries), calls


def changes(indexes: dict[str, Any], x: Array) -> Iterator[tuple[str, int, Calls]]:
    ids = np.random.default_rng(0).permutation(len(x))

    def each(action: Callable[[Any, Array], object], chosen: Array, names: Any = indexes) -> Calls:
        """Every round works on ids of its own."""
        turns = {name: iter(np.split(chosen, ROUNDS)) for name in names}
        return {name: partial(lambda name: action(indexes[name], next(turns[name])), name) for name in names}

    some, mapped = ids[: 200 * ROUNDS], ["TASH", "FAISS, array"]
    yield (
        "`reconstruct`",
        200,
        each(lambda index, ids: list(map(index.reconstruct, ids.tolist())), some, mapped),
    )
    many, ids = np.split(ids, [MANY * ROUNDS])
    yield (
        f"`reconstruct_batch` of {MANY:,}",
        1,
        each(lambda index, ids: index.reconstruct_batch(ids), many, mapped),
    )
    yield "one-row `add`", 200, each(lambda index, ids: [index.add(row) for row in x[ids, None]], some)
    del indexes["FAISS, array"]  # it cannot remove
    yield (
        "delete 1 id",
        20,
        each(lambda index, ids: list(map(index.remove_ids, ids[:, None])), ids[: 20 * ROUNDS]),
    )
    yield f"delete {MANY:,} ids", 1, each(lambda index, ids: index.remove_ids(ids), many)


def measure(name: str, x: Array, queries: Array, cache: Path | None) -> dict[str, tuple[float, float]]:
    """Microseconds for TASH and for FAISS."""
    nlist = round(math.sqrt(len(x)))
    ours, theirs = filled(switched, x, nlist, M), native_index(name, x, nlist, M, faiss.METRIC_L2, cache)
    ours.nprobe = theirs.nprobe = NPROBE
    indexes = {"TASH": ours, "FAISS": theirs}
    for label, kind in (("array", faiss.DirectMap.Array), ("hash table", faiss.DirectMap.Hashtable)):
        indexes[f"FAISS, {label}"] = copy = faiss.clone_index(theirs)
        copy.set_direct_map_type(kind)
    result = {}
    with threads(1):
        for label, count, calls in itertools.chain(searches(ours, theirs, queries), changes(indexes, x)):
            times = best_times(calls, ROUNDS)
            result[label] = times.pop("TASH") / count * 1e6, min(times.values()) / count * 1e6
    return result


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", default="sift", help="a named set or an HDF5 file, searched under L2")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    add_data_option(parser)
    add_cache_option(parser)
    options = parser.parse_args(arguments)
    if min(options.rows) < 4 * MANY:
        parser.error(f"--rows must be at least {4 * MANY}")
    data = load(options.set, options.data, QUERIES)
    sizes = [measure(data.name, grown(data.train, rows), data.test, options.cache) for rows in options.rows]
    header = [cell for rows in options.rows for cell in (f"TASH, {rows:,}", "FAISS", "Ratio")]
    lines = [
        [
            label,
            *(
                c
                for a, b in (size[label] for size in sizes)
                for c in (f"{a:,.1f}", f"{b:,.1f}", f"{a / b:.2f}")
            ),
        ]
        for label in sizes[0]
    ]
    print(f"{data.name}; {hardware()}", markdown_table(["Microseconds", *header], lines), sep="\n\n")
