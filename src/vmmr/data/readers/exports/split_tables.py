"""Read datasets with one table per split, as in Roboflow's CSV exports or `train.csv`."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.data.boxes import Box
from vmmr.data.discovery import is_hidden
from vmmr.data.readers.base import SPLIT_NAMES, ReadOptions
from vmmr.data.readers.exports import common
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_rows import LabelRow
from vmmr.data.readers.label_table import LABEL_TABLE_FORMAT, list_tables, read_table_rows

ONE_HOT_FILENAME = "_classes.csv"  # Roboflow's multi-label export
BOX_TABLE_FILENAME = "_annotations.csv"  # has a header for TensorFlow, and none for RetinaNet


def find_split_tables(directory: Path) -> dict[Path, str]:
    """Return the split of each label table that is named after one, or is in a split directory."""
    splits = {}
    for table in list_tables(directory):
        words = table.stem.lower().replace("-", "_").split("_")
        if split := next(filter(None, map(SPLIT_NAMES.get, words)), None):
            splits[table] = split
    for path in sorted(directory.iterdir()):
        if path.is_dir() and not is_hidden(path.name) and path.name.lower() in SPLIT_NAMES:
            splits |= dict.fromkeys(list_tables(path), SPLIT_NAMES[path.name.lower()])
    return {
        table: split
        for table, split in splits.items()
        if table.name in (ONE_HOT_FILENAME, BOX_TABLE_FILENAME)
        or LABEL_TABLE_FORMAT.has_header(table)
    }


def read_rows(options: ReadOptions, image_index: ImageIndex) -> Iterator[LabelRow]:
    """Yield the rows of every table, with the table's split unless they have their own."""
    tables = {options.table: ""} if options.table else find_split_tables(options.directory)
    for table, split in tables.items():
        if table.name == ONE_HOT_FILENAME:
            rows = _read_one_hot_rows(table, image_index, options)
        elif table.name == BOX_TABLE_FILENAME and not LABEL_TABLE_FORMAT.has_header(table):
            rows = _read_retinanet_rows(table, image_index)
        else:
            rows = read_table_rows(replace(options, table=table), image_index)
        for row in rows:
            path = common.find_listed_image(image_index, table, row.path) or row.path
            yield replace(
                row, path=path, cells=row.cells | {"split": row.cells.get("split") or split}
            )


def _read_retinanet_rows(table: Path, image_index: ImageIndex) -> Iterator[LabelRow]:
    with common.translate_parse_errors(table, "RetinaNet CSV"):
        for path, *edges, name in filter(None, csv.reader(io.StringIO(common.read_text(table)))):
            if name:  # an image without objects has empty cells
                box = Box.from_floats(*map(float, edges))
                yield from common.build_rows(image_index, table, path, name, box)


def _read_one_hot_rows(
    table: Path, image_index: ImageIndex, options: ReadOptions
) -> Iterator[LabelRow]:
    """Sort the classes that are 1 into columns, so that an image may be both `Audi` and `red`."""
    with common.translate_parse_errors(table, "CSV"):
        (_, *names), *rows = filter(
            None, csv.reader(io.StringIO(common.read_text(table)), skipinitialspace=True)
        )
        for path, *flags in rows:
            cells: dict[str, str] = {}
            for name in (name for name, flag in zip(names, flags, strict=True) if float(flag)):
                vehicle = options.taxonomy.parse_name(name)
                attributes = () if vehicle.make else ("type", "view", "colour")
                column = next((key for key in attributes if getattr(vehicle, key)), "class")
                if cells.setdefault(column, name) != name:
                    raise VmmrError(
                        f"{table}: {path} has both '{cells[column]}' and '{name}'. Give each image "
                        "one class, or export the dataset with boxes."
                    )
            path = common.find_listed_image(image_index, table, path) or path
            yield LabelRow(path, cells, file=str(table))
