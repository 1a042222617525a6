"""Classification losses for imbalanced classes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from vmmr.core.config.recipes import TrainingConfig, Weighting


def compute_class_weights(image_counts: Tensor, weighting: Weighting, beta: float) -> Tensor:
    """Return the loss weights (C,) for classes with `image_counts` (C,) training images.

    Their mean is 1, except with `standard` weighting. Only `class-balanced` uses `beta`.
    """
    image_counts = image_counts.double().clamp(min=1)
    frequencies = image_counts / image_counts.sum()
    if weighting == "standard":
        return (1 - frequencies).float()
    weights = {
        "none": torch.ones_like(frequencies),
        "normalised": 1 - frequencies,
        "log": -frequencies.log(),
        "class-balanced": (1 - beta) / (1 - beta**image_counts),  # 1 / the effective image count
    }[weighting]
    return (weights * len(image_counts) / weights.sum()).float()


@dataclass(frozen=True)
class ClassificationLoss:
    """Cross-entropy or focal loss, with class weights, label smoothing and logit adjustment."""

    config: TrainingConfig
    class_weights: Tensor  # (C,)
    logit_offsets: Tensor  # (C,): added only in training, so the model need not learn the prior

    @classmethod
    def from_config(
        cls, config: TrainingConfig, image_counts: Tensor, device: torch.device
    ) -> Self:
        """Create the loss for classes with `image_counts` (C,) training images."""
        class_weights = compute_class_weights(image_counts, config.weighting, config.weighting_beta)
        log_priors = (image_counts.clamp(min=1) / image_counts.sum()).log()
        logit_offsets = config.logit_adjustment * log_priors
        return cls(config, class_weights.to(device), logit_offsets.to(device))

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the mean loss of `logits` (N, C) for `targets` (N,)."""
        config = self.config
        logits = logits + self.logit_offsets
        losses = functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=config.label_smoothing
        )
        if config.loss == "focal":
            one_minus_p = 1 - logits.softmax(dim=1).gather(1, targets[:, None])[:, 0]
            # Without the clamp, the gradient would be infinite at p = 1 for focal_gamma < 1.
            one_minus_p = one_minus_p.clamp(min=1e-12)
            losses = config.focal_alpha * one_minus_p**config.focal_gamma * losses
        # PyTorch's weighted mean divides by the sum of the weights, which would cancel their scale.
        return (self.class_weights[targets] * losses).mean()
