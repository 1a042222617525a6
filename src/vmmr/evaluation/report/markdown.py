"""Write Markdown in which user-supplied names are never interpreted as markup."""

import re
from collections.abc import Iterable, Sequence


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table with every cell escaped, or `None.` if `rows` is empty."""
    row_lines = [_format_row(row) for row in rows]
    if not row_lines:
        return "None."
    separator_line = "|---" * len(header) + "|"
    return "\n".join([_format_row(header), separator_line, *row_lines])


def escape_markdown(value: object) -> str:
    """Return `value` on one line, escaped so that it is not HTML, a link or a cell boundary."""
    text = " ".join(str(value).split())
    text = re.sub(r"([\\`*\[\]|])", r"\\\1", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _format_row(cells: Sequence[object]) -> str:
    return f"| {' | '.join(map(escape_markdown, cells))} |"
