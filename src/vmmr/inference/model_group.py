"""Run one or more models on the same images, computing a shared backbone only once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, tee
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np

from vmmr.core.bundle import BundleMetadata
from vmmr.core.crop import ResizeConfig
from vmmr.core.outputs import CatalogueLabels, ClassifierOutput
from vmmr.data.images import ImageLike, Pixels, UnreadableImageError, load_pixels_in_parallel
from vmmr.inference.scores import ImageScores, compute_image_scores

BATCH_SIZE = 64


class Classifier(Protocol):
    """The interface that `Predictor` requires of a model."""

    def classify_images(self, pixels: Pixels, /) -> ClassifierOutput:
        """Classify a batch of resized RGB images: a uint8 array of shape (N, H, W, 3)."""


@runtime_checkable
class FeatureClassifier(Protocol):
    """The optional interface of a model that consists of a backbone and a separate head."""

    @property
    def catalogue_labels(self) -> CatalogueLabels | None:
        """The labels of `ClassifierOutput.catalogue`, or None if the model has no catalogue."""

    def has_same_backbone(self, other: object, /) -> bool:
        """Return whether `other` computes the same features as this model."""

    def compute_features(self, pixels: Pixels, /) -> Any:
        """Return the backbone's features for a batch of images."""

    def classify_features(self, features: Any, /) -> ClassifierOutput:
        """Classify the result of `compute_features`."""

    def minimise_memory(self) -> None:
        """Keep only what prediction needs."""


type LoadedModel = tuple[BundleMetadata, Classifier]


class ModelGroup:
    """Scores images with `models`. The first is the main model, which supplies the label."""

    def __init__(self, models: Sequence[LoadedModel]) -> None:
        self.metadata = [metadata for metadata, _ in models]
        self.classifiers = [classifier for _, classifier in models]
        self.resize_configs = [metadata.preprocessing.resize_config for metadata in self.metadata]
        # By model index: the first model with the same backbone. Other families are absent.
        self.backbone_owners: dict[int, int] = {}
        self.catalogue_labels: CatalogueLabels | None = None  # of the first model that has one
        for index, classifier in enumerate(self.classifiers):
            if isinstance(classifier, FeatureClassifier):
                matches = map(classifier.has_same_backbone, self.classifiers[:index])
                self.backbone_owners[index] = [*matches, True].index(True)
                if not self.catalogue_labels and (labels := classifier.catalogue_labels):
                    # `vehicle_classes` must name classes of the main model.
                    self.catalogue_labels = (
                        replace(labels, vehicle_classes=None) if index else labels
                    )

    def minimise_memory(self) -> None:
        """Load each distinct backbone now, and free what prediction does not need."""
        for index in set(self.backbone_owners.values()):
            cast(FeatureClassifier, self.classifiers[index]).minimise_memory()

    def score_images(
        self, images: Iterable[ImageLike]
    ) -> Iterator[tuple[ImageLike, ImageScores | UnreadableImageError]]:
        """Yield each image with its scores, or with the error that prevented reading it."""
        temperatures = [metadata.temperature for metadata in self.metadata]
        for batch in batched(self._decode_images(images), BATCH_SIZE, strict=False):
            readable_images = [result for _, result in batch if isinstance(result, dict)]
            scores: Iterator[ImageScores] = iter(())
            if readable_images:
                scores = compute_image_scores(self._classify_batch(readable_images), temperatures)
            for image, result in batch:
                yield image, next(scores) if isinstance(result, dict) else result

    def _decode_images(
        self, images: Iterable[ImageLike]
    ) -> Iterator[tuple[ImageLike, dict[ResizeConfig, Pixels] | UnreadableImageError]]:
        """Yield each image with its pixels at each distinct input size, or with an error."""
        configs = list(dict.fromkeys(self.resize_configs))
        streams = map(load_pixels_in_parallel, tee(images, len(configs)), configs, strict=True)
        for results in zip(*streams, strict=True):
            pixels_by_config = {}
            for config, (image, result) in zip(configs, results, strict=True):
                if isinstance(result, UnreadableImageError):
                    yield image, result
                    break
                pixels_by_config[config] = result
            else:
                yield image, pixels_by_config

    def _classify_batch(self, images: list[dict[ResizeConfig, Pixels]]) -> list[ClassifierOutput]:
        pixels = {config: np.stack([image[config] for image in images]) for config in images[0]}
        features_by_owner = {}
        outputs = []
        for index, classifier in enumerate(self.classifiers):
            model_pixels = pixels[self.resize_configs[index]]
            if isinstance(classifier, FeatureClassifier):
                owner = self.backbone_owners[index]
                if owner == index:
                    features_by_owner[owner] = classifier.compute_features(model_pixels)
                outputs.append(classifier.classify_features(features_by_owner[owner]))
            else:
                outputs.append(classifier.classify_images(model_pixels))
        return outputs
