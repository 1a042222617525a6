"""Train a model with the recipe `boosting`."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vmmr.core.bundle import (
    WEIGHTS_FILENAME,
    BackboneMetadata,
    BundleMetadata,
    Preprocessing,
    TrainingResult,
)
from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.constants import BACKGROUND, Level
from vmmr.core.errors import VmmrError
from vmmr.core.utils.console import log_info, stderr
from vmmr.data.training_set import summarise_training_data
from vmmr.models.boosting.augmentation import (
    HOG_IMAGE_HEIGHT,
    HOG_IMAGE_WIDTH,
    SUPERSAMPLING_FACTOR,
    get_flip_mask,
)
from vmmr.models.boosting.ensemble import Array
from vmmr.models.boosting.model import BoostedModel, SubclassClassifier
from vmmr.training.boosting.base import BoostedClassifier
from vmmr.training.boosting.features import SubclassIndex, compute_hog_features
from vmmr.training.boosting.gentleboost import GentleBoostClassifier
from vmmr.training.boosting.samme_r import SammeRClassifier
from vmmr.training.calibration import fit_temperature

MAX_SCORE_COUNT = 100_000_000  # samples × subclasses; limits memory use
TREE_DEPTH = 3

type FeaturesAndTargets = tuple[Array, Array]  # of shapes (N, F) and (N,)


def train_boosted(
    rows: pd.DataFrame, level: Level, config: TrainingConfig, image_root: Path
) -> TrainingResult:
    """Train boosted classifiers on the HOG features of the images in `rows`.

    The column `label` holds the targets. Rows whose `split` is "train" are augmented and fitted.
    The others select the number of rounds and calibrate the temperature.

    Raises VmmrError if samples × subclasses exceeds `MAX_SCORE_COUNT`, or if the approach
    "per-type" has no background class.
    """
    classes = sorted(rows["label"].unique())
    subclasses = SubclassIndex.from_rows(rows, level, classes)
    subclass_groups = _group_subclasses(subclasses, level, classes, config)
    is_train = (rows["split"] == "train").to_numpy()
    image_count = int(is_train.sum())
    samples_per_image = 1 + min(config.copies, max(config.samples // image_count - 1, 0))
    sample_count = image_count * samples_per_image
    if sample_count * subclasses.subclass_count > MAX_SCORE_COUNT:
        raise VmmrError(
            f"Boosting {sample_count} samples of {subclasses.subclass_count} subclasses exceeds "
            f"the limit of {MAX_SCORE_COUNT:,} scores. Decrease `copies` (now {config.copies}), "
            "or use the recipe 'robust'."
        )
    preprocessing = Preprocessing(
        size=SUPERSAMPLING_FACTOR * HOG_IMAGE_WIDTH,
        height=SUPERSAMPLING_FACTOR * HOG_IMAGE_HEIGHT,
        crop=config.framing == "crop",
    )

    start_time = time.perf_counter()
    image_targets = subclasses.row_to_subclass[is_train, None]
    mirrored_targets = subclasses.mirror_indices[image_targets]
    # An image is flipped only if its mirrored subclass exists.
    flip_masks = get_flip_mask(samples_per_image) & (mirrored_targets >= 0)
    train_targets = np.where(flip_masks, mirrored_targets, image_targets).ravel()
    train_features = compute_hog_features(
        rows[is_train], flip_masks, preprocessing.resize_config, image_root, config.seed
    ).reshape(sample_count, -1)

    validation_targets = subclasses.row_to_subclass[~is_train]
    validation_flip_masks = np.tile(get_flip_mask(config.votes), (len(validation_targets), 1))
    validation_features = compute_hog_features(
        rows[~is_train], validation_flip_masks, preprocessing.resize_config, image_root, config.seed
    )

    training = (train_features, train_targets)
    validation = (validation_features[:, 0], validation_targets)  # without augmentations
    status = f"Boosting on {sample_count} samples of {subclasses.subclass_count} subclasses"
    with stderr.status(status):
        estimators = [
            _fit_estimator(
                config,
                subclasses,
                _select_samples(training, subclass_indices),
                _select_samples(validation, subclass_indices),
            )
            for subclass_indices in subclass_groups
        ]
    classifiers = [_build_classifier(estimator, subclasses) for estimator in estimators]
    model = BoostedModel(classifiers, classes, config.algorithm, config.votes)
    history = _build_history(estimators, time.perf_counter() - start_time)
    best_round = max(estimator.n_estimators_ for estimator in estimators)
    log_info(f"Kept {best_round} rounds  {_format_metrics(history[best_round - 1])}")

    if len(validation_targets):
        validation_logits = model.compute_logits(validation_features)
    else:
        validation_logits = np.empty((0, 0), np.float32)
    validation_classes = subclasses.subclass_to_class[validation_targets]
    metadata = BundleMetadata(
        family="boosting",
        level=level,
        classes=classes,
        backbone=BackboneMetadata(name=config.backbone, licence="none needed"),
        preprocessing=preprocessing,
        temperature=fit_temperature(validation_logits, validation_classes),
        data=summarise_training_data(rows),
        settings=config.dump_recipe_values(),
        best_epoch=best_round,
    )
    return TrainingResult(metadata, {WEIGHTS_FILENAME: model.to_bytes()}, history)


def _group_subclasses(
    subclasses: SubclassIndex, level: Level, classes: list[str], config: TrainingConfig
) -> list[Array]:
    """Return, for each classifier to train, the indices of the subclasses that it distinguishes."""
    if config.approach == "joint":
        return [np.arange(subclasses.subclass_count)]
    if level not in ("type", "type-view") or BACKGROUND not in classes:
        raise VmmrError(
            f"approach=per-type trains each type against the class '{BACKGROUND}', so it requires "
            "that class and the level 'type' or 'type-view'. Add images with no vehicle, or set "
            "approach=joint."
        )
    return [
        np.flatnonzero(np.isin(subclasses.vehicle_types, [vehicle_type, BACKGROUND]))
        for vehicle_type in sorted(set(subclasses.vehicle_types) - {BACKGROUND})
    ]


def _select_samples(samples: FeaturesAndTargets, subclass_indices: Array) -> FeaturesAndTargets:
    """Return the samples whose target is in `subclass_indices`, without a copy if that is all."""
    features, targets = samples
    mask = np.isin(targets, subclass_indices)
    return samples if mask.all() else (features[mask], targets[mask])


def _fit_estimator(
    config: TrainingConfig,
    subclasses: SubclassIndex,
    training: FeaturesAndTargets,
    validation: FeaturesAndTargets,
) -> BoostedClassifier:
    features, targets = training
    # Class frequencies differ between cameras, so every class has the same total weight.
    class_indices = subclasses.subclass_to_class[targets]
    sample_weight = 1 / np.bincount(class_indices)[class_indices]
    sample_weight /= sample_weight.mean()

    estimator = _create_estimator(config)
    validation_features, validation_targets = validation
    if not len(validation_targets):
        return estimator.fit(features, targets, sample_weight)
    return estimator.fit(
        features, targets, sample_weight, X_val=validation_features, y_val=validation_targets
    )


def _create_estimator(config: TrainingConfig) -> BoostedClassifier:
    overrides: dict[str, Any] = {"n_estimators": config.rounds} if config.rounds else {}
    if config.algorithm == "samme-r":
        max_depth = TREE_DEPTH if config.weak_learner == "tree" else 1
        return SammeRClassifier(max_depth=max_depth, **overrides)
    weak_learner = config.weak_learner or "linear"
    return GentleBoostClassifier(weak_learner=weak_learner, max_depth=TREE_DEPTH, **overrides)


def _build_classifier(
    estimator: BoostedClassifier, subclasses: SubclassIndex
) -> SubclassClassifier:
    """Wrap a fitted estimator, with mirror indices that refer to the estimator's outputs."""
    subclass_indices = estimator.classes_
    mirrored_subclasses = subclasses.mirror_indices[subclass_indices]
    if np.isin(mirrored_subclasses, subclass_indices).all():
        mirror_indices = subclass_indices.searchsorted(mirrored_subclasses)
    else:
        mirror_indices = np.empty(0, subclass_indices.dtype)
    subclass_to_class = subclasses.subclass_to_class[subclass_indices]
    return SubclassClassifier(estimator.model_, subclass_to_class, mirror_indices)


def _build_history(
    estimators: list[BoostedClassifier], total_seconds: float
) -> list[dict[str, float]]:
    """Return the history, with one epoch per round and metrics averaged over `estimators`."""
    histories = pd.concat([pd.DataFrame(estimator.history_) for estimator in estimators])
    mean_history = histories.groupby(level=0).mean()
    mean_history["seconds"] = round(total_seconds / len(mean_history), 3)
    return [{"epoch": index + 1, **row.dropna()} for index, row in mean_history.iterrows()]


def _format_metrics(history_row: dict[str, float]) -> str:
    return "  ".join(
        f"{name} {value:.3f}"
        for name, value in history_row.items()
        if name not in ("epoch", "seconds")
    )
