"""The results as Markdown tables and a plot. `results` maps each data set to its measures' JSON results."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..timing import geometric_mean, markdown_table
from .codes import TARGET
from .screen import FAMILIES
from .speed import MEASURES, OURS

Results = dict[str, dict[str, Any]]

_MISSING = "–"


def markdown(results: Results) -> str:
    sections = {
        "Data sets": _data_sets(results),
        "Queries per second, as a ratio to the best peer": _speed_ratios(results),
        "The settings behind the ratios": _speed_details(results),
        "Recall 10@10 with no rerank store: ours less the peer's, worst and best over code sizes": _margins(
            results
        ),
        "Recall 10@10 with no rerank store, at no more bytes per vector": _codes(results),
        f"Bytes per vector for recall {TARGET} with no rerank store, interpolated": _bytes(results),
        "Seconds for train and add": _builds(results),
    }
    parts = ["# Search benchmark", *sorted({found["about"]["hardware"] for found in results.values()})]
    for title, lines in sections.items():
        header, *rows = lines
        if rows:
            parts += [f"## {title}", markdown_table(header, rows)]
    return "\n\n".join(parts) + "\n"


def plot(results: Results, path: Path) -> None:
    """Recall against speed, a panel per data set."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    curves = dict(_having(results, "curves"))
    columns = min(4, len(curves) + 1)
    rows = len(curves) // columns + 1  # the legend takes the panel after the last
    figure = Figure((3.3 * columns, 3 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    lines = {}
    for panel, (name, points) in zip(panels, curves.items(), strict=False):
        raced = [
            row for measure in ("batch90", "batch95", "batch99") for row in results[name].get(measure, [])
        ]
        for colour, family in enumerate([OURS, *(kind.name for kind in FAMILIES)]):
            if frontier := _frontier([point for point in points + raced if point["family"] == family]):
                style = {"color": f"C{colour}", "linewidth": 2.5 if family == OURS else 1.2}
                lines[family] = panel.plot(*zip(*frontier, strict=True), marker=".", **style)[0]
        panel.set(title=name, xlabel="recall 10@10", xlim=(0.8, 1), yscale="log")
        panel.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        panel.yaxis.set_major_formatter("{x:g}")
        panel.title.set_fontsize(10)
        panel.grid(alpha=0.3)
    for panel in panels[len(curves) :]:
        panel.axis("off")
    panels[len(curves)].legend(lines.values(), lines.keys(), loc="center", title="Batch, one thread")
    for panel in panels[::columns]:
        panel.set_ylabel("thousand queries per second")
    figure.savefig(path, dpi=90)


def _frontier(points: list[dict[str, Any]]) -> list[tuple[float, float]]:
    """Recall and thousands of queries per second of the points that no other beats on both."""
    frontier: list[tuple[float, float]] = []
    for recall, speed in sorted(((point["recall"], point["qps"] / 1000) for point in points), reverse=True):
        if not frontier or speed > frontier[-1][1]:
            frontier.append((recall, speed))
    return frontier


def _having(results: Results, measure: str) -> list[tuple[str, Any]]:
    return [(name, found[measure]) for name, found in results.items() if measure in found]


def _leaders(rows: list[dict[str, Any]]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Our row and the best peer's; empty for a side that did not reach the recall."""
    ours = next((row for row in rows if row["family"] == OURS), {})
    return ours, max((row for row in rows if row is not ours), key=lambda row: row["qps"], default={})


def _number(value: float | None, style: str) -> str:
    return _MISSING if value is None else format(value, style)


def _data_sets(results: Results) -> Iterator[list[Any]]:
    yield ["Set", "Rows", "Dimensions", "Metric", "Queries", "Peer configurations screened"]
    for name, about in _having(results, "about"):
        peers = ", ".join(f"{family}: {note}" for family, note in results[name].get("peers", {}).items())
        yield [name, f"{about['rows']:,}", about["d"], about["metric"], about["queries"], peers or _MISSING]


def _speed_ratios(results: Results) -> Iterator[list[Any]]:
    measures = [measure for measure in MEASURES if _having(results, measure)]
    yield ["Set", *(MEASURES[measure].title for measure in measures)]
    table = {}
    for name, found in results.items():
        if any(measure in found for measure in measures):
            pairs = [_leaders(found.get(measure, [])) for measure in measures]
            table[name] = [ours["qps"] / peer["qps"] if ours and peer else None for ours, peer in pairs]
    if len(table) > 1:  # a mean over fewer sets would hide a failure, so a gap leaves a gap
        columns = zip(*table.values(), strict=True)
        table["Geometric mean"] = [None if None in column else geometric_mean(column) for column in columns]
    for name, ratios in table.items():
        yield [name, *(_number(ratio, ".2f") for ratio in ratios)]


def _speed_details(results: Results) -> Iterator[list[Any]]:
    yield ["Set", "Measure", "Our QPS", "Our settings", "Best peer's QPS", "Best peer", "Its settings"]
    for name, found in results.items():
        for measure in (measure for measure in MEASURES if measure in found):
            ours, peer = _leaders(found[measure])
            yield [
                name,
                MEASURES[measure].title,
                _number(ours.get("qps"), ",.0f"),
                ours.get("settings", _MISSING),
                _number(peer.get("qps"), ",.0f"),
                peer.get("family", _MISSING),
                peer.get("settings", _MISSING),
            ]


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
            peer, ours = row["peer"], row["ours"] or {}
            styles = {"recall": ".3f", "nbits": "d", "bytes": ".1f", "file_bytes": ".1f"}
            cells = [_number(ours.get(key), style) for key, style in styles.items()]
            yield [name, row["label"], f"{peer['bytes']:.1f}", f"{peer['recall']:.3f}", *cells]


def _bytes(results: Results) -> Iterator[list[Any]]:
    yield ["Set", "Ours", "rabitqlib", "Ratio"]
    for name, found in _having(results, "bytes"):
        ours, peer = found["ours"], found["rabitqlib"]
        yield [
            name,
            _number(ours, ".0f"),
            _number(peer, ".0f"),
            _number(ours and peer and ours / peer, ".2f"),
        ]


def _builds(results: Results) -> Iterator[list[Any]]:
    yield ["Set", "Threads", "Ours", "IVFPQ", "Ratio", "FastScan", "Ratio", "Peers"]
    for name, build in _having(results, "build"):
        ours, cells = build["seconds"]["ours"], []
        for peer in build["factories"]:
            cells += [f"{build['seconds'][peer]:.1f}", f"{ours / build['seconds'][peer]:.2f}"]
        yield [name, build["threads"], f"{ours:.1f}", *cells, " and ".join(build["factories"].values())]
