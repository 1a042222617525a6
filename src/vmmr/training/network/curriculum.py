"""The class curriculum of progressive training, and the sampling of batches."""

from collections.abc import Collection, Mapping
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.errors import VmmrError


def compute_class_start_epochs(
    classes: list[str],
    config: TrainingConfig,
    class_accuracy: Mapping[str, float] | None = None,
    known_classes: Collection[str] = (),
) -> NDArray[np.int64]:
    """Return the epoch, from 1, in which each of `classes` enters training, with shape (C,).

    `config.progressive` classes enter per epoch, ordered by a reference model's validation
    `class_accuracy`, or else randomly. A class without an accuracy gets the mean. The
    `known_classes` of the initial weights start in epoch 1.

    Raise `VmmrError` if the last class would start after `config.epochs`.
    """
    start_epochs = np.ones(len(classes), np.int64)
    if not config.progressive:
        return start_epochs
    new_indices = [index for index, name in enumerate(classes) if name not in known_classes]
    # The shuffle also breaks ties in the stable sort below.
    order = np.random.default_rng(config.seed).permutation(new_indices).tolist()
    if class_accuracy and config.order != "random":
        sign = 1 if config.order == "hardest" else -1
        mean_accuracy = fmean(class_accuracy.values())
        order.sort(key=lambda index: sign * class_accuracy.get(classes[index], mean_accuracy))
    initial_count = config.start_classes or max(config.progressive, 1 if known_classes else 2)
    later_indices = order[initial_count:]
    start_epochs[later_indices] = 2 + np.arange(len(later_indices)) // config.progressive
    if start_epochs.max() > config.epochs:
        raise VmmrError(
            f"progressive={config.progressive} needs {start_epochs.max()} epochs to add all "
            f"{len(classes)} classes, but epochs={config.epochs}. Increase `epochs` or "
            "`progressive`."
        )
    return start_epochs


def sample_batches(
    indices: NDArray[np.intp],
    targets: NDArray[np.int64],
    config: TrainingConfig,
    rng: np.random.Generator,
) -> list[NDArray[np.intp]]:
    """Shuffle `indices`, which index `targets`, and split them into one epoch's batches.

    Balanced sampling instead draws as many indices with replacement, so that all classes are
    equally likely.
    """
    if config.sampling == "balanced":
        weights = 1 / np.bincount(targets[indices])[targets[indices]]
        indices = rng.choice(indices, len(indices), p=weights / weights.sum())
    else:
        indices = rng.permutation(indices)
    return np.array_split(indices, count_batches(len(indices), config))


def count_batches(image_count: int, config: TrainingConfig) -> int:
    """Return the number of batches in an epoch of `image_count` images.

    The remainder is spread over the full batches, because batch norm fails on a batch of one.
    """
    return max(1, image_count // config.batch_size)
