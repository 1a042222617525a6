"""Read Label Studio's exports: JSON, JSON-MIN and CSV. Its coordinates are percentages."""

import cmath
import csv
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from vmmr.data.boxes import Box
from vmmr.data.discovery import IMAGE_SUFFIXES
from vmmr.data.readers.base import ReadOptions
from vmmr.data.readers.exports import common
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_cells import convert_attributes
from vmmr.data.readers.label_rows import LabelRow
from vmmr.data.tables.box_columns import scale_fractions

UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}-")  # added to the name of an uploaded file
COORDINATES = ("x", "y", "width", "height")

type Region = dict[str, Any]  # the values of one box, or of the whole image


def is_export_file(file: Path) -> bool:
    """Return whether the start of the JSON or CSV `file` has Label Studio's keys."""
    preview = common.read_preview(file)
    if file.suffix.lower() == ".csv":
        return b"annotation_id" in preview and b"annotator" in preview
    return b"[" in preview[:4] and (b'"annotation_id"' in preview or b'"from_name"' in preview)


def read_rows(options: ReadOptions, image_index: ImageIndex) -> Iterator[LabelRow]:
    """Yield a row for each rectangle, or for the choices of an image that has none.

    If a task has several annotations, the last one counts.
    """
    files = (
        [options.table]
        if options.table
        else [
            file
            for suffix in (".json", ".csv")
            for file in common.list_annotation_files(options, suffix)
        ]
    )
    for file in filter(is_export_file, files):
        with common.translate_parse_errors(file, "Label Studio data"):
            tasks = {_find_image_url(task): task for task in _load_tasks(file)}
            for url, task in tasks.items():
                path = _resolve_url(image_index, file, url)
                image_values, boxes = _split_regions(task)
                for region in boxes or [{}]:
                    values = image_values | region
                    box = _compute_box(region, image_index.get_size(path)) if region else None
                    class_name = convert_attributes(values).get("class", "")
                    yield from common.build_rows(image_index, file, path, class_name, box, values)


def _compute_box(region: Region, image_size: tuple[int, int] | None) -> Box:
    """Return the envelope of a rectangle that is rotated clockwise about its top-left corner."""
    x, y, width, height = scale_fractions([region[name] / 100 for name in COORDINATES], image_size)
    rotation = cmath.rect(1, math.radians(region.get("rotation", 0)))
    corners = [
        complex(x, y) + rotation * complex(*size) for size in product((0, width), (0, height))
    ]
    return Box.from_points([corner.real for corner in corners], [corner.imag for corner in corners])


def _load_tasks(file: Path) -> list[dict[str, Any]]:
    if file.suffix.lower() == ".json":
        return common.load_json(file)
    text = common.read_text(file)
    dialect = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t")
    return [
        {
            name: json.loads(cell) if cell.startswith(("[", "{")) else cell
            for name, cell in row.items()
        }
        for row in csv.DictReader(io.StringIO(text), delimiter=dialect.delimiter)
    ]


def _find_image_url(task: dict[str, Any]) -> str:
    values = task.get("data", task)
    urls = (text for text in values.values() if str(text).lower().endswith(IMAGE_SUFFIXES))
    return next(urls, None) or values["image"]


def _resolve_url(image_index: ImageIndex, file: Path, url: str) -> str:
    path = unquote(url.rpartition("?d=")[2]).partition("?")[0]
    original_name = UPLOAD_PREFIX_PATTERN.sub("", path.rpartition("/")[2])
    matches = (image_index.resolve_name(name, file) for name in (path, original_name))
    return next(filter(None, matches), path)


def _split_regions(task: dict[str, Any]) -> tuple[Region, list[Region]]:
    """Return the values of the whole image, and those of each box, by the name of their control."""
    regions: dict[object, Region] = defaultdict(dict)
    if "data" in task:
        annotations = [entry for entry in task["annotations"] if not entry.get("was_cancelled")]
        for result in annotations[-1]["result"] if annotations else ():
            value = result.get("value", {})
            key = result.get("id", id(result)) if "x" in value else None
            regions[key] |= _read_value(result.get("from_name", ""), value)
    else:  # JSON-MIN and CSV have one key per control
        for name, value in task.items():
            if isinstance(value, list) and all(
                isinstance(entry, dict) and "x" in entry for entry in value
            ):
                for entry in value:
                    regions[tuple(entry.get(key) for key in COORDINATES)] |= _read_value(
                        name, entry
                    )
            else:
                regions[None] |= (
                    _read_value(name, value) if isinstance(value, dict) else {name: value}
                )
    return regions.pop(None, {}), [region for region in regions.values() if "width" in region]


def _read_value(control_name: str, value: dict[str, Any]) -> Region:
    """Return the coordinates and the first label of `value`. An unknown control sets the class."""
    region = {name: value[name] for name in (*COORDINATES, "rotation") if name in value}
    for key in ("rectanglelabels", "labels", "choices", "text"):
        if labels := value.get(key):
            if convert_attributes({control_name: labels[0]}):
                region[control_name] = labels[0]
            elif key != "text" and not (key == "choices" and "x" in value):
                region["class"] = labels[0]
    return region
