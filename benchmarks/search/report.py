"""The results as Markdown tables. `results` maps each data set's name to its measures' JSON results."""

from collections.abc import Iterator
from typing import Any

from ..recipes import HELD_OUT
from ..timing import geometric_mean, markdown_table
from .codes import TARGET
from .graph_peers import SymphonyQG
from .screen import FAMILIES
from .speed import BASELINE, GRAPH, LISTS, MEASURES, OURS

Results = dict[str, dict[str, Any]]
Row = dict[str, Any]  # one entry of a race

_MISSING = "–"


def markdown(results: Results) -> str:
    developed = {name: found for name, found in results.items() if not is_held_out(name)}
    held_out = {name: found for name, found in results.items() if is_held_out(name)}
    with_baseline = {name: found for name, found in results.items() if _has_side(found, BASELINE)}
    sections = {
        "Data sets": _data_sets(results),
        "Our queries per second, as a multiple of the best peer's": _ratios(developed, GRAPH, LISTS),
        "The same on the sets that were held out": _ratios(held_out, GRAPH, LISTS),
        "Our queries per second, as a multiple of the baseline's": _ratios(with_baseline, BASELINE),
        "Memory": _memory(results),
        "Build time, in CPU seconds over all threads": _graph_builds(results),
        "Thousands of queries per second: ours / the best graph / the best inverted lists": _speeds(results),
        "Configurations screened": _screened(results),
        "The entries behind the ratios": _entries(results),
        "Recall 10@10 with no rerank store: ours less the peer's, worst and best": _margins(results),
        "Recall 10@10 with no rerank store, at no more bytes per vector": _codes(results),
        f"Bytes per vector for recall {TARGET} with no rerank store, interpolated": _bytes(results),
        "Seconds for train and add with no rerank store": _builds(results),
    }
    parts = ["# Search benchmark", *sorted({found["about"]["hardware"] for found in results.values()})]
    for title, lines in sections.items():
        header, *rows = lines
        if rows:
            parts += [f"## {title}", markdown_table(header, rows)]
    return "\n\n".join(parts) + "\n"


def is_held_out(name: str) -> bool:
    return name in HELD_OUT


def fastest(rows: list[Row], *sides: str) -> Row:
    """The fastest entry of these sides; empty if none reached the recall."""
    return max((row for row in rows if row["side"] in sides), key=lambda row: row["qps"], default={})


def _has_side(found: dict[str, Any], side: str) -> bool:
    return any(fastest(found.get(measure, []), side) for measure in MEASURES)


def _having(results: Results, measure: str) -> list[tuple[str, Any]]:
    return [(name, found[measure]) for name, found in results.items() if measure in found]


def _raced(results: Results) -> tuple[list[str], Results]:
    """The speed measures that were run on any set, and the sets that any was run on."""
    measures = [measure for measure in MEASURES if _having(results, measure)]
    return measures, {name: found for name, found in results.items() if found.keys() & MEASURES}


def _number(value: float | None, style: str) -> str:
    return _MISSING if value is None else format(value, style)


def _data_sets(results: Results) -> Iterator[list[Any]]:
    yield ["Set", "Rows", "d", "Metric", "Queries", "Our index", "Hash of our source"]
    for name, about in _having(results, "about"):
        index = results[name].get("costs", {}).get("ours", {}).get("index", _MISSING)
        yield [
            name,
            f"{about['rows']:,}",
            about["d"],
            about["metric"],
            about["queries"],
            index,
            about["source"],
        ]


def _ratios(results: Results, *rivals: str) -> Iterator[list[Any]]:
    measures, results = _raced(results)
    yield ["Set", *(MEASURES[measure].title for measure in measures)]
    table = {}
    for name, found in results.items():
        races = [found.get(measure, []) for measure in measures]
        pairs = [(fastest(rows, OURS), fastest(rows, *rivals)) for rows in races]
        table[name] = [ours["qps"] / rival["qps"] if ours and rival else None for ours, rival in pairs]
    if len(table) > 1:  # a mean over fewer sets would hide a failure, so a gap leaves a gap
        columns = zip(*table.values(), strict=True)
        table["Geometric mean"] = [None if None in column else geometric_mean(column) for column in columns]
    for name, ratios in table.items():
        yield [name, *(_number(ratio, ".2f") for ratio in ratios)]


def _speeds(results: Results) -> Iterator[list[Any]]:
    measures, results = _raced(results)
    yield ["Set", *(MEASURES[measure].title for measure in measures)]
    for name, found in results.items():
        cells = []
        for measure in measures:
            leaders = [fastest(found.get(measure, []), side) for side in (OURS, GRAPH, LISTS)]
            cells.append(" / ".join(f"{row['qps'] / 1000:.3g}" if row else _MISSING for row in leaders))
        yield [name, *cells]


def _entries(results: Results) -> Iterator[list[Any]]:
    """Our QPS is the better of two ways to set a search, and both are shown."""
    yield ["Set", "Measure", "Our QPS by counts", "By a target", "The better", "Best peer's QPS", "Best peer"]
    for name, found in results.items():
        for measure in (measure for measure in MEASURES if measure in found):
            rows = found[measure]
            ways = [
                fastest([row for row in rows if row["way"] == way], OURS)
                for way in ("nprobe", "target_recall")
            ]
            peer = fastest(rows, GRAPH, LISTS)
            yield [
                name,
                MEASURES[measure].title,
                *(_number(row.get("qps"), ",.0f") for row in ways),
                fastest(rows, OURS).get("settings", _MISSING),
                _number(peer.get("qps"), ",.0f"),
                f"{peer['index']} {peer['settings']}" if peer else _MISSING,
            ]


def _memory(results: Results) -> Iterator[list[Any]]:
    """SymphonyQG's file is its memory. Of its float32 configurations, the smallest counts."""
    yield ["Set", "Our bytes per vector", "SymphonyQG's, with float32", "Ours as a share"]
    for name, costs in _having(results, "costs"):
        rows = results[name]["about"]["rows"]
        ours = costs["ours"]["bytes"] / rows
        graphs = [graph for graph in costs["graphs"] if graph["family"] == SymphonyQG.name]
        peer = min(
            (graph["file_bytes"] / rows for graph in graphs if graph["config"]["bits"] == 32), default=None
        )
        yield [name, f"{ours:,.0f}", _number(peer, ",.0f"), _number(peer and ours / peer, ".3f")]


def _graph_builds(results: Results) -> Iterator[list[Any]]:
    """Of a graph's configurations, the quickest to build counts."""
    families = [kind.name for kind in FAMILIES if kind.is_graph]
    yield ["Set", "Ours", *(title for family in families for title in (family, "Ours as a share"))]
    for name, costs in _having(results, "costs"):
        ours = costs["ours"]["cpu_seconds"]
        cells = []
        for family in families:
            peer = min((g["cpu_seconds"] for g in costs["graphs"] if g["family"] == family), default=None)
            cells += [_number(peer, ".0f"), _number(peer and ours / peer, ".3f")]
        yield [name, f"{ours:.1f}", *cells]


def _screened(results: Results) -> Iterator[list[Any]]:
    families = [kind.name for kind in FAMILIES]
    yield ["Set", *families]
    for name, counts in _having(results, "peers"):
        yield [name, *(counts.get(family) or _MISSING for family in families)]


def _margins(results: Results) -> Iterator[list[Any]]:
    kinds = ("IVFPQ", "OPQ + IVFPQ", "RaBitQ")
    yield ["Set", "Rows", *kinds]
    for name, codes in _having(results, "codes"):
        cells = []
        for kind in kinds:
            rows = [row for row in codes["sizes"] if row["kind"] == kind and row["ours"]]
            margins = [row["ours"]["recall"] - row["peer"]["recall"] for row in rows]
            cells.append(f"{min(margins):+.3f} to {max(margins):+.3f}" if margins else _MISSING)
        yield [name, f"{codes['rows']:,}", *cells]


def _codes(results: Results) -> Iterator[list[Any]]:
    yield ["Set", "Peer", "Its bytes", "Its recall", "Our recall", "Our nbits", "Our bytes", "In our file"]
    for name, codes in _having(results, "codes"):
        for row in codes["sizes"]:
            peer = row["peer"]
            ours = row["ours"] or {}
            styles = {"recall": ".3f", "nbits": "d", "bytes": ".1f", "file_bytes": ".1f"}
            cells = [_number(ours.get(key), style) for key, style in styles.items()]
            yield [name, row["label"], f"{peer['bytes']:.1f}", f"{peer['recall']:.3f}", *cells]


def _bytes(results: Results) -> Iterator[list[Any]]:
    yield ["Set", "Ours", "rabitqlib", "Ratio"]
    for name, found in _having(results, "bytes"):
        ours = found["ours"]
        peer = found["rabitqlib"]
        yield [
            name,
            _number(ours, ".0f"),
            _number(peer, ".0f"),
            _number(ours and peer and ours / peer, ".2f"),
        ]


def _builds(results: Results) -> Iterator[list[Any]]:
    yield ["Set", "Threads", "Ours", "IVFPQ", "Ratio", "FastScan", "Ratio", "Peers"]
    for name, build in _having(results, "build"):
        ours = build["seconds"]["ours"]
        cells = []
        for peer in build["factories"]:
            cells += [f"{build['seconds'][peer]:.1f}", f"{ours / build['seconds'][peer]:.2f}"]
        yield [name, build["threads"], f"{ours:.1f}", *cells, " and ".join(build["factories"].values())]
