"""Find and load the annotation files of an export, and build its rows."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.utils.files import read_user_text
from vmmr.data.boxes import Box
from vmmr.data.discovery import find_images
from vmmr.data.readers.base import ReadOptions
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_cells import convert_attributes
from vmmr.data.readers.label_rows import LabelRow, find_path_split

MAX_FILE_MEGABYTES = 500
PREVIEW_BYTES = 65_536
# The objects that detection datasets label beside vehicles.
NON_VEHICLE_NAMES = {
    "person", "people", "pedestrian", "rider", "cyclist", "face", "plate", "numberplate",
    "licenceplate", "licenseplate", "wheel", "logo", "trafficlight", "trafficsign", "stopsign",
    "dontcare", "ignore", "ignoredregion",
}  # fmt: skip


def list_annotation_files(options: ReadOptions, suffix: str) -> list[Path]:
    """Return the file that the user named if it has `suffix`, or else all such files."""
    if options.table and options.table.suffix.lower() == suffix:
        return [options.table]
    return [options.directory / path for path in find_images(options.directory, (suffix,))]


def read_preview(file: Path) -> bytes:
    """Return the start of `file`, which is enough to recognise its format."""
    with file.open("rb") as stream:
        return stream.read(PREVIEW_BYTES)


def read_text(file: Path) -> str:
    """Return the text of an annotation file."""
    return read_user_text(file, MAX_FILE_MEGABYTES)


def read_names(file: Path) -> list[str]:
    """Return the non-empty lines of a file that lists one class name per line."""
    return [line.strip() for line in read_text(file).splitlines() if line.strip()]


def load_json(file: Path) -> Any:
    """Return the parsed content of a JSON annotation file."""
    return json.loads(read_text(file))


def load_xml(file: Path) -> ElementTree.Element:
    """Return the root element. Expat limits entity expansion, and loads no external entity."""
    return ElementTree.fromstring(read_text(file))


@contextmanager
def translate_parse_errors(file: Path | str, format_title: str) -> Iterator[None]:
    """Convert the errors that a malformed `file` causes in the block to `VmmrError`."""
    try:
        yield
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        SyntaxError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise VmmrError(
            f"{file} is not valid {format_title} ({error!r:.100}). Correct it or export it again."
        ) from None


def build_rows(
    image_index: ImageIndex,
    file: Path,
    listed_path: str,
    class_name: str,
    box: Box | None = None,
    attributes: Mapping[str, object] | None = None,
) -> list[LabelRow]:
    """Return the row for one object that `file` lists, or no row if it is not a vehicle."""
    if normalise_name(class_name) in NON_VEHICLE_NAMES:
        return []
    path = find_listed_image(image_index, file, listed_path) or listed_path
    cells = {"class": class_name, "split": find_path_split(path)}
    cells |= convert_attributes(attributes or {})
    if "track" in cells:  # each annotation file numbers its own tracks
        cells.setdefault("sequence", file.relative_to(image_index.directory).as_posix())
    return [LabelRow(path, cells, box, str(file))]


def find_listed_image(image_index: ImageIndex, file: Path, listed_path: str) -> str | None:
    """Return the image that `file` refers to as `listed_path`, or None."""
    sibling_path = (file.parent.relative_to(image_index.directory) / listed_path).as_posix()
    exact_paths = (path for path in (sibling_path, listed_path) if path in image_index.paths)
    return next(exact_paths, None) or image_index.resolve_name(listed_path, file)
