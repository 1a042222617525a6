"""Inspect, train and evaluate on dataset directories, without a project or the pipeline."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import cast

import pandas as pd

from vmmr.core.bundle import validate_bundle_destination, write_bundle
from vmmr.core.config.params import SplitConfig
from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.constants import CATALOGUE_LEVELS, LEVELS, Level
from vmmr.core.errors import VmmrError
from vmmr.core.project import get_active_taxonomy
from vmmr.core.taxonomy.normalisation import format_display_name, normalise_name
from vmmr.core.utils.console import log_warning
from vmmr.data.grouping import count_grouped_images
from vmmr.data.image_record import to_image_records
from vmmr.data.labels import count_classes, find_default_level, find_unrecognised_rows, get_labels
from vmmr.data.manifest import build_manifest
from vmmr.data.quality.statistics import compute_preset_compositions
from vmmr.data.quality.unmatched_names import find_unmatched_names
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.scan import (
    filter_skipped_rows,
    filter_valid_rows,
    prefix_paths,
    scan_dataset,
    scan_image_files,
)
from vmmr.data.schemas import DatasetDescription, SkippedImage
from vmmr.data.seen_images import SeenImages, find_seen_rows
from vmmr.data.splits import find_leaked_rows
from vmmr.data.training_set import select_training_set, validate_not_mixed
from vmmr.data.viewpoints import merge_viewpoints
from vmmr.evaluation.metrics import compute_metrics
from vmmr.evaluation.predictions import build_predictions_table
from vmmr.evaluation.schemas import DatasetScores
from vmmr.inference.predictor import Predictor
from vmmr.training.train import train_model

MAX_LISTED_LABELS = 5  # in a warning


def scan_directory(location: DatasetLocation) -> pd.DataFrame:
    """Scan one dataset, with the name of its directory as the `source` column."""
    read_result = location.read_annotations(get_active_taxonomy())
    return scan_dataset(location, read_result, location.directory.resolve().name)


def scan_directories(locations: list[DatasetLocation]) -> pd.DataFrame:
    """Return the valid rows of several datasets, with `path` prefixed by each one's directory.

    A repeated location is scanned once. Datasets whose directories have the same name get their
    path as `source`, so that sources are unique.
    """
    unique_locations = {
        (location.table or location.directory).resolve(): location for location in locations
    }.values()
    name_counts = Counter(location.directory.resolve().name for location in unique_locations)
    scans = []
    for location in unique_locations:
        scan = filter_valid_rows(prefix_paths(location.directory, scan_directory(location)))
        if name_counts[location.directory.resolve().name] > 1:
            scan["source"] = str(location.table or location.directory)
        scans.append(scan)
    return pd.concat(scans, ignore_index=True)


def describe_dataset(location: DatasetLocation, scan: pd.DataFrame) -> DatasetDescription:
    """Summarise the dataset at `location` from its `scan`, for `vmmr data inspect`."""
    images = filter_valid_rows(scan)
    return {
        "format": location.format,
        "layout": location.dataset_format.title,
        "subset": location.subset,
        "images": len(images),
        "boxes": int((images["box"] != "").sum()),
        "groups": images["group"].nunique(),
        "grouped": count_grouped_images(images),
        "simulated": bool(images["simulated"].any()),
        "skipped": _list_skipped_images(scan),
        "unrecognised": sorted(images.loc[find_unrecognised_rows(images), "class"].unique()),
        "unmatched": find_unmatched_names(images, get_active_taxonomy()),
        "presets": {
            name: {"classes": composition["classes"], "images": composition["images"]}
            for name, composition in compute_preset_compositions(images).items()
        },
        "classes": {level: count_classes(images, level) for level in LEVELS},
    }


def train_on_directories(
    locations: list[DatasetLocation],
    level: Level,
    config: TrainingConfig,
    output_directory: Path,
    *,
    weights_from: Path | None = None,
    order_from: Path | None = None,
) -> None:
    """Train one model on the union of the datasets' classes, and write its bundle.

    This command scores no test split, so none is held out unless a dataset defines one.
    `weights_from` and `order_from` are bundle directories, as in `train_model`.
    """
    validate_bundle_destination(output_directory)
    directories = [location.directory for location in locations]
    images = merge_viewpoints(scan_directories(locations), config)
    images["label"] = get_labels(images, level)
    if unlabelled_count := (images["label"] == "").sum():
        log_warning(f"Skipped {unlabelled_count} images without a label at level '{level}'.")
    images["split"] = images["split"].replace("", "train")
    images = build_manifest(images, Path(), SplitConfig())
    # A class so small that all its images were assigned to validation is trained on instead.
    training_labels = images.loc[images["split"] == "train", "label"]
    is_validation_only = (images["split"] == "validation") & ~images["label"].isin(training_labels)
    images.loc[is_validation_only, "split"] = "train"
    hint = "Choose another --level, or add data. `vmmr data inspect` lists the classes."
    if unlabelled_count == len(images) and (default_level := find_default_level(images)):
        hint = f"Pass --level {default_level}."
    rows = select_training_set(
        images[~find_leaked_rows(images)],
        subject=f"At level '{level}', {' with '.join(map(str, directories))}",
        hint=hint,
        is_open_set=config.is_open_set and level in CATALOGUE_LEVELS,
    )
    train_model(
        rows,
        level,
        config,
        image_root=Path(),
        output_directory=output_directory,
        weights_from=weights_from,
        order_from=order_from,
    )


def extend_bundle(
    predictor: Predictor, class_name: str, image_files: list[Path], output_directory: Path
) -> str:
    """Write a copy of the predictor's bundle with one more class, and return that class's label.

    `image_files` are examples of the class, and may be empty. Raises `VmmrError` if the model has
    no frozen backbone, if an image is unreadable, or if simulated and real data would be mixed.
    """
    from vmmr.models.anchored.model import AnchoredModel
    from vmmr.training.anchored.add_class import add_class

    metadata = predictor.card
    if not metadata.model_family.has_frozen_backbone:
        raise VmmrError(
            f"Cannot add a class to a model with the recipe '{metadata.settings['recipe']}'. "
            "Continue training it with `vmmr train --weights-from`, or use the recipe 'robust'."
        )
    if not normalise_name(class_name):
        raise VmmrError(f"Invalid class name '{class_name}': it must contain a letter or a digit.")
    validate_bundle_destination(output_directory)
    vehicle = get_active_taxonomy().parse_name(class_name)
    class_row = pd.DataFrame([{"class": class_name, **asdict(vehicle)}])
    label = get_labels(class_row, metadata.level, metadata.classes)[0]
    label = label or format_display_name(class_name)
    scan = scan_image_files(image_files)
    for file, error_message, is_simulated in zip(
        image_files, scan["problem"], scan["simulated"], strict=True
    ):
        if error_message:
            raise VmmrError(f"Cannot read {file}: {error_message}. Fix the file, or omit it.")
        validate_not_mixed(
            {str(file): is_simulated, "the model's training set": metadata.data.simulated}
        )
    model = cast(AnchoredModel, predictor.classifier)
    result = add_class(metadata, model, label, to_image_records(scan, Path()))
    seen_images = SeenImages.from_bundle(predictor.bundle_directory) | SeenImages.from_rows(scan)
    write_bundle(output_directory, result, seen_images.to_json())
    return label


def evaluate_directory(predictor: Predictor, directory: Path, scan: pd.DataFrame) -> DatasetScores:
    """Score `predictor` on every labelled image in the `scan` of `directory`, in any split.

    The images that the model was trained or selected on are excluded, and counted.
    """
    metadata = predictor.card
    level = metadata.level
    images = merge_viewpoints(filter_valid_rows(scan), metadata.label_merges)
    images["label"] = get_labels(images, level, predictor.classes)
    if unlabelled_count := (images["label"] == "").sum():
        log_warning(f"Skipped {unlabelled_count} images without a label at level '{level}'.")
    labelled_images = images[images["label"] != ""]
    seen_images = SeenImages.from_bundle(predictor.bundle_directory)
    is_seen = find_seen_rows(labelled_images, seen_images.train | seen_images.validation)
    if is_seen.any():
        log_warning(
            f"Excluded {is_seen.sum()} of {len(is_seen)} images, because the model was trained or "
            "validated on them. Evaluate it on other images."
        )
    predictions = build_predictions_table(predictor, labelled_images[~is_seen], directory)
    is_all_seen = is_seen.any() and is_seen.all()
    if not is_all_seen and not predictions["known"].any():
        dataset_labels = sorted(set(predictions["label"]))[:MAX_LISTED_LABELS]
        model_labels = predictor.classes[:MAX_LISTED_LABELS]
        log_warning(
            f"No image in {directory} belongs to a class of the model. At level '{level}', the "
            f"dataset has {', '.join(dataset_labels) or 'no labels'}; the model has "
            f"{', '.join(model_labels)}."
        )
    return {
        "level": level,
        "classes": len(predictor.classes),
        "simulated": metadata.data.simulated or bool(images["simulated"].any()),
        **compute_metrics(predictions),
        "n_trained_on": int(is_seen.sum()),
        "skipped": _list_skipped_images(scan),
    }


def _list_skipped_images(scan: pd.DataFrame) -> list[SkippedImage]:
    return [
        {"path": row.path, "reason": row.problem} for row in filter_skipped_rows(scan).itertuples()
    ]
