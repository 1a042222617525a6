"""`Predictor`: the prediction interface that all model families share."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from PIL import Image

from vmmr.core.bundle import BundleMetadata
from vmmr.core.constants import DEFAULT_CONFIDENCE_THRESHOLD
from vmmr.core.crop import Crop
from vmmr.core.errors import VmmrError
from vmmr.core.outputs import CatalogueLabels, ClassifierOutput
from vmmr.core.utils.console import iterate_with_progress
from vmmr.data.image_record import ImageRecord
from vmmr.data.images import ImageLike, UnreadableImageError
from vmmr.inference.aggregation import TrackAggregator
from vmmr.inference.attributes import AttributeResolver
from vmmr.inference.model_group import Classifier, LoadedModel, ModelGroup
from vmmr.inference.postprocessing import Prediction, add_attributes, build_prediction
from vmmr.inference.scores import ImageScores, compute_image_scores


@runtime_checkable
class CachingClassifier(Protocol):
    """The optional interface of a model that caches its features by image hash."""

    def classify_records(self, records: Sequence[ImageRecord], /) -> Iterator[ClassifierOutput]:
        """Classify `records` in order, and yield one output per batch."""


class Predictor:
    """A loaded model that classifies images of vehicles. Create one with `vmmr.load`.

    An image is a path, the bytes of an image file, a PIL image, a uint8 RGB array of shape
    (H, W, 3), or a `Crop` of any of these. It should show one vehicle. An unreadable image does
    not raise an exception: its `Prediction` has the `reason` `"unreadable"`.

    Attributes:
        card: The model's metadata, with the fields of `bundle.json` as attributes. These include
            `level`, `classes`, `family`, `backbone.name`, `backbone.licence`, `preprocessing`,
            `temperature`, `data.sources` and `data.simulated`.
    """

    def __init__(
        self,
        metadata: BundleMetadata,
        classifier: Classifier,
        attribute_models: Sequence[LoadedModel] = (),
        bundle_directory: Path | None = None,
    ) -> None:
        self.bundle_directory = bundle_directory  # None for the built-in model
        self.card = metadata
        self.classifier = classifier
        self.models = ModelGroup([(metadata, classifier), *attribute_models])

    @property
    def classes(self) -> list[str]:
        """The labels that the model can predict, in the order of its outputs."""
        return self.card.classes

    @property
    def has_attributes(self) -> bool:
        """Whether predictions have `make`, `model`, `type`, `colour` and `confidences`."""
        return self.models.catalogue_labels is not None or len(self.models.metadata) > 1

    def predict(
        self,
        images: ImageLike | Iterable[ImageLike],
        top: int = 3,
        unsure_below: float = DEFAULT_CONFIDENCE_THRESHOLD,
    ) -> list[Prediction]:
        """Classify images, and return a list with one `Prediction` per image, in order.

        Args:
            images: One image, an iterable of images, or an array of shape (N, H, W, 3).
            top: The number of most probable classes to list under `top`.
            unsure_below: The confidence below which a prediction is flagged `unknown`.

        Raises:
            VmmrError: If `top` is less than 1.
        """
        return list(self.stream(images, top, unsure_below))

    def stream(
        self,
        images: ImageLike | Iterable[ImageLike],
        top: int = 3,
        unsure_below: float = DEFAULT_CONFIDENCE_THRESHOLD,
    ) -> Iterator[Prediction]:
        """Classify images lazily, and yield one `Prediction` per image, in order.

        Memory use does not grow with the number of images. Images are read ahead and classified
        in batches of 64, so a prediction is yielded only once its batch is complete.

        Args:
            images: One image, an iterable of images, or an array of shape (N, H, W, 3).
            top: The number of most probable classes to list under `top`.
            unsure_below: The confidence below which a prediction is flagged `unknown`.

        Raises:
            VmmrError: When iteration starts, if `top` is less than 1.
        """
        _validate_top(top)
        for image, result in self.models.score_images(_to_iterable(images)):
            prediction = self._build_prediction(result, top, unsure_below)
            if isinstance(image, Crop):
                prediction["box"] = np.asarray(image.box).tolist()
                image = image.image
            if isinstance(image, str | os.PathLike):
                prediction["path"] = os.fspath(image)
            yield prediction

    def predict_groups(
        self,
        images: Iterable[ImageLike],
        groups: Sequence[Hashable],
        top: int = 3,
        unsure_below: float = DEFAULT_CONFIDENCE_THRESHOLD,
    ) -> list[Prediction]:
        """Classify groups of images, such as the frames of each tracked vehicle.

        Return one `Prediction` per distinct value of `groups`, in order of first occurrence. It is
        computed from the mean class probabilities of the group's readable images. If at least half
        of those show a vehicle, the rest are excluded; otherwise the group is `"not a vehicle"`.

        Args:
            images: An iterable of images.
            groups: The group identifier of each image, such as its track ID.
            top: The number of most probable classes to list under `top`.
            unsure_below: The confidence below which a prediction is flagged `unknown`.

        Raises:
            VmmrError: If `top` is less than 1, or `images` and `groups` differ in length.
        """
        _validate_top(top)
        groups = list(groups)  # a pandas Series is not indexed by position
        aggregators = {group: TrackAggregator() for group in groups}
        image_count = 0
        for image_count, (_, result) in enumerate(
            self.models.score_images(_to_iterable(images)), 1
        ):
            if image_count > len(groups):
                break
            aggregators[groups[image_count - 1]].add_result(result)
        if image_count != len(groups):
            comparison = "more" if image_count > len(groups) else "fewer"
            raise VmmrError(
                f"`groups` has {len(groups)} identifiers, but there are {comparison} images. Pass "
                "one identifier per image."
            )
        predictions = []
        for group, aggregator in aggregators.items():
            prediction = self._build_prediction(aggregator.compute_scores(), top, unsure_below)
            prediction["group"] = group
            prediction["images"] = aggregator.image_count
            prediction["unreadable"] = aggregator.unreadable_count
            predictions.append(prediction)
        return predictions

    def stream_records(self, records: Sequence[ImageRecord], top: int) -> Iterator[Prediction]:
        """Yield a prediction for each of a dataset's `records`, reusing any cached features.

        Unlike `stream`, this raises `VmmrError` for an unreadable image, and may omit attributes.
        """
        if isinstance(self.classifier, CachingClassifier):
            for output in self.classifier.classify_records(records):
                for scores in compute_image_scores([output], [self.card.temperature]):
                    yield build_prediction(scores, self.classes, top, DEFAULT_CONFIDENCE_THRESHOLD)
            return
        images = (record.image for record in records)
        predictions = iterate_with_progress(self.stream(images, top), "Predicting", len(records))
        for record, prediction in zip(records, predictions, strict=True):
            if "error" in prediction:
                raise record.create_read_error(prediction["error"])
            yield prediction

    @cached_property
    def _attribute_resolver(self) -> AttributeResolver:
        catalogue = self.models.catalogue_labels or CatalogueLabels(vehicles=[], colours=[])
        return AttributeResolver(catalogue, self.models.metadata)

    def _build_prediction(
        self, result: ImageScores | UnreadableImageError, top: int, unsure_below: float
    ) -> Prediction:
        prediction = build_prediction(result, self.classes, top, unsure_below)
        if self.has_attributes and isinstance(result, ImageScores):
            add_attributes(prediction, result, self._attribute_resolver)
        if self.card.data.simulated:
            prediction["simulated"] = True
        return prediction


def _validate_top(top: int) -> None:
    if top < 1:
        raise VmmrError(f"`top` must be at least 1, but top={top}.")


def _to_iterable(images: ImageLike | Iterable[ImageLike]) -> Iterable[ImageLike]:
    if isinstance(images, str | os.PathLike | bytes | Image.Image | Crop) or (
        isinstance(images, np.ndarray) and images.ndim < 4
    ):
        return [images]
    return images
