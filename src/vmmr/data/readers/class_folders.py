"""Read datasets with one directory per class, and optionally more levels."""

import re
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import Taxonomy, VehicleLabel, get_builtin_taxonomy
from vmmr.data.discovery import find_images, is_hidden
from vmmr.data.readers.base import (
    SPLIT_NAMES,
    Annotation,
    ReadOptions,
    ReadResult,
)
from vmmr.data.readers.directory_names import DirectoryLabel, parse_directory_names
from vmmr.data.vehicle_ids import parse_file_name_group

MAX_WRAPPER_DEPTH = 4
CLASS_PATTERN_MATCH_FRACTION = 0.8
VMMRDB_MIN_IMAGES_PER_CLASS = 21  # defines the subset that the VMMRdb paper uses


def read_class_folders(options: ReadOptions) -> ReadResult:
    """Label each image by the names of its parent directories.

    Raises VmmrError if split directories and class directories are at the same level.
    """
    directory = _skip_wrapper_directories(options.directory, options.taxonomy)
    prefix = "".join(f"{part}/" for part in directory.relative_to(options.directory).parts)
    paths = list(find_images(directory))
    top_level_names = {path.split("/")[0] for path in paths if "/" in path}
    split_names = {name for name in top_level_names if name.lower() in SPLIT_NAMES}
    if split_names and split_names != top_level_names:
        raise VmmrError(
            f"{directory} contains both split directories ('{min(split_names)}') and other "
            f"directories ('{min(top_level_names - split_names)}'). Move the others elsewhere, or "
            "pass one of its subdirectories."
        )
    parse_names = cache(partial(parse_directory_names, options.taxonomy))
    annotations = []
    for path in paths:
        label = parse_names(tuple(path.split("/")[:-1]))
        if label.name:
            annotation = Annotation(
                prefix + path,
                label.name,
                label.vehicle,
                group=label.group or parse_file_name_group(path, label.name),
                split=label.split,
                group_reason="directory" if label.group else "file name",
                plate=label.plate,
            )
        else:
            annotation = Annotation(
                prefix + path, error_message="not in a class directory", is_unlisted=True
            )
        annotations.append(annotation)
    return ReadResult(annotations)


def read_vmmrdb(options: ReadOptions) -> ReadResult:
    """Read VMMRdb. The subset "paper" keeps only the classes with more than 20 images."""
    result = read_class_folders(options)
    if options.subset == "all":
        return result
    class_sizes = Counter(annotation.name for annotation in result.annotations)
    annotations = [
        annotation
        for annotation in result.annotations
        if class_sizes[annotation.name] >= VMMRDB_MIN_IMAGES_PER_CLASS
    ]
    if not annotations:
        raise VmmrError(
            f"The subset '{options.subset}' requires classes of at least "
            f"{VMMRDB_MIN_IMAGES_PER_CLASS} images, but {options.directory} has none. "
            "Use --subset all."
        )
    return replace(result, annotations=annotations)


def list_class_labels(directory: Path, taxonomy: Taxonomy) -> list[DirectoryLabel]:
    """Return the distinct classes that `directory` has when it is read as class directories."""
    directory = _skip_wrapper_directories(directory, taxonomy)
    parents = {tuple(path.split("/")[:-1]) for path in find_images(directory)}
    labels = (parse_directory_names(taxonomy, names) for names in sorted(parents))
    return list({label.name: label for label in labels if label.name}.values())


def has_matching_class_names(directory: Path, pattern: str) -> bool:
    """Return whether most class directories in `directory` match the regex `pattern` in full."""
    directory = _skip_wrapper_directories(directory, get_builtin_taxonomy())
    names = _list_image_subdirectories(directory)
    if names and names[0].lower() in SPLIT_NAMES:
        names = _list_image_subdirectories(directory / names[0])
    match_count = sum(1 for name in names if re.fullmatch(pattern, name))
    return match_count > CLASS_PATTERN_MATCH_FRACTION * len(names)


def _skip_wrapper_directories(directory: Path, taxonomy: Taxonomy) -> Path:
    """Return the directory that directly contains the class or split directories.

    An archive often extracts to a single directory, which must not be read as the only class.
    Returns `directory` itself unless most names in the inner directory are recognised.
    """

    def is_class_or_split(name: str) -> bool:
        # In `tractors/red`, the colour only subdivides the class.
        vehicle = replace(taxonomy.parse_name(name), colour="")
        return name.lower() in SPLIT_NAMES or vehicle != VehicleLabel()

    inner_directory = directory
    names = _list_image_subdirectories(directory)
    for _ in range(MAX_WRAPPER_DEPTH):
        if len(names) != 1 or is_class_or_split(names[0]) or taxonomy.is_make(names[0]):
            break
        inner_directory /= names[0]
        names = _list_image_subdirectories(inner_directory)
    recognised_count = sum(map(is_class_or_split, names))
    return inner_directory if recognised_count > len(names) / 2 else directory


def _list_image_subdirectories(directory: Path) -> list[str]:
    """Return the sorted names of the visible subdirectories that contain images.

    Others are ignored because a project's copy of the dataset lacks them, and must read the same.
    """
    return sorted(
        path.name
        for path in directory.iterdir()
        if path.is_dir() and not is_hidden(path.name) and any(find_images(path))
    )
