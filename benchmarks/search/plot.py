"""The race as a picture: speed against recall, a panel for each data set."""

from pathlib import Path

from .report import Results, fastest, is_held_out
from .speed import GRAPH, LISTS, MEASURES, OURS

_COLUMNS = 4
_LINES = {  # each line's style, and the measures that give its points
    "singly": ("-", ("single90", "single95", "single99")),
    "batch": ("--", ("batch90", "batch95", "batch99")),
}


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    names = sorted((name for name in results if results[name].keys() & MEASURES), key=is_held_out)
    if not names:
        return
    columns = min(_COLUMNS, len(names) + 1)
    rows = len(names) // columns + 1  # the legend takes the panel after the last
    figure = Figure((3.3 * columns, 3 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    legend = {}
    for panel, name in zip(panels, names, strict=False):
        for colour, side in enumerate((OURS, GRAPH, LISTS)):
            for calls, (style, measures) in _LINES.items():
                points = [row for key in measures if (row := fastest(results[name].get(key, []), side))]
                recalls = [point["recall"] for point in points]
                speeds = [point["qps"] / 1000 for point in points]
                legend[f"{side}, {calls}"] = panel.plot(recalls, speeds, f"C{colour}.{style}")[0]
        title = f"{name} (held out)" if is_held_out(name) else name
        panel.set(title=title, xlabel="recall 10@10", xlim=(0.89, 1), yscale="log")
        panel.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        panel.yaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.3)
    for panel in panels[len(names) :]:
        panel.axis("off")
    panels[len(names)].legend(legend.values(), legend.keys(), loc="center", title="One thread")
    for panel in panels[::columns]:
        panel.set_ylabel("thousand queries per second")
    figure.savefig(path, dpi=90)
