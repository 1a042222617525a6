"""Read datasets whose labels are in a CSV or Excel table, by default `labels.csv`."""

import posixpath
from collections.abc import Iterator
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.data.discovery import is_hidden
from vmmr.data.readers.base import ReadOptions, ReadResult
from vmmr.data.readers.image_index import ABSOLUTE_PATH_PATTERN, ImageIndex
from vmmr.data.readers.label_cells import (
    CELL_COLUMNS,
    LABEL_COLUMNS,
    WEAK_LABEL_ALIASES,
    resolve_category,
)
from vmmr.data.readers.label_rows import LabelRow, read_annotations
from vmmr.data.tables.box_columns import BOX_COLUMNS, read_boxes
from vmmr.data.tables.table_format import (
    PATH_COLUMNS,
    TABLE_SUFFIXES,
    WEAK_PATH_HEADINGS,
    TableFormat,
)

LABEL_TABLE_FILENAME = "labels.csv"
LABEL_TABLE_FORMAT = TableFormat(
    {**PATH_COLUMNS, **CELL_COLUMNS, **BOX_COLUMNS},
    required_columns=[["path"], (*LABEL_COLUMNS, "category")],
    weak_headings={*WEAK_PATH_HEADINGS, *WEAK_LABEL_ALIASES},
)


def find_label_table(directory: Path) -> Path | None:
    """Return the `labels.csv` in `directory`, in any letter case, or None."""
    return min(
        (path for path in directory.iterdir() if path.name.lower() == LABEL_TABLE_FILENAME),
        default=None,
    )


def list_tables(directory: Path) -> list[Path]:
    """Return the CSV and Excel files directly in `directory`, except Excel's lock files."""
    return sorted(
        path
        for path in directory.iterdir()
        if path.suffix.lower() in TABLE_SUFFIXES
        and not (is_hidden(path.name) or path.name.startswith("~$"))
    )


def has_xy_columns(table: Path) -> bool:
    """Return whether the label table has the box columns `x` and `y`."""
    _, first_row = next(LABEL_TABLE_FORMAT.read_rows(table), (0, {}))
    return {"x", "y"} <= first_row.keys()


def read_label_table(options: ReadOptions) -> ReadResult:
    """Read `options.table`, as `read_annotations` describes."""
    return read_annotations(read_table_rows, options)


def read_table_rows(options: ReadOptions, image_index: ImageIndex) -> Iterator[LabelRow]:
    """Yield the rows of `options.table`, whose paths are relative to its own directory."""
    table = options.table
    if table is None:
        raise VmmrError(
            f"{options.directory} has no {LABEL_TABLE_FILENAME}. Add one, or pass the path of the "
            "label table."
        )
    rows = list(LABEL_TABLE_FORMAT.read_rows(table))
    paths = [
        _resolve_path(cells.pop("path"), table, line_number, image_index)
        for line_number, cells in rows
    ]
    boxes = None
    if options.boxes:
        boxes = read_boxes(
            table, rows, lambda index: image_index.get_size(paths[index]), options.box_format
        )
    table_name = str(table)
    for index, (line_number, cells) in enumerate(rows):
        label_cells = {name: cell for name, cell in cells.items() if name not in BOX_COLUMNS}
        box = boxes[index] if boxes else None
        yield LabelRow(paths[index], resolve_category(label_cells), box, table_name, line_number)


def _resolve_path(cell: str, table: Path, line_number: int, image_index: ImageIndex) -> str:
    if not cell:
        raise VmmrError(f"{table}, line {line_number} has no path. Fill it in, or remove the row.")
    listed_path = posixpath.normpath(cell)
    is_absolute = ABSOLUTE_PATH_PATTERN.match(listed_path)
    if not is_absolute and table.parent != image_index.directory:
        prefix = table.parent.relative_to(image_index.directory).as_posix()
        listed_path = posixpath.normpath(f"{prefix}/{listed_path}")
    path = image_index.resolve_path(listed_path)
    is_deleted = is_absolute and Path(cell).is_relative_to(image_index.directory.absolute())
    if not path and not is_deleted and (is_absolute or listed_path.startswith("../")):
        raise VmmrError(
            f"{table}, line {line_number}: '{cell}' must be a path inside the table's directory."
        )
    return path or listed_path
