"""The output type that all model families share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmmr.core.taxonomy.parser import VehicleLabel

FloatArray = NDArray[np.float32]


@dataclass(frozen=True)
class CatalogueLabels:
    """The E vehicles and K colours that a model's catalogue distinguishes."""

    vehicles: list[VehicleLabel]  # each with a make, a model and a type
    colours: list[str]
    # Only for a zero-shot model whose classes consist of these vehicles: each vehicle's class.
    vehicle_classes: list[str] | None = None


@dataclass(frozen=True)
class CatalogueOutput:
    """Zero-shot results for a batch of N images, in the order of `CatalogueLabels`."""

    vehicle_probabilities: FloatArray  # (N, E)
    colour_probabilities: FloatArray  # (N, K)
    is_scene: NDArray[np.bool_]  # (N,): the image shows several vehicles instead of one


@dataclass(frozen=True)
class ClassifierOutput:
    """A classifier's output for a batch of N images and C classes."""

    logits: FloatArray  # (N, C), before temperature scaling
    is_vehicle: NDArray[np.bool_] | None = None  # (N,); None if the model cannot detect this
    catalogue: CatalogueOutput | None = None  # None for a closed-set model


def log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    """Return the log-probabilities for `logits` of shape (N, C), without importing SciPy."""
    shifted_logits = logits - logits.max(axis=1, keepdims=True)
    return shifted_logits - np.log(np.exp(shifted_logits).sum(axis=1, keepdims=True))
