"""The classifier of the `anchored` family."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from vmmr.core.bundle import HEAD_FILENAME, WEIGHTS_FILENAME, BundleMetadata
from vmmr.core.outputs import CatalogueLabels, ClassifierOutput
from vmmr.data.image_record import ImageRecord
from vmmr.data.images import Pixels
from vmmr.models.anchored.backbone import FrozenBackbone
from vmmr.models.anchored.head import AnchoredHead
from vmmr.models.anchored.linear_probe import CHUNK_SIZE


@dataclass(frozen=True)
class AnchoredModel:
    """A frozen backbone and an anchored head on its features."""

    backbone: FrozenBackbone
    head: AnchoredHead
    class_count: int

    @classmethod
    def from_bundle(cls, bundle_directory: Path, metadata: BundleMetadata) -> Self:
        """Load a bundle of the family `anchored`."""
        backbone = FrozenBackbone.from_file(
            bundle_directory / WEIGHTS_FILENAME, metadata.backbone, metadata.preprocessing
        )
        head = AnchoredHead.from_file(bundle_directory / HEAD_FILENAME)
        return cls(backbone, head, len(metadata.classes))

    @property
    def catalogue_labels(self) -> CatalogueLabels | None:
        """The labels of `ClassifierOutput.catalogue`, or None for a closed-set model."""
        return self.head.catalogue.labels if self.head.catalogue else None

    def has_same_backbone(self, other: object) -> bool:
        """Return whether `other` computes the same features from an image as this model."""
        return isinstance(other, AnchoredModel) and (
            (other.backbone.preprocessing, other.backbone.weights)
            == (self.backbone.preprocessing, self.backbone.weights)
        )

    def compute_features(self, pixels: Pixels) -> Tensor:
        """Return the features (N, D) of uint8 `pixels` (N, H, W, 3), without the feature cache."""
        return self.backbone.network.compute_features(pixels).float()

    def minimise_memory(self) -> None:
        """Keep only what prediction needs. The model can no longer be exported or trained."""
        self.backbone.network.release_training_weights()

    def classify_images(self, pixels: Pixels) -> ClassifierOutput:
        """Classify uint8 `pixels` of shape (N, H, W, 3)."""
        return self.classify_features(self.compute_features(pixels))

    def classify_records(self, records: Sequence[ImageRecord]) -> Iterator[ClassifierOutput]:
        """Classify `records` through the feature cache, yielding one output per chunk."""
        if records:
            for features in self.backbone.compute_features(records).split(CHUNK_SIZE):
                yield self.classify_features(features)

    def classify_features(self, features: Tensor) -> ClassifierOutput:
        """Classify `features` of shape (N, D). `is_vehicle` needs a text classifier."""
        logits = self.head.compute_logits(features, self.class_count).numpy()
        text_classifier = self.head.text_classifier
        if text_classifier is None:
            return ClassifierOutput(logits)
        is_vehicle = text_classifier.is_vehicle(features).numpy()
        if self.head.catalogue is None:
            return ClassifierOutput(logits, is_vehicle)
        catalogue = self.head.catalogue.classify_features(features, text_classifier.vehicle_vectors)
        return ClassifierOutput(logits, is_vehicle, catalogue)
