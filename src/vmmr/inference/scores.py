"""Convert the logits of one or more models to calibrated probabilities per image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vmmr.core.outputs import ClassifierOutput, log_softmax

type Probabilities = NDArray[np.floating]


@dataclass(frozen=True)
class ImageScores:
    """The calibrated outputs for one image or one track."""

    class_probabilities: Sequence[Probabilities]  # by model, each (C,); the main model is first
    vehicle_probabilities: Probabilities  # of the catalogue: (E,), or empty without one
    colour_probabilities: Probabilities  # likewise, (K,)
    is_vehicle: bool  # True if the main model cannot detect this
    is_scene: bool  # False without a catalogue


def compute_image_scores(
    outputs: Sequence[ClassifierOutput], temperatures: Sequence[float]
) -> Iterator[ImageScores]:
    """Yield each image's scores from each model's softmax of `logits / temperature`."""
    # In float32, a confident model's small probabilities would underflow and lose their order.
    probabilities_by_model = [
        np.exp(log_softmax(output.logits / np.float32(temperature)), dtype=np.float64)
        for output, temperature in zip(outputs, temperatures, strict=True)
    ]
    is_vehicle = outputs[0].is_vehicle
    catalogue = next((output.catalogue for output in outputs if output.catalogue), None)
    for index, class_probabilities in enumerate(zip(*probabilities_by_model, strict=True)):
        yield ImageScores(
            class_probabilities,
            catalogue.vehicle_probabilities[index] if catalogue else np.empty(0),
            catalogue.colour_probabilities[index] if catalogue else np.empty(0),
            is_vehicle=is_vehicle is None or bool(is_vehicle[index]),
            is_scene=catalogue is not None and bool(catalogue.is_scene[index]),
        )
