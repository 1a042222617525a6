"""Read YOLO datasets in the layouts of Ultralytics and Darknet.

Each image has a text file with one object per line: a class index, then fractions of the image.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from vmmr.core.config.params import read_yaml
from vmmr.core.errors import VmmrError
from vmmr.data.boxes import Box
from vmmr.data.readers.base import ReadOptions
from vmmr.data.readers.exports import common
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_rows import LabelRow
from vmmr.data.tables.box_columns import MAX_FRACTION, scale_fractions

NAMES_FILENAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
LABEL_LINE_PATTERN = re.compile(rb"\s*\d+([ \t]+[01](\.\d+)?(e-\d+)?){4}\s")
MIN_POLYGON_VALUES = 7  # fewer values are a box, optionally with a confidence and a track


def is_label_file(file: Path) -> bool:
    """Return whether `file` starts with a line of YOLO labels."""
    return bool(LABEL_LINE_PATTERN.match(common.read_preview(file) + b"\n"))


def read_rows(options: ReadOptions, image_index: ImageIndex) -> Iterator[LabelRow]:
    """Yield a row for each line of each image's label file."""
    names, has_keypoints = _load_class_names(options)
    for path in sorted(image_index.paths):
        if not (label_file := _find_label_file(options.directory, path)):
            continue
        for line_number, line in enumerate(common.read_text(label_file).splitlines(), 1):
            if not line.strip():
                continue
            with common.translate_parse_errors(f"{label_file}, line {line_number}", "YOLO"):
                class_index, *values = map(float, line.split())
                if class_index not in names:
                    raise ValueError(f"the class index {class_index:g} has no name")
                box = _parse_box(values, has_keypoints, image_index.get_size(path))
            yield from common.build_rows(image_index, label_file, path, names[class_index], box)


def _parse_box(values: list[float], has_keypoints: bool, size: tuple[int, int] | None) -> Box:
    if max(values[:4]) > MAX_FRACTION:
        raise ValueError("the coordinates must be fractions of the image")
    is_triangle = len(values) == 6 and values[5] < 1  # otherwise the last value is a track
    if has_keypoints or not (len(values) >= MIN_POLYGON_VALUES or is_triangle):
        return Box.from_values(scale_fractions(values[:4], size), "centre")
    width, height = size or (0, 0)
    x_values, y_values = values[:-1:2], values[1::2]  # a last odd value is the confidence
    return Box.from_points([x * width for x in x_values], [y * height for y in y_values])


def _find_label_file(directory: Path, image_path: str) -> Path | None:
    """Look in the `labels` directory that mirrors the last `images`, then beside the image."""
    mirrored_path = re.sub(r"^(.*/)?images/", r"\1labels/", image_path)
    files = ((directory / path).with_suffix(".txt") for path in (mirrored_path, image_path))
    return next((file for file in files if file.is_file()), None)


def _load_class_names(options: ReadOptions) -> tuple[dict[float, str], bool]:
    """Return the names by class index, and whether the lines have keypoints after their box."""
    for suffix in (".yaml", ".yml"):
        for file in common.list_annotation_files(options, suffix):
            config = read_yaml(file)
            if isinstance(config, dict) and isinstance(names := config.get("names"), list | dict):
                with common.translate_parse_errors(file, "YOLO"):
                    items = names.items() if isinstance(names, dict) else enumerate(names)
                    return {int(index): str(name) for index, name in items}, "kpt_shape" in config
    for filename in NAMES_FILENAMES:
        if names_file := min(options.directory.rglob(filename), default=None):
            return dict(enumerate(common.read_names(names_file))), False
    raise VmmrError(
        f"{options.directory} has YOLO labels, but no class names. Add a data.yaml with `names`, "
        "or a classes.txt with one name per line."
    )
