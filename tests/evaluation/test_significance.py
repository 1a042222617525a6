"""Paired significance tests between two models."""

import numpy as np
import pandas as pd
import pytest

from vmmr.evaluation.significance import (
    compare_worst_classes,
    compute_accuracy_difference,
    compute_class_differences,
    join_predictions,
)

VEHICLES_PER_CLASS = 12
IMAGES_PER_VEHICLE = 3


def build_pairs(first_correct, second_correct, groups=None, labels="Audi"):
    """Build paired predictions from two arrays of shape (images, seeds)."""
    return pd.DataFrame(
        {
            "source": "web",
            "group": range(len(first_correct)) if groups is None else groups,
            "label": labels,
            "first_correct": list(first_correct),
            "second_correct": list(second_correct),
        }
    )


def compute_verdict(first_correct, second_correct, groups=None):
    pairs = build_pairs(first_correct, second_correct, groups)
    return compute_accuracy_difference(pairs)["verdict"]


def sample_outcomes(rng, recalls):
    """Return one seed's outcomes, of shape (images, 1). A vehicle's images share one outcome."""
    vehicle_recalls = np.repeat(recalls, VEHICLES_PER_CLASS)
    is_vehicle_correct = rng.random(len(vehicle_recalls)) < vehicle_recalls
    return np.repeat(is_vehicle_correct, IMAGES_PER_VEHICLE)[:, None]


def sample_worst_class_verdict(rng, first_recalls, second_recalls):
    first_correct = sample_outcomes(rng, first_recalls)
    second_correct = sample_outcomes(rng, second_recalls)
    groups = np.arange(len(first_correct)) // IMAGES_PER_VEHICLE
    pairs = build_pairs(first_correct, second_correct, groups, labels=groups // VEHICLES_PER_CLASS)
    return compare_worst_classes(pairs)["verdict"]


def test_accuracy_difference_matches_manual_calculation():
    # Of 100 images, 20 favour the first model and 5 the second: variance 0.2275 / 99 + 1 / 100².
    first_correct = np.repeat([1, 0, 1], [20, 5, 75])[:, None]
    second_correct = np.repeat([0, 1, 1], [20, 5, 75])[:, None]
    result = compute_accuracy_difference(build_pairs(first_correct, second_correct))
    assert (result["top1"], result["verdict"]) == ([0.95, 0.8], "better")
    assert result["interval"] == pytest.approx([0.15 - 0.0972, 0.15 + 0.0972], abs=1e-4)
    assert compute_verdict(second_correct, first_correct) == "worse"
    five_groups = np.arange(100) // 20
    assert compute_verdict(first_correct, second_correct, five_groups) == "within noise"


def test_accuracy_difference_includes_seed_variance():
    difficulties = np.arange(2000)[:, None] / 2000
    low_variance_correct = difficulties < [0.8, 0.8, 0.8]
    high_variance_correct = difficulties < [0.7, 0.8, 0.9]
    baseline_correct = difficulties < [0.75, 0.75, 0.75]
    assert compute_verdict(low_variance_correct, baseline_correct) == "better"
    assert compute_verdict(high_variance_correct, baseline_correct) == "within noise"


def test_accuracy_difference_controls_false_positive_rate():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 3
    false_positive_count = 0
    for _ in range(200):
        vehicle_effects = rng.normal(1, 1.5, 100).repeat(3)[:, None]
        first_correct, second_correct = (
            vehicle_effects + rng.normal(0, 0.3, 3) + rng.normal(size=(300, 3)) > 0
            for _ in range(2)
        )
        if compute_verdict(first_correct, second_correct, groups) != "within noise":
            false_positive_count += 1
    assert false_positive_count <= 0.05 * 200


def test_accuracy_difference_is_not_significant_for_single_vehicle():
    result = compute_accuracy_difference(build_pairs([[1]] * 9, [[0]] * 9, groups=7))
    assert (result["interval"], result["verdict"]) == ([-1, 1], "within noise")


def test_class_differences_count_missing_class_as_error_and_are_sorted():
    def build_predictions(*labels_by_image):
        return pd.DataFrame(
            {
                "source": "web",
                "path": ["a", "b", "c"],
                "box": "",
                "group": ["a", "b", "c"],
                "split": "test",
                "shared": True,
                "label": ["Audi", "BMW", "Kia"],
                "guesses": labels_by_image,
                "known": [bool(labels) for labels in labels_by_image],
            }
        )

    pairs = join_predictions(
        build_predictions(["Audi", "BMW"], ["BMW", "BMW"], ["Kia", "Kia"]),
        build_predictions(["Audi"], ["Audi"], []),
    )
    differences = [
        (entry["label"], entry["difference"]) for entry in compute_class_differences(pairs)
    ]
    assert differences == [("BMW", 1), ("Kia", 1), ("Audi", -0.5)]


def test_worst_class_comparison_controls_false_positive_rate():
    rng = np.random.default_rng(0)
    verdicts = []
    for _ in range(100):
        recalls = rng.uniform(0.5, 1, 20)
        verdicts.append(sample_worst_class_verdict(rng, recalls, recalls))
    assert verdicts.count("worse") <= 5


def test_worst_class_comparison_detects_zero_recall_at_equal_accuracy():
    rng = np.random.default_rng(0)
    uniform_recalls = [0.9] * 10
    skewed_recalls = [0.0] + [1.0] * 9
    verdicts = [sample_worst_class_verdict(rng, skewed_recalls, uniform_recalls) for _ in range(20)]
    assert verdicts.count("worse") >= 18
    assert sample_worst_class_verdict(rng, uniform_recalls, skewed_recalls) == "better"
