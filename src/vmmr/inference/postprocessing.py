"""Convert an image's scores to a `Prediction` dictionary."""

from collections.abc import Hashable
from typing import NotRequired, TypedDict

import numpy as np

from vmmr.core.constants import Attribute
from vmmr.data.images import UnreadableImageError
from vmmr.inference.attributes import NO_ATTRIBUTES, AttributeResolver
from vmmr.inference.scores import ImageScores


class ScoredLabel(TypedDict):
    """A class and its predicted probability."""

    label: str
    confidence: float


class Prediction(TypedDict):
    """The result for one image or one group of images, as a plain dictionary.

    The first six keys are always present. The probabilities sum to 1 over the model's classes, so
    a vehicle of any other class can get a wrong label with a high confidence.

    Attributes:
        path: The image's path. None for a group, and for an image passed as bytes or pixels.
        label: The most probable class, even if `unknown` is true. None if the image is unreadable.
        confidence: The probability of `label`, in [0, 1]. None if the image is unreadable.
        top: The most probable classes in descending order, as dictionaries with the keys `label`
            and `confidence`. Empty if the image is unreadable.
        unknown: Whether `label` should not be relied on.
        reason: Why `unknown` is true: `"unreadable"`, `"not a vehicle"`, `"several vehicles"`, or
            `"unsure"` for a confidence below `unsure_below`. Otherwise None.
        make: The vehicle's make. This key and the next four come from the built-in model, from
            open-set models and from a set of champions. The four attributes agree with `label`
            and with each other. One that cannot be determined is None, as are all four for an
            image that is not a vehicle.
        model: The vehicle's model, including its make.
        type: The vehicle's type, such as `van`.
        colour: The vehicle's colour. The built-in colours count silver as `grey`.
        confidences: The probability of each of the four attributes by its key, or None where the
            attribute is None.
        box: For a `Crop` only: its box.
        group: From `predict_groups` only: the group's identifier.
        images: From `predict_groups` only: the number of images in the group.
        unreadable: From `predict_groups` only: how many of those images could not be read.
        error: Only if `reason` is `"unreadable"`: the cause.
        simulated: Present, and true, only if the model was trained on simulated images.
    """

    path: str | None
    label: str | None
    confidence: float | None
    top: list[ScoredLabel]
    unknown: bool
    reason: str | None
    make: NotRequired[str | None]
    model: NotRequired[str | None]
    type: NotRequired[str | None]
    colour: NotRequired[str | None]
    confidences: NotRequired[dict[Attribute, float | None]]
    box: NotRequired[list[float]]
    group: NotRequired[Hashable]
    images: NotRequired[int]
    unreadable: NotRequired[int]
    error: NotRequired[str]
    simulated: NotRequired[bool]


def build_prediction(
    result: ImageScores | UnreadableImageError, classes: list[str], top: int, unsure_below: float
) -> Prediction:
    """Build the prediction for `result` with its `top` most probable `classes`.

    A confidence below `unsure_below` is flagged `unknown`. The caller sets the keys that describe
    the input, such as `path`.
    """
    prediction = Prediction(
        path=None, label=None, confidence=None, top=[], unknown=True, reason=None
    )
    if isinstance(result, UnreadableImageError):
        prediction["reason"] = "unreadable"
        prediction["error"] = str(result)
        return prediction

    probabilities = result.class_probabilities[0]
    top_indices = np.argsort(-probabilities, kind="stable")[:top]
    prediction["top"] = [
        ScoredLabel(label=classes[index], confidence=round(float(probabilities[index]), 6))
        for index in top_indices
    ]
    top1 = prediction["top"][0]
    prediction["label"] = top1["label"]
    prediction["confidence"] = top1["confidence"]
    if not result.is_vehicle:
        prediction["reason"] = "not a vehicle"
    elif result.is_scene:
        prediction["reason"] = "several vehicles"
    elif top1["confidence"] < unsure_below:
        prediction["reason"] = "unsure"
    prediction["unknown"] = prediction["reason"] is not None
    return prediction


def add_attributes(
    prediction: Prediction, scores: ImageScores, resolver: AttributeResolver
) -> None:
    """Set the make, model, type, colour and `confidences` of `prediction`."""
    attributes = NO_ATTRIBUTES
    if scores.is_vehicle:
        attributes = resolver.resolve_attributes(
            scores.vehicle_probabilities, scores.colour_probabilities, scores.class_probabilities
        )
    for name in ("make", "model", "type", "colour"):
        prediction[name] = attributes[name].label
    prediction["confidences"] = {name: value.confidence for name, value in attributes.items()}
