"""Train a model of any family and write its bundle, for both the pipeline and `vmmr train`."""

from pathlib import Path

import pandas as pd

from vmmr.core.bundle import WarmStart, write_bundle
from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError
from vmmr.core.utils.distributed import IS_MAIN_PROCESS
from vmmr.data.seen_images import SeenImages
from vmmr.evaluation.metrics import get_top1_labels
from vmmr.evaluation.predictions import build_predictions_table
from vmmr.inference.predictor import Predictor
from vmmr.models.factory import load_model
from vmmr.training.metrics import EpochMetrics


def train_model(
    rows: pd.DataFrame,
    level: Level,
    config: TrainingConfig,
    *,
    image_root: Path,
    output_directory: Path,
    checkpoint_file: Path | None = None,
    weights_from: Path | None = None,
    order_from: Path | None = None,
) -> list[EpochMetrics]:
    """Train a model, write its bundle, and return each epoch's metrics.

    Only the recipe's model family is imported, so a boosting recipe never imports torch.

    Args:
        rows: A training set, as `select_training_set` returns it.
        level: The taxonomy level of the `label` column.
        config: The recipe and its hyperparameters.
        image_root: The directory that the `path` column is relative to.
        output_directory: The bundle directory to write.
        checkpoint_file: The file to resume from and save to, which the caller must delete. The
            default is a hidden file beside `output_directory`, which is deleted on success.
        weights_from: A bundle whose weights initialise the network.
        order_from: A bundle whose per-class validation accuracy orders the class curriculum.
    """
    resolved_output = output_directory.resolve()
    default_checkpoint_file = resolved_output.with_name(f".{resolved_output.name}.checkpoint")
    checkpoint_file = checkpoint_file or default_checkpoint_file
    if link_error := config.find_link_error(bool(weights_from), bool(order_from)):
        raise VmmrError(f"This model {link_error}")

    match config.family.name:
        case "anchored":
            from vmmr.training.anchored.train import train_anchored

            result = train_anchored(rows, level, config, image_root, checkpoint_file)
        case "boosting":
            from vmmr.training.boosting.train import train_boosted

            result = train_boosted(rows, level, config, image_root)
        case "network":
            from vmmr.training.network.train import train_network

            accuracy = _compute_class_accuracy(order_from, rows, image_root) if order_from else None
            warm_start = WarmStart(weights_from, accuracy)
            result = train_network(rows, level, config, image_root, warm_start, checkpoint_file)

    if IS_MAIN_PROCESS:
        seen_images = SeenImages.from_bundle(weights_from)
        if result.metadata.data.images:  # a zero-shot model has seen none
            seen_images |= SeenImages.from_rows(rows)
        write_bundle(output_directory, result, seen_images.to_json())
        default_checkpoint_file.unlink(missing_ok=True)
    return result.history


def _compute_class_accuracy(
    bundle_directory: Path, rows: pd.DataFrame, image_root: Path
) -> dict[str, float]:
    """Return the bundle's accuracy on the validation `rows` of each class that it has."""
    predictor = Predictor(*load_model(bundle_directory))
    validation_rows = rows[rows["split"] == "validation"]
    predictions = build_predictions_table(predictor, validation_rows, image_root)
    predictions = predictions[predictions["known"]]
    if predictions.empty:
        raise VmmrError(
            f"Cannot order the classes by {bundle_directory}: none of its classes has a validation "
            "image. Set `order_from` to a model with the same classes, or set `order: random`."
        )
    is_correct = predictions["label"] == get_top1_labels(predictions)
    return is_correct.groupby(predictions["label"]).mean().to_dict()
