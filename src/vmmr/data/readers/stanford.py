"""Read Stanford Cars (Krause et al., 2013).

Three releases exist: `cars_train` and `cars_test` with the devkit, `car_ims` with `cars_annos.mat`,
and class directories. The first two number the same images differently, so the annotations of one
give wrong labels for the other.
"""

from pathlib import Path
from typing import Any

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import Taxonomy
from vmmr.data.boxes import Box
from vmmr.data.discovery import find_images
from vmmr.data.readers.base import Annotation, ReadOptions, ReadResult
from vmmr.data.readers.class_folders import has_matching_class_names, read_class_folders
from vmmr.data.readers.marker_files import MarkerFileIndex, create_corrupt_file_error, read_matlab

CAR_IMS_ANNOTATIONS_FILE = "cars_annos.mat"
DEVKIT_META_FILE = "cars_meta.mat"
DEVKIT_ANNOTATION_FILES = {  # by split, in order of preference
    "train": ("cars_train_annos.mat",),
    "test": ("cars_test_annos_withlabels.mat", "cars_test_annos.mat"),
}
BOX_FIELDS = ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2")
CLASS_NAME_PATTERN = r"\S+ .+ (Sedan|Coupe|SUV|Convertible|Hatchback|Wagon|Van|Minivan|Cab) \d{4}"
MISSING_TEST_LABELS_MESSAGE = (
    "cars_test_annos.mat has no classes: put cars_test_annos_withlabels.mat, a separate download, "
    "beside it"
)


def is_stanford(markers: MarkerFileIndex) -> bool:
    """Return whether the indexed directory contains any release of Stanford Cars."""
    marker = markers.find_first(
        CAR_IMS_ANNOTATIONS_FILE,
        DEVKIT_META_FILE,
        *DEVKIT_ANNOTATION_FILES["train"],
        *DEVKIT_ANNOTATION_FILES["test"],
        "car_ims",
        "cars_train",
        "cars_test",
    )
    return marker is not None or has_matching_class_names(markers.directory, CLASS_NAME_PATTERN)


def read_stanford(options: ReadOptions) -> ReadResult:
    """Read whichever release is in `options.directory`.

    Class directories take precedence over any annotation files. Raises VmmrError if images or
    annotations are missing, or belong to different releases.
    """
    if has_matching_class_names(options.directory, CLASS_NAME_PATTERN):
        return read_class_folders(options)
    markers = MarkerFileIndex(options.directory)
    images_by_split = {
        split: _index_images(markers, f"cars_{split}") for split in DEVKIT_ANNOTATION_FILES
    }
    has_car_ims = markers.find_first("car_ims") is not None
    if has_car_ims and (annotations_file := markers.find_first(CAR_IMS_ANNOTATIONS_FILE)):
        return _read_car_ims(options.taxonomy, annotations_file, _index_images(markers, "car_ims"))
    if any(images_by_split.values()):
        return _read_devkit(options.taxonomy, markers, images_by_split)
    if has_car_ims:
        raise VmmrError(
            f"{options.directory} has car_ims but no {CAR_IMS_ANNOTATIONS_FILE}. The devkit is "
            "numbered for another release (cars_train and cars_test), and would give wrong labels. "
            f"Add {CAR_IMS_ANNOTATIONS_FILE}."
        )
    result = read_class_folders(options)
    if not any(annotation.vehicle.make for annotation in result.annotations):
        raise VmmrError(
            f"{options.directory} has no Stanford Cars image directory. Extract car_ims, or "
            "cars_train and cars_test, next to the annotations."
        )
    return result


def _read_car_ims(
    taxonomy: Taxonomy, annotations_file: Path, image_paths: dict[str, str]
) -> ReadResult:
    records, class_names = read_matlab(annotations_file, "annotations", "class_names")
    annotations = _parse_records(taxonomy, annotations_file, records, class_names, image_paths)
    return ReadResult(annotations, [annotations_file])


def _read_devkit(
    taxonomy: Taxonomy, markers: MarkerFileIndex, images_by_split: dict[str, dict[str, str]]
) -> ReadResult:
    meta_file = _require_devkit_file(markers, DEVKIT_META_FILE)
    (class_names,) = read_matlab(meta_file, "class_names")
    annotations = []
    index_files = [meta_file]
    for split, image_paths in images_by_split.items():
        if image_paths:
            annotations_file = _require_devkit_file(markers, *DEVKIT_ANNOTATION_FILES[split])
            index_files.append(annotations_file)
            (records,) = read_matlab(annotations_file, "annotations")
            annotations += _parse_records(
                taxonomy, annotations_file, records, class_names, image_paths, devkit_split=split
            )
    return ReadResult(annotations, index_files)


def _require_devkit_file(markers: MarkerFileIndex, *filenames: str) -> Path:
    """Return the first of `filenames` that exists, or raise VmmrError."""
    if file := markers.find_first(*filenames):
        return file
    message = f"{markers.directory} has no {filenames[0]} for its images."
    if markers.find_first(CAR_IMS_ANNOTATIONS_FILE):
        message += (
            f" {CAR_IMS_ANNOTATIONS_FILE} is numbered for another release (car_ims), and would "
            "give wrong labels."
        )
    raise VmmrError(f"{message} Extract the Stanford Cars devkit there.")


def _index_images(markers: MarkerFileIndex, directory_name: str) -> dict[str, str]:
    """Map the file name of each image in `directory_name` to its path within the dataset."""
    directory = markers.find_first(directory_name)
    if directory is None or not directory.is_dir():
        return {}
    prefix = directory.relative_to(markers.directory).as_posix()
    paths = list(find_images(directory))
    image_paths = {path.rpartition("/")[2]: f"{prefix}/{path}" for path in paths}
    if len(image_paths) < len(paths):
        raise VmmrError(
            f"{directory} contains several images with the same file name. Extract it again, into "
            "an empty directory."
        )
    return image_paths


def _parse_records(
    taxonomy: Taxonomy,
    annotations_file: Path,
    records: Any,
    class_names: Any,
    image_paths: dict[str, str],
    devkit_split: str = "",
) -> list[Annotation]:
    """Match the MATLAB structs in `records` to `image_paths` by file name.

    `devkit_split` is empty for the `car_ims` release, whose records contain their split. Raises
    VmmrError if at least half of the images have no record.
    """
    labels = {
        class_id: (name, taxonomy.parse_name(name))
        for class_id, name in enumerate(class_names, start=1)
    }
    path_field = "fname" if devkit_split else "relative_im_path"
    directory_name = f"cars_{devkit_split}" if devkit_split else "car_ims"
    if isinstance(records, dict):  # SciPy unwraps an array of one struct
        records = [records]
    if not len(records):
        raise create_corrupt_file_error(annotations_file, ValueError("it has no records"))
    unlisted_paths = dict(image_paths)
    annotations = []
    try:
        for record in records:
            filename = record[path_field].rpartition("/")[2]
            if filename not in image_paths:
                error_message = f"in {annotations_file.name}, but there is no such image"
                annotation = Annotation(f"{directory_name}/{filename}", error_message=error_message)
            elif "class" not in record:
                annotation = Annotation(
                    image_paths[filename], error_message=MISSING_TEST_LABELS_MESSAGE
                )
            else:
                box = Box.from_one_based(*(record[field] for field in BOX_FIELDS))
                split = devkit_split or ("test" if record["test"] else "train")
                name, vehicle = labels[record["class"]]
                annotation = Annotation(image_paths[filename], name, vehicle, split=split, box=box)
            annotations.append(annotation)
            unlisted_paths.pop(filename, None)
    except (KeyError, TypeError, AttributeError) as error:
        raise create_corrupt_file_error(annotations_file, error) from None
    if len(unlisted_paths) >= len(image_paths) / 2:
        contents = "no images"
        if unlisted_paths:
            contents = f"images such as {min(unlisted_paths.values())}"
        raise VmmrError(
            f"{annotations_file} is numbered for another release, or its images are missing: it "
            f"lists {filename}, but the directory contains {contents}. Use car_ims with "
            f"{CAR_IMS_ANNOTATIONS_FILE}, or cars_train and cars_test with the devkit."
        )
    return annotations + [
        Annotation(path, error_message=f"not in {annotations_file.name}", is_unlisted=True)
        for path in unlisted_paths.values()
    ]
