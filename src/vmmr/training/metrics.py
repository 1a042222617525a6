"""The per-epoch metrics of a training history."""

import numpy as np
from numpy.typing import NDArray

from vmmr.core.outputs import FloatArray, log_softmax

# One epoch's entry in a training history. The keys are stored, and logged as MLflow metrics:
#   epoch                             the epoch's number, from 1
#   train_loss, train_top1            the mean loss and the accuracy on the training images
#   validation_loss, validation_top1  the same on held-out images, if there are any
#   epoch_classes, epoch_rate         a network's active class count and initial learning rate
#   seconds                           the epoch's duration
type EpochMetrics = dict[str, float]


def compute_loss_and_top1(
    logits: FloatArray, targets: NDArray[np.int64], split: str
) -> EpochMetrics:
    """Return `{split}_loss` and `{split}_top1` for `logits` (N, C) and `targets` (N,).

    Return `{}` if `targets` is empty.
    """
    if not len(targets):
        return {}
    loss = -log_softmax(logits)[np.arange(len(targets)), targets].mean()
    is_correct = logits.argmax(axis=1) == targets
    return {f"{split}_loss": float(loss), f"{split}_top1": float(is_correct.mean())}
