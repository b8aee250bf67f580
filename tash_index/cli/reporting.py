"""What a command prints: its facts as JSON, or the same facts for a person."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

Facts = dict[str, Any]


def show(facts: Facts | None, options: Namespace) -> None:
    """None means that the command has printed its result itself."""
    if facts is None:
        return
    if options.json:
        print(json.dumps(facts))
        return
    plain = {
        name: value for name, value in facts.items() if value is not None and not isinstance(value, list)
    }
    width = max(map(len, plain), default=0)
    for name, value in plain.items():
        print(f"{name.replace('_', ' '):{width}}  {_text(name, value)}")
    for rows in (value for value in facts.values() if isinstance(value, list) and value):
        is_table = isinstance(rows[0], dict)
        print(
            "\n" * bool(plain or not is_table)
            + "\n".join(_table(rows) if is_table else (f"note: {row}" for row in rows))
        )


def _text(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_text(key, item)}" for key, item in value.items() if item is not None)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if name.endswith("bytes"):
        power = min((len(str(value)) - 1) // 3, 4)
        return f"{value / 1000**power:.{min(power, 1)}f} {' kMGT'[power].strip()}B"
    if isinstance(value, float):
        return f"{value:.3f}" if "recall" in name else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)


def _table(rows: Sequence[Facts]) -> list[str]:
    columns = []
    for name, first in rows[0].items():
        cells = [name.replace("_", " "), *(_text(name, row[name]) for row in rows)]
        align = str.ljust if isinstance(first, str | dict) else str.rjust
        columns.append([align(cell, max(map(len, cells))) for cell in cells])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]
