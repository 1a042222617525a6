"""Read BoxCars116k (Sochor et al., 2018) from its JSON files. Its pickle files are never loaded."""

import posixpath
from dataclasses import replace
from functools import cache
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.utils.files import read_json
from vmmr.data.discovery import find_images
from vmmr.data.readers.base import SPLIT_NAMES, Annotation, ReadOptions, ReadResult
from vmmr.data.readers.marker_files import MarkerFileIndex, create_corrupt_file_error

DATASET_FILE = "json_data/dataset.json"
SPLITS_FILE = "json_data/classification_splits.json"
VIEW_BY_TO_CAMERA = {True: "front", False: "rear"}
# Raised by invalid JSON, or by valid JSON with an unexpected structure.
PARSE_ERRORS = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


def find_boxcars_directory(markers: MarkerFileIndex) -> Path | None:
    """Return the top directory of BoxCars116k, or None if `markers` does not contain it."""
    for marker in [*markers.find_all("json_data"), *markers.find_all("dataset.pkl")]:
        if (marker.parent / "images").is_dir() or (marker.parent / DATASET_FILE).is_file():
            return marker.parent
    return None


def read_boxcars(options: ReadOptions) -> ReadResult:
    """Read the images of `options.subset`, grouped by vehicle.

    Subsets other than "all" have the published splits. Raises VmmrError if a JSON file is missing
    or corrupt.
    """
    directory = find_boxcars_directory(MarkerFileIndex(options.directory)) or options.directory
    dataset_file = directory / DATASET_FILE
    splits_file = directory / SPLITS_FILE
    image_directory = directory / "images"
    index_files = [dataset_file] if options.subset == "all" else [dataset_file, splits_file]
    for required_path in [*index_files, image_directory]:
        if not required_path.exists():
            raise VmmrError(
                f"{required_path} is missing. Extract it from the BoxCars116k archive: vmmr reads "
                "the JSON files, and never loads a pickle file."
            )
    prefix = f"{image_directory.relative_to(options.directory).as_posix()}/"
    image_paths = set(find_images(image_directory))  # includes masks, which no sample lists
    splits = None if options.subset == "all" else _read_splits(splits_file, options.subset)
    parse_name = cache(options.taxonomy.parse_name)
    annotations = []
    try:
        for index, sample in enumerate(read_json(dataset_file)["samples"]):
            if splits is not None and index not in splits:
                continue
            name = sample["annotation"]
            view = VIEW_BY_TO_CAMERA.get(sample.get("to_camera"), "")
            vehicle = replace(parse_name(name), view=view)
            group = f"vehicle {sample.get('vehicle_id', sample.get('id', index))}"
            split = splits[index] if splits else ""
            for instance in sample["instances"]:
                path = posixpath.normpath(instance["path"])
                error_message = ""
                if path not in image_paths:
                    error_message = "in dataset.json, but there is no such image"
                annotations.append(
                    Annotation(
                        prefix + path, name, vehicle, group, split, error_message=error_message
                    )
                )
    except PARSE_ERRORS as error:
        raise create_corrupt_file_error(dataset_file, error) from None
    return ReadResult(annotations, index_files)


def _read_splits(splits_file: Path, subset: str) -> dict[int, str]:
    """Return the split of each vehicle in `subset`, by its index in the dataset's samples."""
    try:
        samples_by_split = read_json(splits_file)[subset]
        return {
            sample_index: SPLIT_NAMES[split]
            for split in samples_by_split.keys() & SPLIT_NAMES.keys()
            for sample_index, _class_index in samples_by_split[split]
        }
    except PARSE_ERRORS as error:
        raise create_corrupt_file_error(splits_file, error) from None
