"""The class curriculum, batch sampling and learning rate schedules."""

import numpy as np
import pytest

from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.errors import VmmrError
from vmmr.training.network.curriculum import compute_class_start_epochs, sample_batches
from vmmr.training.network.optimisers import compute_lr_multipliers

CLASSES = list("abcdefg")
CLASS_ACCURACY = dict(zip("cafbged", [1.0, 0.9, 0.8, 0.6, 0.4, 0.2, 0.0], strict=True))


def create_config(**overrides):
    return TrainingConfig.parse_values({"recipe": "paper", "epochs": 4, **overrides}, "test")


def compute_curriculum(known_classes=(), class_accuracy=CLASS_ACCURACY, **overrides):
    """Return, for each epoch, the concatenated names of the classes that start in it."""
    config = create_config(**overrides)
    start_epochs = compute_class_start_epochs(CLASSES, config, class_accuracy, known_classes)
    epochs = range(1, start_epochs.max() + 1)
    return ["".join(np.array(CLASSES)[start_epochs == epoch]) for epoch in epochs]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["abcdefg"]),
        ({"progressive": 2}, ["ac", "bf", "eg", "d"]),
        ({"progressive": 3, "order": "hardest"}, ["deg", "abf", "c"]),
        ({"progressive": 2, "start_classes": 4}, ["abcf", "eg", "d"]),
        ({"progressive": 1, "known_classes": "abcd"}, ["abcdf", "g", "e"]),
    ],
)
def test_curriculum_follows_config(arguments, expected):
    assert compute_curriculum(**arguments) == expected


def test_random_order_depends_only_on_seed():
    curriculum = compute_curriculum(progressive=2, order="random")
    assert curriculum == compute_curriculum(class_accuracy=None, progressive=2, order="random")
    assert curriculum != compute_curriculum(progressive=2, order="random", seed=1)
    assert [len(classes) for classes in curriculum] == [2, 2, 2, 1]


def test_curriculum_uses_mean_for_missing_accuracy():
    curriculum = compute_curriculum(class_accuracy={"a": 0.0, "g": 1.0}, progressive=1, epochs=9)
    assert curriculum[-1] == "a"


def test_curriculum_rejects_too_few_epochs():
    message = r"needs 4 epochs to add all 7 classes, but epochs=3\. Increase `epochs`"
    with pytest.raises(VmmrError, match=message):
        compute_curriculum(progressive=2, epochs=3)


@pytest.mark.parametrize(("sampling", "expected_fraction"), [("uniform", 0.1), ("balanced", 0.5)])
def test_sampling_sets_minority_class_fraction(sampling, expected_fraction):
    targets = np.repeat([0, 1], [1800, 200])
    config = create_config(sampling=sampling)
    batches = sample_batches(np.arange(2000), targets, config, np.random.default_rng(0))
    indices = np.concatenate(batches)
    assert len(indices) == 2000
    assert targets[indices].mean() == pytest.approx(expected_fraction, abs=0.03)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"schedule": "constant"}, [1, 1, 1, 1, 1, 1]),
        ({"step_epochs": 2, "head_epochs": 0}, [1, 1, 0.1, 0.1, 0.01, 0.01]),
        ({"step_epochs": 2, "head_epochs": 1}, [1, 1, 1, 0.1, 0.1, 0.01]),
        ({"schedule": "cosine"}, [1, 0.933, 0.75, 0.5, 0.25, 0.067]),
    ],
)
def test_lr_multipliers_follow_schedule(overrides, expected):
    multipliers = compute_lr_multipliers([1] * 6, create_config(epochs=6, **overrides))
    assert multipliers == pytest.approx(expected, abs=1e-3)
