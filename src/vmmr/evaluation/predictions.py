"""Run a model over labelled images to build a predictions table."""

from pathlib import Path

import pandas as pd

from vmmr.core.bundle import BundleMetadata
from vmmr.core.utils.distributed import all_gather_json, get_local_shard
from vmmr.data.image_record import to_image_records
from vmmr.evaluation.label_matching import LabelMatcher
from vmmr.evaluation.metrics import MAX_TOP_K
from vmmr.inference.postprocessing import ScoredLabel
from vmmr.inference.predictor import Predictor


def build_predictions_table(
    predictor: Predictor, images: pd.DataFrame, image_root: Path
) -> pd.DataFrame:
    """Return `images` with the columns `known`, `top`, `confidences` and `reason` added.

    `vmmr.evaluation.metrics` describes the columns. Under torchrun, each process classifies one
    shard, and every process returns the whole table.
    """
    local_records = get_local_shard(to_image_records(images, image_root))
    predictions = all_gather_json(list(predictor.stream_records(local_records, MAX_TOP_K)))
    table = add_top_labels(images, predictor.card, [entry["top"] for entry in predictions])
    return table.assign(reason=[entry["reason"] or "" for entry in predictions])


def add_top_labels(
    images: pd.DataFrame, metadata: BundleMetadata, top_classes: list[list[ScoredLabel]]
) -> pd.DataFrame:
    """Add `known`, `top` and `confidences` from each image's most probable `top_classes`.

    The classes are translated to the labels of the image's dataset. Those that become one label,
    as `sedan` and `suv` become `car`, are merged at the rank of the first.
    """
    matchers = {
        source: LabelMatcher(metadata.level, metadata.classes, labels.unique())
        for source, labels in images.groupby("source")["label"]
    }
    is_known = []
    confidences_by_image = []
    for source, label, entries in zip(images["source"], images["label"], top_classes, strict=True):
        matcher = matchers[source]
        confidences: dict[str, float] = {}
        for entry in entries:
            predicted_label = matcher.translate_class(entry["label"], label)
            confidences[predicted_label] = confidences.get(predicted_label, 0) + entry["confidence"]
        is_known.append(label in matcher.known_labels)
        confidences_by_image.append(confidences)
    return images.assign(
        known=pd.Series(is_known, images.index, bool),
        top=[list(confidences) for confidences in confidences_by_image],
        confidences=[list(confidences.values()) for confidences in confidences_by_image],
    )
