"""Extend a head's trained classes with the rest of the catalogue.

The text prompts decide how much probability the trained classes get in total, and the trained head
divides it among them. The other classes divide the remainder as they do in the built-in model.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from vmmr.models.anchored.catalogue_classifier import CatalogueClassifier
from vmmr.models.anchored.text_classifier import TextClassifier, compute_clamped_log, sum_by_class

# Z-scores of the centroid similarity. `familiarity` rises from 0 to 1 over the second range, and
# the class offsets come into effect over the first.
OFFSET_Z_SCORE_RANGE = (-4.0, -2.5)
FAMILIAR_Z_SCORE_RANGE = (-2.5, 0.5)
# No held-out image can calibrate images that are unlike the training data. A value above 1 keeps
# the factor for the trained classes from making their errors more confident.
UNFAMILIAR_TEMPERATURE = 1.125


class TextMass(NamedTuple):
    """Zero-shot probability masses for N images, on a common scale."""

    trained: Tensor  # (N, T)
    untrained: Tensor  # (N, C), zero for the trained classes

    def compute_log_odds(self) -> Tensor:
        """Return the log-odds (N,) of the trained classes against the others."""
        trained_total = compute_clamped_log(self.trained.sum(dim=1))
        return trained_total - compute_clamped_log(self.untrained.sum(dim=1))


@dataclass(frozen=True)
class OpenSetMixer:
    """Maps the probabilities of T trained classes to the model's C classes."""

    trained_to_class: Tensor  # (T,)
    vehicle_to_class: Tensor  # (E,): the class of each vehicle in the catalogue
    # Three terms that are added to the log-odds of the trained classes:
    base_log_factor: Tensor  # scalar, for every image
    familiar_log_factor: Tensor  # scalar, multiplied by the image's familiarity
    class_offsets: Tensor  # (T,), for a class whose prompts do not retrieve its own images
    similarity_mean: Tensor  # scalar: of the centroid similarity of held-out images
    similarity_std: Tensor  # scalar
    familiar_temperature: Tensor  # scalar

    def compute_text_mass(
        self,
        features: Tensor,
        catalogue: CatalogueClassifier,
        text_classifier: TextClassifier,
        class_count: int,
    ) -> TextMass:
        """Score `features` (N, D) with the catalogue's prompts and the trained classes' own."""
        vehicle_logits = catalogue.compute_vehicle_logits(features)
        prompt_logits = torch.addmm(text_classifier.bias, features, text_classifier.vectors.T)
        probabilities = torch.cat([vehicle_logits, prompt_logits], dim=1).softmax(dim=1)
        vehicle_count = len(self.vehicle_to_class)
        catalogue_mass = sum_by_class(
            probabilities[:, :vehicle_count], self.vehicle_to_class, class_count
        )
        prompt_mass = sum_by_class(
            probabilities[:, vehicle_count:],
            text_classifier.prompt_to_class,
            len(self.trained_to_class),
        )
        # A maximum, since a class that is in the catalogue has mostly the same prompts in both.
        trained_mass = torch.maximum(catalogue_mass[:, self.trained_to_class], prompt_mass)
        return TextMass(trained_mass, catalogue_mass.index_fill(1, self.trained_to_class, 0))

    def compute_familiarity(self, centroid_similarity: Tensor) -> Tensor:
        """Return how typical of the training data each image is, from 0 to 1, with shape (N,)."""
        return self._compute_ramp(centroid_similarity, FAMILIAR_Z_SCORE_RANGE)

    def compute_log_factor(self, centroid_similarity: Tensor, trained_indices: Tensor) -> Tensor:
        """Return the term (N,) to add to the log-odds, given each image's best trained class."""
        offset_weights = self._compute_ramp(centroid_similarity, OFFSET_Z_SCORE_RANGE)
        return (
            self.base_log_factor
            + self.familiar_log_factor * self.compute_familiarity(centroid_similarity)
            + self.class_offsets[trained_indices] * offset_weights
        )

    def compute_logits(
        self, trained_probabilities: Tensor, centroid_similarity: Tensor, text_mass: TextMass
    ) -> Tensor:
        """Return calibrated logits (N, C) from `trained_probabilities` (N, T)."""
        log_factor = self.compute_log_factor(centroid_similarity, trained_probabilities.argmax(1))
        log_odds = (text_mass.compute_log_odds() + log_factor)[:, None]
        class_count = text_mass.untrained.shape[1]
        trained = sum_by_class(trained_probabilities, self.trained_to_class, class_count)
        untrained = text_mass.untrained / text_mass.untrained.sum(1, keepdim=True).clamp(min=1e-30)
        probabilities = log_odds.sigmoid() * trained + (-log_odds).sigmoid() * untrained
        familiarity = self.compute_familiarity(centroid_similarity)[:, None]
        temperature_change = self.familiar_temperature - UNFAMILIAR_TEMPERATURE
        temperatures = UNFAMILIAR_TEMPERATURE + familiarity * temperature_change
        return compute_clamped_log(probabilities) / temperatures

    def _compute_ramp(self, similarity: Tensor, z_score_range: tuple[float, float]) -> Tensor:
        low, high = z_score_range
        z_scores = (similarity - self.similarity_mean) / self.similarity_std
        return ((z_scores - low) / (high - low)).clamp(0, 1)
