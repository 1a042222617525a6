"""Confidence calibration by temperature scaling."""

import numpy as np
from numpy.typing import NDArray

from vmmr.core.outputs import FloatArray, log_softmax

CANDIDATE_TEMPERATURES = np.geomspace(0.125, 8, 73)


def fit_temperature(logits: FloatArray, targets: NDArray[np.int64]) -> float:
    """Return the divisor of held-out `logits` (N, C) with the lowest loss, or 1 if N is 0."""
    if not len(targets):
        return 1.0

    def compute_loss(temperature: float) -> float:
        return compute_smoothed_log_loss(logits / np.float32(temperature), targets)

    return round(float(min(CANDIDATE_TEMPERATURES, key=compute_loss)), 4)


def compute_smoothed_log_loss(logits: FloatArray, targets: NDArray[np.int64]) -> float:
    """Return the mean log loss of `logits` (N, C) against smoothed `targets` (N,).

    As in Platt scaling, the true class gets (N + 1) / (N + 2), and the best incorrect class gets
    the rest. Otherwise a small set without errors would drive every confidence to 1.
    """
    rows = np.arange(len(targets))
    smoothing = 1 / (len(targets) + 2)
    log_probabilities = log_softmax(logits)
    target_terms = (1 - smoothing) * log_probabilities[rows, targets]
    if logits.shape[1] > 1:
        log_probabilities[rows, targets] = -np.inf
    smoothing_terms = smoothing * log_probabilities.max(axis=1)
    return -float((target_terms + smoothing_terms).mean())
