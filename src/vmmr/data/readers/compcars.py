"""Read the web and surveillance parts of CompCars (Yang et al., 2015)."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.normalisation import normalise_name, split_words
from vmmr.core.taxonomy.parser import YEAR_PATTERN, Taxonomy, VehicleLabel
from vmmr.core.utils.console import log_info
from vmmr.data.boxes import Box
from vmmr.data.discovery import find_images
from vmmr.data.readers.base import Annotation, ReadOptions, ReadResult
from vmmr.data.readers.marker_files import MarkerFileIndex, create_corrupt_file_error, read_matlab

WEB_NAMES_FILE = "misc/make_model_name.mat"
WEB_SPLIT_FILES = {
    "train": "train_test_split/classification/train.txt",
    "test": "train_test_split/classification/test.txt",
}
WEB_PATH_PATTERN = re.compile(r"[0-9]+/[0-9]+/(?P<year>[^/]+)/[^/]+")  # make ID/model ID/year/file

SURVEILLANCE_NAMES_FILE = "sv_make_model_name.mat"
SURVEILLANCE_SPLIT_FILES = {"train": "train_surveillance.txt", "test": "test_surveillance.txt"}
SURVEILLANCE_PATH_PATTERN = re.compile(r"[0-9]+/[^/]+")  # model ID/file

VIEW_BY_ID = {1: "front", 2: "rear", 3: "side", 4: "front-side", 5: "rear-side"}
MAKE_ALIASES = {"Mustang": "Yema"}  # translations that have another meaning in other datasets
MIN_BOX_SIDE_PIXELS = 16  # about a dozen published boxes are smaller, and are annotation errors

# The class name and the label of each model directory, by its path relative to `image`.
type ModelLabels = dict[str, tuple[str, VehicleLabel]]


def find_web_directory(markers: MarkerFileIndex) -> Path | None:
    """Return the top directory of the web part, or None if `markers` does not contain it."""
    if names_file := markers.find_first("make_model_name.mat"):
        parent = names_file.parent
        return parent.parent if parent.name == "misc" else parent
    for path in markers.find_all("image"):
        if path.is_dir() and WEB_PATH_PATTERN.fullmatch(next(find_images(path), "")):
            return path.parent
    return None


def find_surveillance_directory(markers: MarkerFileIndex) -> Path | None:
    """Return the top directory of the surveillance part, or None if `markers` lacks it."""
    marker = markers.find_first(SURVEILLANCE_NAMES_FILE, *SURVEILLANCE_SPLIT_FILES.values())
    return marker.parent if marker else None


def read_web(options: ReadOptions) -> ReadResult:
    """Read the web images, with their years, viewpoints and boxes.

    The subset "official" has the images and splits of the published classification lists, "paper"
    has every image of the models in those lists, and "all" has every image.
    """
    directory = find_web_directory(MarkerFileIndex(options.directory)) or options.directory
    names_file = _require_names_file(directory / WEB_NAMES_FILE)
    index_files = [names_file, *(directory / name for name in WEB_SPLIT_FILES.values())]
    paths = _list_image_paths(directory)
    splits = {}
    if options.subset != "all":
        hint = "Extract it, or use --subset all."
        splits = _read_splits(directory, WEB_SPLIT_FILES, WEB_PATH_PATTERN, hint)
    if options.subset == "official":
        paths = [path for path in paths if path in splits]
    elif options.subset == "paper":
        listed_models = set(map(_get_model_directory, splits))
        paths = [path for path in paths if _get_model_directory(path) in listed_models]

    valid_paths = filter(WEB_PATH_PATTERN.fullmatch, paths)
    labels = _read_web_labels(options.taxonomy, names_file, valid_paths)
    prefix = _get_path_prefix(options, directory)
    annotations = []
    missing_label_count = 0
    for path in paths:
        match = WEB_PATH_PATTERN.fullmatch(path)
        if not match or _get_model_directory(path) not in labels:
            annotations.append(_create_unknown_model_annotation(prefix + path, names_file))
            continue
        name, vehicle = labels[_get_model_directory(path)]
        view = ""
        box = None
        label_file = directory / f"label/{path.rpartition('.')[0]}.txt"
        if label_file.is_file():
            view, box = _read_view_and_box(label_file)
            index_files.append(label_file)
        else:
            missing_label_count += 1
        year = match["year"] if YEAR_PATTERN.fullmatch(match["year"]) else ""
        vehicle = replace(vehicle, year=year, view=view)
        split = splits[path] if options.subset == "official" else ""
        annotations.append(Annotation(prefix + path, name, vehicle, split=split, box=box))
    if missing_label_count:
        log_info(
            f"{missing_label_count} files are missing from {directory / 'label'}, so their images "
            "have no box or viewpoint."
        )
    annotations += _create_missing_image_annotations(splits, paths, prefix)
    return ReadResult(annotations, index_files)


def read_surveillance(options: ReadOptions) -> ReadResult:
    """Read the surveillance images, which are all front views, with their published splits."""
    directory = find_surveillance_directory(MarkerFileIndex(options.directory)) or options.directory
    names_file = _require_names_file(directory / SURVEILLANCE_NAMES_FILE)
    (rows,) = read_matlab(names_file, "sv_make_model_name")
    make_and_model_names = {
        str(model_id): (_get_cell_text(row, 1), _get_cell_text(row, 2))
        for model_id, row in enumerate(rows, start=1)
    }
    labels = _build_labels(options.taxonomy, make_and_model_names)
    paths = _list_image_paths(directory)
    prefix = _get_path_prefix(options, directory)
    splits = _read_splits(directory, SURVEILLANCE_SPLIT_FILES, SURVEILLANCE_PATH_PATTERN)
    annotations = []
    for path in paths:
        model_directory = path.split("/")[0]
        if model_directory in labels:
            name, vehicle = labels[model_directory]
            vehicle = replace(vehicle, view="front")
            annotations.append(Annotation(prefix + path, name, vehicle, split=splits.get(path, "")))
        else:
            annotations.append(_create_unknown_model_annotation(prefix + path, names_file))
    annotations += _create_missing_image_annotations(splits, paths, prefix)
    index_files = [names_file, *(directory / name for name in SURVEILLANCE_SPLIT_FILES.values())]
    return ReadResult(annotations, index_files)


def read_model_list(directory: Path, taxonomy: Taxonomy) -> list[str]:
    """Return the class names of the 431 models in the official lists, ordered by model ID."""
    directory = find_web_directory(MarkerFileIndex(directory)) or directory
    splits = _read_splits(directory, WEB_SPLIT_FILES, WEB_PATH_PATTERN)
    labels = _read_web_labels(taxonomy, _require_names_file(directory / WEB_NAMES_FILE), splits)
    model_directories = sorted(labels, key=lambda path: int(path.split("/")[1]))
    return [labels[model_directory][0] for model_directory in model_directories]


def _require_names_file(names_file: Path) -> Path:
    if not names_file.is_file():
        raise VmmrError(
            f"{names_file} is missing, so the numbered directories of CompCars cannot be labelled. "
            "Extract it from the dataset's archive."
        )
    return names_file


def _list_image_paths(directory: Path) -> list[str]:
    image_directory = directory / "image"
    if not image_directory.is_dir():
        raise VmmrError(
            f"{image_directory} is missing. Extract every part of the CompCars archive."
        )
    return list(find_images(image_directory))


def _get_path_prefix(options: ReadOptions, directory: Path) -> str:
    """Return the path from `options.directory` to the images, with a trailing slash."""
    return f"{(directory / 'image').relative_to(options.directory).as_posix()}/"


def _get_model_directory(web_path: str) -> str:
    """Return the `<make ID>/<model ID>` part of a web image's path."""
    return "/".join(web_path.split("/")[:2])


def _read_splits(
    directory: Path,
    split_files: dict[str, str],
    path_pattern: re.Pattern[str],
    hint: str = "Extract it from the dataset's archive.",
) -> dict[str, str]:
    """Return the split of each listed image path. `hint` ends the error for a missing list."""
    splits = {}
    for split, relative_path in split_files.items():
        split_file = directory / relative_path
        if not split_file.is_file():
            raise VmmrError(
                f"{split_file}, which lists the {split} images of CompCars, is missing. {hint}"
            )
        for path in split_file.read_text(encoding="utf-8-sig", errors="replace").split():
            if not path_pattern.fullmatch(path):
                raise create_corrupt_file_error(split_file, path)
            splits[path] = split
    return splits


def _read_web_labels(taxonomy: Taxonomy, names_file: Path, paths: Iterable[str]) -> ModelLabels:
    """Return the labels of the model directories that contain `paths`."""
    make_names, model_names = read_matlab(names_file, "make_names", "model_names")
    make_and_model_names = {}
    for model_directory in set(map(_get_model_directory, paths)):
        make_id, model_id = map(int, model_directory.split("/"))
        make = _get_cell_text(make_names, make_id)
        model = _get_cell_text(model_names, model_id)
        make_and_model_names[model_directory] = (make, model)
    return _build_labels(taxonomy, make_and_model_names)


def _get_cell_text(cells: Any, one_based_index: int) -> str:
    """Return the text in a MATLAB cell array, or "" for an empty cell or an invalid index."""
    value = cells[one_based_index - 1] if 1 <= one_based_index <= len(cells) else ""
    return " ".join(value.split()) if isinstance(value, str) else ""


def _build_labels(
    taxonomy: Taxonomy, make_and_model_names: dict[str, tuple[str, str]]
) -> ModelLabels:
    """Label each model directory that has both a make and a model name.

    The class name is the canonical make followed by CompCars' model name, and by the model ID if
    it would otherwise not be unique.
    """
    labels = {}
    for model_directory, (make, model) in make_and_model_names.items():
        if make and model:
            vehicle = taxonomy.parse_fields(MAKE_ALIASES.get(make, make), model)
            model_words = split_words(model)
            if make_index := taxonomy.index.makes.get(normalise_name(vehicle.make)):
                model_words = taxonomy.strip_make(make_index, model_words)
            labels[model_directory] = (" ".join([vehicle.make, *model_words]), vehicle)
    name_counts = Counter(name for name, _ in labels.values())
    for model_directory, (name, vehicle) in labels.items():
        if name_counts[name] > 1:
            model_id = model_directory.split("/")[-1]
            labels[model_directory] = (f"{name} #{model_id}", vehicle)
    return labels


def _read_view_and_box(label_file: Path) -> tuple[str, Box | None]:
    try:
        view_id, _box_count, *coordinates = map(int, label_file.read_bytes().split())
        box = Box.from_one_based(*coordinates[:4]) if coordinates else None
    except (ValueError, TypeError) as error:
        raise create_corrupt_file_error(label_file, error) from None
    if box and box.shortest_side < MIN_BOX_SIDE_PIXELS:
        box = None
    return VIEW_BY_ID.get(view_id, ""), box


def _create_unknown_model_annotation(path: str, names_file: Path) -> Annotation:
    return Annotation(path, error_message=f"{names_file.name} has no name for its directory")


def _create_missing_image_annotations(
    listed_paths: Iterable[str], existing_paths: Iterable[str], prefix: str
) -> list[Annotation]:
    return [
        Annotation(prefix + path, error_message="in CompCars' lists, but there is no such image")
        for path in sorted(set(listed_paths) - set(existing_paths))
    ]
