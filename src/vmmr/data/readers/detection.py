"""Detect the format of a dataset from its files, and refuse a tree that matches none."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from vmmr.core.constants import FormatName
from vmmr.core.errors import VmmrError
from vmmr.core.project import get_active_taxonomy
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.taxonomy.parser import VehicleLabel
from vmmr.core.utils.console import log_info
from vmmr.data.discovery import find_images
from vmmr.data.readers import (
    boxcars,
    class_folders,
    compcars,
    file_names,
    label_table,
    prevention,
    stanford,
)
from vmmr.data.readers.directory_names import UNLABELLED_NAME_PATTERN
from vmmr.data.readers.exports import coco, label_studio, mot, split_tables, xml_formats, yolo
from vmmr.data.readers.marker_files import MarkerFileIndex
from vmmr.data.tables.table_format import TABLE_SUFFIXES

VMMRDB_CLASS_PATTERN = r"[^A-Z_]+_[^A-Z]+_\d{4}"  # as in `honda_civic_1998`
MULTI_WORD_CLASS_PATTERN = r".*[A-Za-z].* .*"
# The names of the directories in which published datasets keep their images.
IMAGE_DIRECTORY_NAMES = ("image", "images", "car_ims", "cars_train", "cars_test")
# In order of precedence: the suffix of an annotation file, a test of its content, and its format.
FILE_TESTS: tuple[tuple[str, Callable[[Path], bool], FormatName], ...] = (
    (".json", label_studio.is_export_file, "label-studio"),
    (".csv", label_studio.is_export_file, "label-studio"),
    (".json", coco.is_annotation_file, "coco"),
    (".xml", xml_formats.is_cvat_file, "cvat"),
    (".xml", xml_formats.is_voc_file, "voc"),
    (".txt", mot.is_track_file, "mot"),
    (".txt", yolo.is_label_file, "yolo"),
)
ANNOTATION_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".xml", ".txt", ".yaml", ".yml")
MAX_TESTED_FILES = 200  # per suffix, and of image names
MAX_LISTED_NAMES = 5


def detect_file_format(file: Path) -> FormatName:
    """Return the format of a table or an annotation file, or raise `VmmrError`."""
    suffix = file.suffix.lower()
    for test_suffix, is_match, format_name in FILE_TESTS:
        if suffix == test_suffix and is_match(file):
            return format_name
    if suffix in (".yaml", ".yml"):
        return "yolo"
    if file.name in (split_tables.ONE_HOT_FILENAME, split_tables.BOX_TABLE_FILENAME):
        return "roboflow"
    if suffix in TABLE_SUFFIXES:
        return "prevention" if prevention.is_prevention_table(file) else "table"
    raise VmmrError(
        f"{file} is not a COCO, Pascal VOC, CVAT, Label Studio or MOT file. Export it in one of "
        "those formats, or as a CSV table."
    )


def detect_format(directory: Path, table: Path | None) -> tuple[FormatName, Path | None]:
    """Return the format of `directory`, and its table: `table` unless another one is found."""
    # Only its name identifies Frontal-103: it has no marker file.
    if "frontal103" in normalise_name(directory.resolve().name):
        return "frontal-103", table
    if table:
        return detect_file_format(table), table
    markers = MarkerFileIndex(directory)
    if formats := _find_published_formats(markers):
        if len(formats) > 1:
            log_info(
                f"{directory} contains two datasets. For the other, use --format {formats[1]}."
            )
        return formats[0], None
    if split_tables.find_split_tables(directory):
        return "roboflow", None
    if table := find_other_table(directory):
        return detect_file_format(table), table

    taxonomy = get_active_taxonomy()
    classes = class_folders.list_class_labels(directory, taxonomy)
    # Class directories come first, because their annotation files often say only `car`.
    if 2 * sum(label.vehicle != VehicleLabel() for label in classes) <= len(classes):
        if format_name := _detect_export_format(directory):
            return format_name, None
        sampled_paths = islice(find_images(directory), MAX_TESTED_FILES)
        if len(classes) < 2 and file_names.has_labelled_names(sampled_paths, taxonomy):
            return "filenames", None
    _validate_class_directories(directory, markers)
    _validate_class_names(directory, [label.name for label in classes])
    is_vmmrdb = class_folders.has_matching_class_names(directory, VMMRDB_CLASS_PATTERN)
    return "vmmrdb" if is_vmmrdb else "folders", None


def find_other_table(directory: Path) -> Path | None:
    """Return the only table in `directory` that has a path and a label column, or None."""
    tables = [
        table
        for table in label_table.list_tables(directory)
        # The reader reports the fault of a table that is evidently meant as the labels.
        if table.stem.lower() == "labels" or label_table.LABEL_TABLE_FORMAT.has_header(table)
    ]
    if len(tables) > 1:
        raise VmmrError(
            f"{directory} has the label tables {tables[0].name} and {tables[1].name}. Pass the "
            "path of one of them."
        )
    return tables[0] if tables else None


def _detect_export_format(directory: Path) -> FormatName | None:
    paths = list(find_images(directory, ANNOTATION_SUFFIXES))
    for suffix, is_match, format_name in FILE_TESTS:
        files = (directory / path for path in paths if path.lower().endswith(suffix))
        if any(map(is_match, islice(files, MAX_TESTED_FILES))):
            return format_name
    return None


def _validate_class_names(directory: Path, names: list[str]) -> None:
    """Raise `VmmrError` if the tree has images, but no directory name that could be a label."""
    if not all(map(UNLABELLED_NAME_PATTERN.fullmatch, names)) or not any(find_images(directory)):
        return
    for table in label_table.list_tables(directory):
        list(label_table.LABEL_TABLE_FORMAT.read_rows(table))  # raises with the table's fault
    cause = "its images are not in class directories"
    fix = "Put the images in one directory per class, or list them in a labels.csv."
    if names:
        cause = f"directories such as {', '.join(names[:MAX_LISTED_NAMES])} do not name classes"
        fix += " To use those names as classes, pass --format folders."
    raise VmmrError(
        f"{directory} has no labels: it has no label table or known annotation file, and "
        f"{cause}. {fix}"
    )


def _find_published_formats(markers: MarkerFileIndex) -> list[FormatName]:
    """Return the formats of the published datasets in `markers`, in order of precedence."""
    is_present: dict[FormatName, bool] = {
        "compcars": compcars.find_web_directory(markers) is not None,
        "compcars-surveillance": compcars.find_surveillance_directory(markers) is not None,
        "boxcars": boxcars.find_boxcars_directory(markers) is not None,
        "stanford": stanford.is_stanford(markers),
    }
    return [name for name in is_present if is_present[name]]


def _validate_class_directories(directory: Path, markers: MarkerFileIndex) -> None:
    """Raise VmmrError if reading `directory` as class directories would give wrong labels."""
    if _is_published_image_directory(directory):
        raise VmmrError(
            f"{directory} contains a dataset's images without its labels. "
            f"Pass {directory.resolve().parent} instead."
        )
    if video_file := markers.find_first("video_camera1.mp4"):
        raise VmmrError(
            f"{video_file} is a PREVENTION video. Extract crops from it with "
            "`vmmr data prevention` first."
        )
    if (workbook := markers.find_first("labels.xls")) and workbook.parent == directory:
        raise VmmrError(f"{workbook} is in Excel's old format. Save it as .xlsx or 'CSV UTF-8'.")
    if nested_table := markers.find_first(label_table.LABEL_TABLE_FILENAME):
        raise VmmrError(
            f"{directory} has a label table in a subdirectory. Pass {nested_table}, or use "
            "--format folders."
        )


def _is_published_image_directory(directory: Path) -> bool:
    """Return whether `directory` is only the image directory of a published dataset."""
    resolved = directory.resolve()
    if resolved.name.lower() not in IMAGE_DIRECTORY_NAMES:
        return False
    is_stanford_name = resolved.name.startswith("car")
    has_sibling_annotations = any(
        (resolved.parent / name).exists()
        for name in (
            compcars.WEB_NAMES_FILE,
            compcars.SURVEILLANCE_NAMES_FILE,
            boxcars.DATASET_FILE,
        )
    )
    if not (is_stanford_name or has_sibling_annotations):
        return False
    return not class_folders.has_matching_class_names(directory, MULTI_WORD_CLASS_PATTERN)
