"""Read a user's list of class names, typed by hand or exported from a spreadsheet."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.taxonomy.parser import is_make, parse_name
from vmmr.core.utils.files import read_user_text

MAX_FILE_MEGABYTES = 1
MAX_NAME_LENGTH = 200
COLUMN_BY_HEADING = {
    **dict.fromkeys(("make", "makes", "brand", "manufacturer", "maker", "marque"), "make"),
    **dict.fromkeys(("model", "models"), "model"),
    **dict.fromkeys(("name", "names", "class", "classes", "label", "labels"), "name"),
    **dict.fromkeys(("type", "types"), "type"),
}
INDEXED_LINE_PATTERNS = (
    re.compile(r"(?P<index>\d{1,6})[\s,;:=|]+(?P<name>\S.*)"),
    re.compile(r"(?P<name>.*?[^\s,;:=|])[\s,;:=|]+(?P<index>\d{1,6})"),
)
BULLET_PATTERN = re.compile(r"([-*•]|\d+[.)])\s+")


def read_class_list(file: Path) -> list[str]:
    """Return the class names in `file`, which has one name per line or is a table with a header.

    Of the names that normalise to the same key, only the first is kept. Raises `VmmrError` if a
    name is too long or not printable, or if there are fewer than two names.
    """
    text = unicodedata.normalize("NFC", read_user_text(file, MAX_FILE_MEGABYTES))
    lines = [line.strip() for line in text.splitlines() if any(_split_cells(line))]
    # A line such as `Types:` only titles a section.
    rows = [
        _split_cells(line)
        for line in _strip_indices([line for line in lines if not line.endswith(":")])
    ]
    header_index = next((index for index, row in enumerate(rows) if any(_parse_header(row))), None)
    names = _parse_plain_list(rows) if header_index is None else _parse_table(rows[header_index:])
    name_by_key: dict[str, str] = {}
    for name in names:
        if len(name) > MAX_NAME_LENGTH or not name.isprintable():
            raise VmmrError(
                f"{file}: {name!r:.60} is not a valid class name. Write one name per line, of at "
                f"most {MAX_NAME_LENGTH} printable characters."
            )
        name_by_key.setdefault(normalise_name(name), name)
    if len(name_by_key) < 2:
        raise VmmrError(
            f"{file} must list at least 2 classes, but lists {len(name_by_key)}. "
            "Write one name per line."
        )
    return list(name_by_key.values())


def _strip_indices(lines: list[str]) -> list[str]:
    """Remove the class index that a label map has at the start or the end of every line."""
    for pattern in INDEXED_LINE_PATTERNS:
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        indices = sorted(int(match["index"]) for match in matches)
        # Consecutive from 0 or 1, unlike the numbers in `Mazda 3` and `Fiat 500`.
        if len(matches) == len(lines) and indices in (
            list(range(start, start + len(lines))) for start in (0, 1)
        ):
            return [match["name"] for match in matches]
    return lines


def _split_cells(line: str) -> list[str]:
    """Split `line` at any common delimiter, and strip bullets, quotes and brackets."""
    # Comments, Markdown code fences and Excel's delimiter declaration.
    if line.lstrip().startswith(("#", "```", "sep=")):
        return []
    if bullet := BULLET_PATTERN.match(line.lstrip()):
        line = line.lstrip()[bullet.end() :]
    cells = (" ".join(cell.split()).strip("\"'[] ") for cell in re.split(r"[,;\t|]", line))
    return [cell if normalise_name(cell) else "" for cell in cells]


def _parse_header(cells: list[str]) -> list[str | None]:
    """Return the column that each cell names, or None for a cell that is not a known heading."""
    return [COLUMN_BY_HEADING.get(normalise_name(cell)) for cell in cells]


def _parse_table(rows: list[list[str]]) -> Iterator[str]:
    """Yield the name in each row after the header, `rows[0]`. Repeated headers are skipped."""
    columns = _parse_header(rows[0])
    for cells in rows[1:]:
        row = dict(zip(columns, cells, strict=False))
        make_and_model = f"{row.get('make', '')} {row.get('model', '')}".strip()
        name = make_and_model or row.get("name") or row.get("type")
        if name and _parse_header(cells) != columns:
            yield name


def _parse_plain_list(rows: list[list[str]]) -> Iterator[str]:
    """Yield the names in rows with no header. `Audi,A4` is one name, and `Audi, BMW` is two."""
    for row in rows:
        cells = [cell for cell in row if cell]
        if is_make(cells[0]) and not any(parse_name(cell).make for cell in cells[1:]):
            yield " ".join(cells)
        else:
            yield from cells
