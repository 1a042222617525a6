"""Calibration metrics and temperature scaling."""

import numpy as np
import pytest

from vmmr.core.outputs import log_softmax
from vmmr.evaluation.metrics import compute_confidence_metrics
from vmmr.training.calibration import fit_temperature


def test_confidence_metrics_match_manual_calculation():
    confidences = np.array([0.9, 0.9, 0.9, 0.5])
    is_correct = np.array([True, True, False, True])
    metrics = compute_confidence_metrics(confidences, is_correct)
    assert metrics["ece"] == pytest.approx(3 / 4 * (0.9 - 2 / 3) + 1 / 4 * (1 - 0.5))
    assert metrics["confidence_right"] == pytest.approx(2.3 / 3)
    assert metrics["confidence_wrong"] == 0.9
    assert metrics["risk_coverage"] == [
        {"threshold": 0.9, "coverage": 0.75, "risk": pytest.approx(1 / 3)},
        {"threshold": 0.5, "coverage": 1, "risk": 0.25},
    ]


def test_confidence_metrics_are_empty_without_images():
    assert not any(compute_confidence_metrics(np.empty(0), np.empty(0, bool)).values())


@pytest.mark.parametrize("logit_scale", [0.4, 1, 3])
def test_fit_temperature_recovers_logit_scale(logit_scale):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 6)).astype(np.float32)
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    temperature = fit_temperature(logit_scale * logits, targets)
    assert temperature == pytest.approx(logit_scale, rel=0.07)
    confidences = np.exp(log_softmax(logit_scale * logits / temperature)).max(axis=1)
    assert compute_confidence_metrics(confidences, logits.argmax(axis=1) == targets)["ece"] < 0.03


def test_fit_temperature_limits_confidence_on_small_error_free_set():
    logits = np.tile(np.float32([2, 0]), (8, 1))
    temperature = fit_temperature(logits, np.zeros(8, int))
    assert np.exp(log_softmax(logits / temperature))[0, 0] == pytest.approx(9 / 10, abs=0.01)
