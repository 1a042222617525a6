"""The losses, against values computed by hand for classes of 60, 30 and 10 images."""

import math

import pytest
import torch

from vmmr.core.config.recipes import TrainingConfig
from vmmr.training.network.losses import ClassificationLoss, compute_class_weights

IMAGE_COUNTS = torch.tensor([60, 30, 10])
LOGITS = torch.tensor([[0.5, 0.3, 0.2]]).log().repeat(2, 1)
TARGETS = torch.tensor([0, 2])  # their probabilities are 0.5 and 0.2


def compute_loss(logits=LOGITS, targets=TARGETS, **overrides):
    config = TrainingConfig.parse_values({"recipe": "paper", **overrides}, "test")
    criterion = ClassificationLoss.from_config(config, IMAGE_COUNTS, torch.device("cpu"))
    return criterion(logits, targets)


@pytest.mark.parametrize(
    ("weighting", "expected"),
    [
        ("none", [1, 1, 1]),
        ("standard", [0.4, 0.7, 0.9]),
        ("normalised", [0.6, 1.05, 1.35]),
        ("log", [0.3815, 0.8991, 1.7195]),  # [0.5108, 1.2040, 2.3026] × 3 / 4.0174
        ("class-balanced", [0.8398, 0.8753, 1.2848]),  # 1 / [9.982, 9.576, 6.513], with mean 1
    ],
)
def test_class_weights_match_formula(weighting, expected):
    weights = compute_class_weights(IMAGE_COUNTS, weighting, beta=0.9)
    assert weights.tolist() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, 1.1513),  # (0.6931 + 1.6094) / 2
        ({"weighting": "standard"}, 0.8629),  # (0.4 × 0.6931 + 0.9 × 1.6094) / 2
        ({"weighting": "normalised"}, 1.2943),  # 1.5 × 0.8629
        ({"loss": "focal"}, 0.6017),  # (0.25 × 0.6931 + 0.64 × 1.6094) / 2
        ({"loss": "focal", "focal_alpha": 0.5, "focal_gamma": 1}, 0.4085),
        ({"loss": "focal", "weighting": "standard"}, 0.4982),
        ({"logit_adjustment": 1}, (math.log(0.41 / 0.30) + math.log(0.41 / 0.02)) / 2),
    ],
)
def test_loss_matches_formula(overrides, expected):
    assert compute_loss(**overrides).item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_focal_loss_is_bounded_by_cross_entropy_and_has_finite_gradient(seed):
    torch.manual_seed(seed)
    logits = (40 * torch.randn(64, 3)).requires_grad_()
    targets = torch.randint(3, (64,))
    cross_entropy = compute_loss(logits, targets)
    zero_gamma_loss = compute_loss(logits, targets, loss="focal", focal_gamma=0)
    assert zero_gamma_loss.item() == pytest.approx(cross_entropy.item())
    focal_loss = compute_loss(logits, targets, loss="focal", focal_gamma=0.5)
    focal_loss.backward()
    assert 0 <= focal_loss <= cross_entropy
    assert logits.grad.isfinite().all()
