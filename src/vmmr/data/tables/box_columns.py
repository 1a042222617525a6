"""Read the boxes of a table: their columns, whether they are fractions, and their format."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vmmr.core.constants import BoxFormat
from vmmr.core.errors import VmmrError
from vmmr.core.utils.console import log_info
from vmmr.data.boxes import Box
from vmmr.data.tables.numbers import find_decimal_mark, parse_number

type Size = tuple[int, int]  # an image's width and height

PREFIX = "bbox"  # the canonical form of any of these:
HEADING_PREFIXES = ("bbox", "bb", "box", "boundingbox", "rect", "roi")
MAX_FRACTION = 1.5  # if no coordinate of a table is larger, they are fractions of the image
# A format is ruled out if this share of its boxes is outside the image by `OUTSIDE_TOLERANCE`.
MIN_OUTSIDE_SHARE = 0.1
OUTSIDE_TOLERANCE = 0.05  # of a box's area
MAX_EVIDENCE_ROWS = 1000


class BoxColumns(NamedTuple):
    """The columns of a box, and the formats that their names allow."""

    names: tuple[str, ...]
    formats: tuple[BoxFormat, ...]


_COORDINATE_COLUMNS = (
    # Edges come first: beside them, `width` and `height` are the size of the image.
    BoxColumns(("x0", "y0", "x1", "y1"), ("edges",)),
    BoxColumns(("x1", "y1", "x2", "y2"), ("edges",)),
    BoxColumns(("xmin", "ymin", "xmax", "ymax"), ("edges",)),
    BoxColumns(("left", "top", "right", "bottom"), ("edges",)),
    BoxColumns(("left", "top", "width", "height"), ("corner",)),
    BoxColumns(("xmin", "ymin", "width", "height"), ("corner",)),
    BoxColumns(("x1", "y1", "width", "height"), ("corner",)),
    BoxColumns(("xcentre", "ycentre", "width", "height"), ("centre",)),
    BoxColumns(("x", "y", "width", "height"), ("corner", "centre")),
)
CONVENTIONS = (
    *(
        BoxColumns(tuple(PREFIX + name for name in names), formats)
        for names, formats in _COORDINATE_COLUMNS
    ),
    *_COORDINATE_COLUMNS[:-1],
    BoxColumns(("x", "y", "w", "h"), ("corner", "centre")),
    _COORDINATE_COLUMNS[-1],
    BoxColumns(("box",), ("edges",)),
    BoxColumns(("bbox",), ("edges", "corner")),
)
_COORDINATE_ALIASES = {
    **{name: name for names, _ in _COORDINATE_COLUMNS for name in names},
    **dict.fromkeys(("xcenter", "centerx", "centrex", "cx", "xc"), "xcentre"),
    **dict.fromkeys(("ycenter", "centery", "centrey", "cy", "yc"), "ycentre"),
    **{"xtl": "xmin", "ytl": "ymin", "xbr": "xmax", "ybr": "ymax", "w": "width", "h": "height"},
    **{"minx": "xmin", "miny": "ymin", "maxx": "xmax", "maxy": "ymax"},
}
# The canonical column for each normalised heading.
BOX_COLUMNS = {
    **_COORDINATE_ALIASES,
    **{
        prefix + alias: PREFIX + name
        for prefix in HEADING_PREFIXES
        for alias, name in _COORDINATE_ALIASES.items()
    },
    **dict.fromkeys(HEADING_PREFIXES, "bbox"),
    **{"box": "box", "w": "w", "h": "h"},  # `w` may stand beside the image's `width`
}
SIZE_COLUMNS = {"width", "height", "w", "h"}  # alone, these describe the image


def find_box_columns(columns: Collection[str], location: str) -> BoxColumns | None:
    """Return the first convention that `columns` complete, or None if they describe no box.

    Raises `VmmrError`, prefixed with `location`, if they are only part of a box.
    """
    for convention in CONVENTIONS:
        abbreviated_names = tuple(
            name[0] if name in SIZE_COLUMNS else name for name in convention.names
        )
        for names in (abbreviated_names, convention.names):
            if all(name in columns for name in names):
                return BoxColumns(names, convention.formats)
    box_columns = set(columns) & set(BOX_COLUMNS.values())
    partial_columns = box_columns - SIZE_COLUMNS
    if not partial_columns or box_columns == {"x", "y"}:  # the image's size, or a position
        return None
    names, _ = max(CONVENTIONS, key=lambda entry: len(set(entry.names) & partial_columns))
    missing_names = [name for name in names if name not in columns]
    raise VmmrError(
        f"{location}: a box needs {', '.join(names)}. Add the column "
        f"{' and '.join(missing_names)}, or ignore a dataset's boxes with --no-boxes."
    )


def read_boxes(
    file: Path,
    rows: Sequence[tuple[int, Mapping[str, str]]],
    get_image_size: Callable[[int], Size | None],
    box_format: BoxFormat | None,
) -> list[Box | None]:
    """Return the box of each of a table's `rows`, or None where its box cells are blank.

    Args:
        file: The table, for error messages.
        rows: The line number and the cells of each row.
        get_image_size: Returns the size of the image of a row index, or None if it is unreadable.
        box_format: The format of ambiguous columns. None infers it from the images' sizes.
    """
    columns = find_box_columns(rows[0][1], str(file)) if rows else None
    if columns is None:
        return [None] * len(rows)
    values_by_index = _parse_values(file, rows, columns.names)
    if all(abs(value) <= MAX_FRACTION for values in values_by_index.values() for value in values):
        values_by_index = {
            index: scale_fractions(values, get_image_size(index))
            for index, values in values_by_index.items()
        }
    if len(columns.formats) == 1 or not values_by_index:
        box_format = columns.formats[0]
    elif box_format is None:
        box_format = _infer_format(file, columns, values_by_index, get_image_size)
    return [
        Box.from_values(values_by_index[index], box_format) if index in values_by_index else None
        for index in range(len(rows))
    ]


def scale_fractions(fractions: Sequence[float], image_size: Size | None) -> list[float]:
    """Convert four coordinates to pixels. The box of an unreadable image is never used."""
    return [
        fraction * side
        for fraction, side in zip(fractions, (image_size or (0, 0)) * 2, strict=True)
    ]


def _parse_values(
    file: Path, rows: Sequence[tuple[int, Mapping[str, str]]], names: tuple[str, ...]
) -> dict[int, list[float]]:
    cells_by_index = {}
    for index, (_, row) in enumerate(rows):
        cells = [row[name] for name in names]
        if len(cells) == 1:
            cells = re.split(r"[\s,;]+", cells[0].strip("[]() "))
        if any(cells):
            cells_by_index[index] = cells
    decimal_mark = find_decimal_mark(cell for cells in cells_by_index.values() for cell in cells)
    values_by_index = {}
    for index, cells in cells_by_index.items():
        try:
            if len(cells) != 4:
                raise ValueError(f"it has {len(cells)} values")
            values_by_index[index] = [parse_number(cell, decimal_mark) for cell in cells]
        except ValueError as error:
            raise VmmrError(
                f"{file}, line {rows[index][0]}: the box {cells} is invalid, because {error}. Give "
                f"four numbers in {', '.join(names)}."
            ) from None
    return values_by_index


def _infer_format(
    file: Path,
    columns: BoxColumns,
    values_by_index: dict[int, list[float]],
    get_image_size: Callable[[int], Size | None],
) -> BoxFormat:
    """Return the only format whose boxes fit their images, or raise `VmmrError`."""
    sampled_indices = list(values_by_index)[:: len(values_by_index) // MAX_EVIDENCE_ROWS + 1]
    sizes = {index: size for index in sampled_indices if (size := get_image_size(index))}

    def is_plausible(box_format: BoxFormat) -> bool:
        outside_count = 0
        for index, (width, height) in sizes.items():
            box = Box.from_values(values_by_index[index], box_format)
            inside_area = box.intersect_image(width, height).area
            outside_count += inside_area <= (1 - OUTSIDE_TOLERANCE) * box.area
        return outside_count <= MIN_OUTSIDE_SHARE * len(sizes)

    column_text = ", ".join(columns.names)
    match list(filter(is_plausible, columns.formats)):
        case [box_format]:
            log_info(f"{file}: only --box-format {box_format} fits {column_text} into the images.")
            return box_format
        case _:
            options = " or ".join(f"--box-format {name}" for name in columns.formats)
            raise VmmrError(
                f"{file}: the meaning of the box in {column_text} is ambiguous. Pass {options}. "
                "COCO uses the top-left corner and the size; YOLO and Roboflow use the centre and "
                "the size."
            )
