"""Print results to stdout as JSON or as tables."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

UNWRAPPED_WIDTH_COLUMNS = 10_000


def print_json(value: Any) -> None:
    """Print `value` as indented JSON. Raises `ValueError` for NaN or infinity."""
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(
    header: Sequence[str],
    rows: Iterable[Iterable[object]],
    title: str = "",
    simulated: bool = False,
) -> None:
    """Print `rows` as a table of plain text. With `simulated`, the title ends in "(simulated)"."""
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = UNWRAPPED_WIDTH_COLUMNS  # do not wrap lines in a pipe or a file
    table = Table(*(Column(name, overflow="fold") for name in header), box=SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(str, row))
    if simulated:
        title += " (simulated)"
    if title:
        console.print(title.strip(), style="bold")
    console.print(table)
