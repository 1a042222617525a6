"""The model in a boosting bundle: one joint classifier over HOG features, or one per vehicle type.

Each classifier scores subclasses, where a subclass is one class seen from one viewpoint. The model
combines the subclass scores into class logits.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from vmmr.core.bundle import WEIGHTS_FILENAME, BundleMetadata, translate_load_errors
from vmmr.core.constants import BACKGROUND
from vmmr.core.outputs import ClassifierOutput, FloatArray
from vmmr.data.images import Pixels
from vmmr.models.boosting.augmentation import create_grey_augmentations, get_flip_mask
from vmmr.models.boosting.ensemble import (
    Array,
    Ensemble,
    compute_gentleboost_logits,
    compute_samme_logits,
)
from vmmr.models.boosting.hog import hog

# Brings min-max scaled scores to roughly the range of logits. Calibration refines the scale.
MIN_MAX_LOGIT_SCALE = 25

# Keys in `weights.safetensors`, after the classifier's index.
SUBCLASS_TO_CLASS_KEY = "owner"
MIRROR_INDICES_KEY = "mirror"


@dataclass(frozen=True)
class SubclassClassifier:
    """An ensemble with one output per subclass."""

    ensemble: Ensemble
    subclass_to_class: Array  # the class index of each subclass
    # The subclass that each becomes under a horizontal flip. Empty if any has no counterpart.
    mirror_indices: Array

    def compute_scores(self, features: Array) -> Array:
        """Return subclass scores of shape (N, S), averaged over the augmentations of each image.

        `features` has shape (N, augmentations, F). Flipped augmentations count towards the mirrored
        subclass, or are excluded if `mirror_indices` is empty.
        """
        image_count, augmentation_count, _ = features.shape
        flat_features = features.reshape(image_count * augmentation_count, -1)
        scores = self.ensemble.compute_scores(flat_features)
        scores = scores.reshape(image_count, augmentation_count, -1)
        flip_mask = get_flip_mask(augmentation_count)
        if not len(self.mirror_indices):
            return scores[:, ~flip_mask].mean(axis=1)
        return np.where(flip_mask[:, None], scores[..., self.mirror_indices], scores).mean(axis=1)


@dataclass(frozen=True)
class BoostedModel:
    """An image classifier made of HOG features and one or more boosted classifiers."""

    classifiers: list[SubclassClassifier]
    classes: list[str]
    algorithm: str  # "gentleboost" or "samme-r"
    vote_count: int  # test-time augmentations per image, including the original

    @classmethod
    def from_bundle(cls, bundle_directory: Path, metadata: BundleMetadata) -> Self:
        """Load the model in `bundle_directory`. Raises VmmrError if its weights are corrupt."""
        weights_file = bundle_directory / WEIGHTS_FILENAME
        arrays_by_classifier: dict[int, dict[str, Array]] = {}
        with translate_load_errors(weights_file):
            for prefixed_key, array in safetensors.numpy.load(weights_file.read_bytes()).items():
                index, _, key = prefixed_key.partition(".")
                arrays_by_classifier.setdefault(int(index), {})[key] = array
            classifiers = [
                SubclassClassifier(
                    Ensemble.from_arrays(arrays),
                    arrays[SUBCLASS_TO_CLASS_KEY],
                    arrays[MIRROR_INDICES_KEY],
                )
                for _, arrays in sorted(arrays_by_classifier.items())
            ]
            return cls(
                classifiers,
                metadata.classes,
                algorithm=metadata.settings["algorithm"],
                vote_count=metadata.settings["votes"],
            )

    def to_bytes(self) -> bytes:
        """Serialise the classifiers as the contents of `weights.safetensors`."""
        tensors: dict[str, Array] = {}
        for index, classifier in enumerate(self.classifiers):
            arrays = classifier.ensemble.to_arrays() | {
                SUBCLASS_TO_CLASS_KEY: classifier.subclass_to_class,
                MIRROR_INDICES_KEY: classifier.mirror_indices,
            }
            for key, array in arrays.items():
                tensors[f"{index}.{key}"] = np.array(array, order="C")
        return safetensors.numpy.save(tensors)

    def classify_images(self, pixels: Pixels) -> ClassifierOutput:
        """Classify RGB images of shape (N, H, W, 3).

        The output has `is_vehicle` only if the model has a background class.
        """
        flip_mask = get_flip_mask(self.vote_count)
        # Every image has the same seed, so that a prediction does not depend on its batch.
        grey_images = [
            create_grey_augmentations(image, flip_mask, np.random.default_rng(0))
            for image in pixels
        ]
        features = hog(np.concatenate(grey_images)).reshape(len(pixels), self.vote_count, -1)
        logits = self.compute_logits(features)
        if self._background_index is None:
            return ClassifierOutput(logits)
        return ClassifierOutput(logits, is_vehicle=logits.argmax(axis=1) != self._background_index)

    def compute_logits(self, features: Array) -> FloatArray:
        """Return class logits of shape (N, C) for `features` of shape (N, augmentations, F)."""
        if len(self.classifiers) > 1:
            subclass_logits = np.hstack(
                [
                    self._compute_scaled_scores(classifier, features)
                    for classifier in self.classifiers
                ]
            )
            # As in the paper, a class has the score of its best subclass.
            return self._reduce_by_class(subclass_logits, np.maximum)
        scores = self.classifiers[0].compute_scores(features)
        if self.algorithm == "gentleboost":
            subclass_logits = compute_gentleboost_logits(scores, temperature=1.0)
        else:
            subclass_logits = compute_samme_logits(scores)
        return self._reduce_by_class(subclass_logits, np.logaddexp)

    def _compute_scaled_scores(self, classifier: SubclassClassifier, features: Array) -> Array:
        """Return the min-max scaled scores of `classifier`, relative to its background score.

        Min-max scaling alone gives every classifier a maximum of 1. Subtracting the background
        score breaks that tie in favour of the classifier that is most confident of its type.
        """
        scores = classifier.compute_scores(features)
        score_ranges = np.maximum(np.ptp(scores, axis=1, keepdims=True), 1e-12)
        scaled_scores = MIN_MAX_LOGIT_SCALE * scores / score_ranges
        is_background = classifier.subclass_to_class == self._background_index
        return scaled_scores - scaled_scores[:, is_background]

    def _reduce_by_class(self, subclass_logits: Array, reduction: np.ufunc) -> FloatArray:
        """Combine the columns of `subclass_logits` that belong to each class with `reduction`."""
        subclass_to_class = np.concatenate(
            [classifier.subclass_to_class for classifier in self.classifiers]
        )
        order = subclass_to_class.argsort(kind="stable")
        class_starts = subclass_to_class[order].searchsorted(np.arange(len(self.classes)))
        logits = reduction.reduceat(subclass_logits[:, order], class_starts, axis=1)
        return logits.astype(np.float32)

    @property
    def _background_index(self) -> int | None:
        return self.classes.index(BACKGROUND) if BACKGROUND in self.classes else None
