"""The anchored head: a per-image mixture of a linear probe and a zero-shot text classifier.

The probe dominates for images that are similar to its training data, and the text classifier for
the rest.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from vmmr.core.bundle import translate_load_errors
from vmmr.models.anchored.catalogue_classifier import CatalogueClassifier
from vmmr.models.anchored.linear_probe import LinearProbe
from vmmr.models.anchored.open_set import OpenSetMixer
from vmmr.models.anchored.text_classifier import TextClassifier, compute_clamped_log, sum_by_class
from vmmr.models.network.serialisation import serialise_tensors


@dataclass(frozen=True)
class ProbeWeighting:
    """Mixing weight of the linear probe against the text classifier.

    It rises linearly with the centroid similarity, from `min_weight[class]` at `similarity_low`
    to 1 at `similarity_high`.
    """

    similarity_low: Tensor  # scalar
    similarity_high: Tensor  # scalar
    min_weight: Tensor  # (C,), indexed by the probe's predicted class

    def compute_weights(self, centroid_similarity: Tensor, probe_probabilities: Tensor) -> Tensor:
        """Return weights (N,) from `centroid_similarity` (N,) and `probe_probabilities` (N, C)."""
        similarity_range = self.similarity_high - self.similarity_low
        ramp = ((centroid_similarity - self.similarity_low) / similarity_range).clamp(0, 1)
        min_weights = self.min_weight[probe_probabilities.argmax(dim=1)]
        return torch.lerp(min_weights, torch.tensor(1.0), ramp)


# For each field of `AnchoredHead`: its class, and the key of each tensor in `head.safetensors`.
STORED_KEYS: dict[str, tuple[type, dict[str, str]]] = {
    "text_classifier": (
        TextClassifier,
        {
            "vectors": "names.vectors",
            "bias": "names.bias",
            "prompt_to_class": "names.owner",
            "temperature": "names.temperature",
            "vehicle_vectors": "names.vehicles",
            "non_vehicle_vectors": "names.not_vehicles",
        },
    ),
    "probe": (
        LinearProbe,
        {
            "weight": "probe.weight",
            "bias": "probe.bias",
            "subclass_to_class": "probe.owner",
            "centroids": "probe.centres",
            "exemplars": "probe.exemplars",
            "exemplar_subclasses": "probe.exemplar_kinds",
            "text_init_scale": "probe.text_share",
        },
    ),
    "weighting": (
        ProbeWeighting,
        {
            "similarity_low": "trust.low",
            "similarity_high": "trust.high",
            "min_weight": "trust.least",
        },
    ),
    "catalogue": (
        CatalogueClassifier,
        {
            "vehicle_vectors": "catalogue.vehicle_vectors",
            "vehicle_bias": "catalogue.vehicle_bias",
            "shade_vectors": "catalogue.shade_vectors",
            "shade_bias": "catalogue.shade_bias",
            "shade_to_colour": "catalogue.shade_to_colour",
            "scene_vectors": "catalogue.scene_vectors",
            "label_json": "catalogue.labels",
        },
    ),
    "open_set": (
        OpenSetMixer,
        {
            "trained_to_class": "open_set.trained_to_class",
            "vehicle_to_class": "open_set.vehicle_to_class",
            "base_log_factor": "open_set.base_log_factor",
            "familiar_log_factor": "open_set.familiar_log_factor",
            "class_offsets": "open_set.class_offsets",
            "similarity_mean": "open_set.similarity_mean",
            "similarity_std": "open_set.similarity_std",
            "familiar_temperature": "open_set.familiar_temperature",
        },
    ),
}


@dataclass(frozen=True)
class AnchoredHead:
    """Classifies backbone features with a text classifier, a linear probe, or their mixture.

    A zero-shot head has only `text_classifier`. A head on a backbone without a text encoder has
    only `probe`. With `open_set`, the first three components cover only the trained classes.
    """

    text_classifier: TextClassifier | None = None
    probe: LinearProbe | None = None
    weighting: ProbeWeighting | None = None
    catalogue: CatalogueClassifier | None = None
    open_set: OpenSetMixer | None = None

    def compute_logits(self, features: Tensor, class_count: int) -> Tensor:
        """Return the class logits (N, C) for L2-normalised `features` of shape (N, D)."""
        if self.open_set is None:
            return self._compute_trained_logits(features, class_count)
        assert self.probe and self.text_classifier and self.catalogue
        trained_logits = self._compute_trained_logits(features, len(self.open_set.trained_to_class))
        subclass_logits = self.probe.compute_logits(features)
        return self.open_set.compute_logits(
            trained_logits.exp(),
            self.probe.compute_centroid_similarity(features, subclass_logits),
            self.open_set.compute_text_mass(
                features, self.catalogue, self.text_classifier, class_count
            ),
        )

    def _compute_trained_logits(self, features: Tensor, class_count: int) -> Tensor:
        if self.probe is None:
            assert self.text_classifier
            return self.text_classifier.compute_logits(features, class_count)
        subclass_logits = self.probe.compute_logits(features)
        probe_probabilities = sum_by_class(
            subclass_logits.softmax(dim=1), self.probe.subclass_to_class, class_count
        )
        if self.text_classifier is None or self.weighting is None:
            return compute_clamped_log(probe_probabilities)

        text_logits = self.text_classifier.compute_logits(features, class_count)
        text_probabilities = text_logits.softmax(dim=1)
        # A class that was added without images has no probe row, so it keeps its text probability.
        text_only_probabilities = text_probabilities.index_fill(1, self.probe.subclass_to_class, 0)
        remaining_mass = 1 - text_only_probabilities.sum(dim=1, keepdim=True)
        probe_probabilities = probe_probabilities * remaining_mass + text_only_probabilities

        centroid_similarity = self.probe.compute_centroid_similarity(features, subclass_logits)
        probe_weights = self.weighting.compute_weights(centroid_similarity, probe_probabilities)
        probabilities = torch.lerp(text_probabilities, probe_probabilities, probe_weights[:, None])
        return compute_clamped_log(probabilities)

    def to_bytes(self) -> bytes:
        """Return the content of `head.safetensors`."""
        return serialise_tensors(
            {
                key: getattr(component, field_name)
                for component_name, (_, keys) in STORED_KEYS.items()
                if (component := getattr(self, component_name))
                for field_name, key in keys.items()
            }
        )

    @classmethod
    def from_file(cls, file: Path) -> Self:
        """Load `head.safetensors`. Raise `VmmrError` if it is corrupt or has unknown keys."""
        with translate_load_errors(file):
            tensors = safetensors.torch.load(file.read_bytes())
            components = {
                name: component_class(**{field: tensors.pop(key) for field, key in keys.items()})
                for name, (component_class, keys) in STORED_KEYS.items()
                if tensors.keys() & keys.values()
            }
            if tensors:
                raise KeyError(min(tensors))
            return cls(**components)
