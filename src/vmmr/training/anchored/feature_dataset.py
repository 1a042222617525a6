"""The training data of an anchored head: features, subclass targets and cross-validation folds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vmmr.core.bundle import BackboneMetadata
from vmmr.core.constants import VIEW_LEVELS, Level
from vmmr.core.taxonomy.parser import is_make, parse_name
from vmmr.data.groups import compute_group_ids
from vmmr.models.anchored.linear_probe import LinearProbe, ProbePrior
from vmmr.models.anchored.prompts import build_class_prompts, build_plain_prompt
from vmmr.models.anchored.text_classifier import TextClassifier, compute_text_vectors

MIN_VALIDATION_IMAGES = 200  # with fewer, the head is calibrated by cross-validation
FOLD_COUNT = 5
MAX_VARIANT_COUNT = 3000  # with more, a model's variants share a subclass, to keep the probe fast


@dataclass(frozen=True)
class FeatureDataset:
    """Everything that `fit_head` needs."""

    features: Tensor  # (N, D)
    subclasses: Tensor  # (N,)
    subclass_to_class: Tensor  # (S,)
    text_vectors: Tensor  # (S, D), all zero without a text classifier
    folds: list[Tensor]  # disjoint validation masks, each (N,)
    text_classifier: TextClassifier | None  # None for a backbone without a text encoder
    has_makes: bool  # whether any class is a make
    # (S,): equal for the subclasses of one vehicle model. None if each has a model of its own.
    subclass_to_model: Tensor | None = None

    @cached_property
    def targets(self) -> Tensor:
        """The class index of each image, (N,)."""
        return self.subclass_to_class[self.subclasses]

    @property
    def class_count(self) -> int:
        return int(self.subclass_to_class.max()) + 1

    def fit_probe(self, prior: ProbePrior, mask: Tensor | slice = slice(None)) -> LinearProbe:
        """Fit a linear probe to the images that `mask` (N,) selects, by default all of them."""
        return LinearProbe.fit(
            self.features[mask],
            self.subclasses[mask],
            self.subclass_to_class,
            self.text_vectors,
            prior,
        )


class _SubclassKey(NamedTuple):
    class_index: int
    model_name: str  # empty if the image has no model label
    prompt_index: int  # 0 if there is a `model_name`


def build_feature_dataset(
    rows: pd.DataFrame,
    features: Tensor,
    level: Level,
    backbone: BackboneMetadata,
    folds: list[Tensor],
) -> FeatureDataset:
    """Assign each of `rows` to a subclass, and compute each subclass's text vector.

    An image's subclass is its vehicle model or, if it has no model label, the best prompt of its
    true class. `rows` needs the columns `label`, `class` and `model`, and `features` is (N, D).
    """
    targets, classes = pd.factorize(rows["label"], sort=True)
    model_names = (
        [""] * len(rows) if level in (*VIEW_LEVELS, "colour") else _select_model_names(rows)
    )
    text_classifier = None
    best_prompts = [0] * len(rows)
    if backbone.tower:
        text_classifier = TextClassifier.from_prompts(backbone, build_class_prompts(list(classes)))
        best_prompts = text_classifier.find_best_prompts(features, torch.tensor(targets)).tolist()
    image_keys = [
        _SubclassKey(target, model_name, 0 if model_name else prompt_index)
        for target, model_name, prompt_index in zip(
            targets.tolist(), model_names, best_prompts, strict=True
        )
    ]
    subclass_keys = sorted(set(image_keys))
    subclass_indices = {key: index for index, key in enumerate(subclass_keys)}

    text_vectors = torch.zeros(len(subclass_keys), features.shape[1])
    if text_classifier:
        text_vectors = text_classifier.vectors[[key.prompt_index for key in subclass_keys]]
        if model_keys := [key for key in subclass_keys if key.model_name]:
            model_indices = [subclass_indices[key] for key in model_keys]
            model_prompts = [build_plain_prompt(key.model_name) for key in model_keys]
            text_vectors[model_indices] = compute_text_vectors(backbone, model_prompts)
    return FeatureDataset(
        features=features,
        subclasses=torch.tensor([subclass_indices[key] for key in image_keys]),
        subclass_to_class=torch.tensor([key.class_index for key in subclass_keys]),
        text_vectors=text_vectors,
        folds=folds,
        text_classifier=text_classifier,
        has_makes=any(map(is_make, classes)),
        subclass_to_model=_compute_model_ids(subclass_keys),
    )


def _compute_model_ids(subclass_keys: list[_SubclassKey]) -> Tensor:
    """Return an id for each subclass that ignores the year and the body style in its name."""
    model_ids: dict[_SubclassKey, int] = {}
    model_keys = (
        key._replace(model_name=parse_name(key.model_name).model or key.model_name)
        for key in subclass_keys
    )
    return torch.tensor([model_ids.setdefault(key, len(model_ids)) for key in model_keys])


def _select_model_names(rows: pd.DataFrame) -> list[str]:
    """Return each row's most specific model name, or an empty string if it has none.

    The dataset's `class` is preferred to `model`, because it may add a year or a body style.
    """
    variants = [name for name in rows["class"].unique() if parse_name(name).model]
    is_variant = rows["class"].isin(variants) & (len(variants) <= MAX_VARIANT_COUNT)
    return rows["class"].where(is_variant, rows["model"]).tolist()


def select_folds(rows: pd.DataFrame, seed: int) -> list[Tensor]:
    """Return the validation split as one fold if it is large enough, or else group folds."""
    if (rows["split"] == "validation").sum() >= MIN_VALIDATION_IMAGES:
        return build_validation_folds(rows)
    return build_group_folds(rows, seed)


def build_validation_folds(rows: pd.DataFrame) -> list[Tensor]:
    """Return the mask (N,) of the validation split as the only fold, or no folds if it is empty."""
    validation_mask = torch.tensor((rows["split"] == "validation").to_numpy())
    return [validation_mask] if validation_mask.any() else []


def build_group_folds(rows: pd.DataFrame, seed: int) -> list[Tensor]:
    """Return up to `FOLD_COUNT` validation masks (N,), stratified by `label`.

    The images of one `source` and `group` stay in one fold. A class that falls into a single fold
    is never held out, because the remaining training images would lack it.
    """
    group_ids = compute_group_ids(rows, sort=False)
    group_labels = rows["label"].groupby(group_ids).first()
    shuffled_labels = group_labels.sample(frac=1, random_state=np.random.default_rng(seed))
    # Assigning the groups round-robin in label order spreads each class over the folds.
    ordered_group_ids = shuffled_labels.sort_values(kind="stable").index
    fold_indices = np.argsort(ordered_group_ids)[group_ids] % FOLD_COUNT
    folds_per_class = pd.Series(fold_indices).groupby(rows["label"].to_numpy()).transform("nunique")
    can_hold_out = folds_per_class.to_numpy() > 1
    masks = (torch.tensor((fold_indices == index) & can_hold_out) for index in range(FOLD_COUNT))
    return [mask for mask in masks if mask.any()]
