"""Train the recipes of the `anchored` family: `robust`, `robust-finetune` and `zero-shot`."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vmmr.core.bundle import (
    HEAD_FILENAME,
    WEIGHTS_FILENAME,
    BackboneMetadata,
    BundleMetadata,
    TrainingData,
    TrainingResult,
)
from vmmr.core.config.recipes import ZERO_SHOT, TrainingConfig
from vmmr.core.constants import ATTRIBUTES, CATALOGUE_LEVELS, Level
from vmmr.core.utils.console import log_info, stderr
from vmmr.core.utils.distributed import WORLD_SIZE, get_local_shard, wait_for_all_processes
from vmmr.data.image_record import ImageRecord, to_image_records
from vmmr.data.training_set import summarise_training_data
from vmmr.models.anchored.backbone import FrozenBackbone
from vmmr.models.anchored.catalogue_classifier import CatalogueClassifier
from vmmr.models.anchored.head import AnchoredHead
from vmmr.models.anchored.linear_probe import CHUNK_SIZE
from vmmr.models.anchored.prompts import build_catalogue_prompts, build_class_prompts
from vmmr.models.anchored.text_classifier import TextClassifier
from vmmr.models.anchored.zero_shot import build_zero_shot_head
from vmmr.training.anchored.feature_dataset import (
    FeatureDataset,
    build_feature_dataset,
    build_validation_folds,
    select_folds,
)
from vmmr.training.anchored.fit_head import HeadFitResult, fit_head
from vmmr.training.anchored.fit_open_set import fit_open_set
from vmmr.training.metrics import EpochMetrics, compute_loss_and_top1


def train_anchored(
    rows: pd.DataFrame,
    level: Level,
    config: TrainingConfig,
    image_root: Path,
    checkpoint_file: Path,
) -> TrainingResult:
    """Fit a head to `rows`, after fine-tuning the backbone if `config.interpolation` is positive.

    The final probe is also trained on the validation images, so the result's `held_out` keeps
    their out-of-fold predictions. The head fit is the last epoch of the history.
    """
    backbone = FrozenBackbone.from_pretrained(config.backbone, config.image_size)
    records = to_image_records(rows, image_root)
    classes = sorted(set(rows["label"]))
    history: list[EpochMetrics] = []
    held_out: dict[str, str | None] = {}
    start_time = time.perf_counter()
    features = _compute_features(backbone, records)

    if config.recipe == ZERO_SHOT:
        classes, head = _build_untrained_head(backbone.metadata, classes, level, config)
        fit_result = HeadFitResult(head)
        training_data = TrainingData(simulated=summarise_training_data(rows).simulated)
    else:
        folds = select_folds(rows, config.seed)
        if config.interpolation:
            from vmmr.training.anchored.finetune import finetune_backbone

            dataset = build_feature_dataset(rows, features, level, backbone.metadata, folds)
            backbone, history = finetune_backbone(
                backbone, dataset, rows, level, config, image_root, checkpoint_file
            )
            start_time = time.perf_counter()
            features = _compute_features(backbone, records)
            folds = build_validation_folds(rows)  # the backbone was trained on all other images
        dataset = build_feature_dataset(rows, features, level, backbone.metadata, folds)
        with stderr.status(f"Fitting a head to {len(rows)} images of {len(classes)} classes"):
            classes, fit_result = _fit_trained_head(
                dataset, backbone.metadata, classes, level, config
            )
        for index in np.flatnonzero(rows["split"] == "validation").tolist():
            class_index = fit_result.predicted_classes.get(index)
            held_out[records[index].key] = None if class_index is None else classes[class_index]
        training_data = summarise_training_data(rows).model_copy(update={"images": len(rows)})

    targets = pd.Index(classes).get_indexer(rows["label"])
    is_known = targets >= 0  # the built-in model may lack some of the dataset's classes
    logits = _compute_logits(fit_result.head, features, len(classes)) / fit_result.temperature
    train_metrics = compute_loss_and_top1(logits.numpy()[is_known], targets[is_known], "train")
    metrics = train_metrics | fit_result.validation_metrics
    log_info("  ".join(f"{name} {value:.3f}" for name, value in metrics.items()))
    seconds = round(time.perf_counter() - start_time, 2)
    history.append({"epoch": len(history) + 1, **metrics, "seconds": seconds})

    metadata = BundleMetadata(
        family="anchored",
        level=level,
        classes=classes,
        backbone=backbone.metadata,
        preprocessing=backbone.preprocessing,
        temperature=fit_result.temperature,
        data=training_data,
        settings=config.dump_recipe_values(),
    )
    tensor_files = {WEIGHTS_FILENAME: backbone.weights, HEAD_FILENAME: fit_result.head.to_bytes()}
    return TrainingResult(metadata, tensor_files, history, held_out)


def _build_untrained_head(
    backbone: BackboneMetadata, classes: list[str], level: Level, config: TrainingConfig
) -> tuple[list[str], AnchoredHead]:
    """Return the built-in model's classes and head if it applies, or else a head for `classes`."""
    if config.is_open_set and level in ATTRIBUTES:
        return build_zero_shot_head(backbone, level, class_names=None)
    head = AnchoredHead(TextClassifier.from_prompts(backbone, build_class_prompts(classes)))
    return classes, _add_catalogue(head, backbone) if config.is_open_set else head


def _fit_trained_head(
    dataset: FeatureDataset,
    backbone: BackboneMetadata,
    classes: list[str],
    level: Level,
    config: TrainingConfig,
) -> tuple[list[str], HeadFitResult]:
    """Return the model's classes, which may include the catalogue's, and its fitted head."""
    if not config.is_open_set:
        return classes, fit_head(dataset)
    has_catalogue_classes = level in CATALOGUE_LEVELS
    # In-domain calibration of the text classifier would make it overconfident everywhere else.
    fit_result = fit_head(dataset, calibrate_text=not has_catalogue_classes)
    fit_result = replace(fit_result, head=_add_catalogue(fit_result.head, backbone))
    if has_catalogue_classes:
        return fit_open_set(fit_result, dataset, classes, level)
    return classes, fit_result


def _add_catalogue(head: AnchoredHead, backbone: BackboneMetadata) -> AnchoredHead:
    catalogue = CatalogueClassifier.from_prompts(backbone, build_catalogue_prompts())
    return replace(head, catalogue=catalogue)


def _compute_features(backbone: FrozenBackbone, records: list[ImageRecord]) -> Tensor:
    """Return the features (N, D). Under torchrun, each process first caches one shard of them."""
    if WORLD_SIZE > 1:
        backbone.compute_features(get_local_shard(records))
        wait_for_all_processes()
    return backbone.compute_features(records)


def _compute_logits(head: AnchoredHead, features: Tensor, class_count: int) -> Tensor:
    chunks = features.split(CHUNK_SIZE)
    return torch.cat([head.compute_logits(chunk, class_count) for chunk in chunks])
