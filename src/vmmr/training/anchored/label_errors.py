"""Detect label errors from out-of-fold predictions."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from vmmr.core.constants import Level
from vmmr.core.utils.console import stderr
from vmmr.data.image_record import to_image_records
from vmmr.models.anchored.backbone import FrozenBackbone
from vmmr.models.anchored.linear_probe import CHUNK_SIZE, TEXT_PRIOR, ZERO_MEAN_PRIOR
from vmmr.training.anchored.feature_dataset import build_feature_dataset, build_group_folds
from vmmr.training.anchored.fit_head import fit_head

MAX_TRAINING_IMAGES = 20_000  # keeps cross-validation fast; the rest are scored like test images


def score_labels(
    rows: pd.DataFrame, level: Level, backbone: FrozenBackbone, image_root: Path
) -> pd.DataFrame | None:
    """Score the `label` of each of `rows` with a head that was not trained on that row.

    Training and validation rows are scored by cross-validation. Other rows are never trained on.
    Rows whose class has too few training images to be scored are omitted.

    Return a table with the index labels of `rows` and the columns `guess` (the predicted label),
    `confidence` (its probability) and `support` (the probability of `label`). Return None if fewer
    than two classes have training images.
    """
    candidate_hashes = rows.loc[rows["split"].isin(["train", "validation"]), "sha256"]
    # Sorting by hash gives a deterministic pseudo-random sample.
    training_index = candidate_hashes.sort_values(kind="stable").index[:MAX_TRAINING_IMAGES]
    classes = sorted(set(rows.loc[rows.index.isin(training_index), "label"]))
    if len(classes) < 2:
        return None
    rows = rows[rows["label"].isin(classes)]
    train_mask = torch.tensor(rows.index.isin(training_index))
    features = backbone.compute_features(to_image_records(rows, image_root))
    targets = torch.tensor(pd.Categorical(rows["label"], classes).codes, dtype=torch.long)

    with stderr.status(f"Checking {len(rows)} labels"):
        train_rows = rows[train_mask.numpy()]
        folds = build_group_folds(train_rows, seed=0)
        dataset = build_feature_dataset(
            train_rows, features[train_mask], level, backbone.metadata, folds
        )
        fit_result = fit_head(replace(dataset, folds=folds[:1]))
        assert fit_result.head.probe
        prior = TEXT_PRIOR if fit_result.head.probe.text_init_scale else ZERO_MEAN_PRIOR

        # Pair each head with the indices of rows that its probe was not trained on.
        heads_and_indices = [(fit_result.head, (~train_mask).nonzero().flatten())]
        train_indices = train_mask.nonzero().flatten()
        for validation_mask in folds:
            fold_head = replace(fit_result.head, probe=dataset.fit_probe(prior, ~validation_mask))
            heads_and_indices.append((fold_head, train_indices[validation_mask]))

        chunks = []
        for head, held_out_indices in heads_and_indices:
            for indices in held_out_indices.split(CHUNK_SIZE):
                logits = head.compute_logits(features[indices], len(classes))
                probabilities = (logits / fit_result.temperature).softmax(dim=1)
                top_probabilities, top_classes = probabilities.max(dim=1)
                label_probabilities = probabilities.gather(1, targets[indices, None])[:, 0]
                chunks.append((indices, top_classes, top_probabilities, label_probabilities))

    scored_indices, predicted_classes, confidence, support = (
        torch.cat(column).numpy() for column in zip(*chunks, strict=True)
    )
    predicted_labels = [classes[class_index] for class_index in predicted_classes]
    return pd.DataFrame(
        {"guess": predicted_labels, "confidence": confidence, "support": support},
        index=rows.index[scored_indices],
    )
