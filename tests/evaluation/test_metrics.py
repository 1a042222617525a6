"""Accuracy metrics and their clustered confidence intervals."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import (
    accuracy_score,
    balanced_accuracy_score,
    precision_recall_fscore_support,
    top_k_accuracy_score,
)

from vmmr.evaluation.metrics import compute_metrics, estimate_proportion

CLASSES = np.array(list("ABCDEFG"))


def build_predictions(labels, top_labels, **columns):
    """Build a predictions table in which each letter is a class. `"AB"` ranks A above B."""
    table = pd.DataFrame({"label": list(labels), "top": [list(top) for top in top_labels]})
    defaults = {
        "source": "web",
        "group": range(len(table)),
        "view": "",
        "known": True,
        "confidences": [[0.5] * len(top) for top in table["top"]],
        "reason": "",
    }
    return table.assign(**defaults | columns)


def sample_correlated_outcomes(rng, accuracy, vehicle_count):
    """Return `(is_correct, group_ids)`, with a different success probability for each vehicle."""
    group_ids = np.repeat(np.arange(vehicle_count), rng.integers(1, 9, vehicle_count))
    success_probabilities = rng.beta(accuracy, 1 - accuracy, vehicle_count)
    return rng.random(len(group_ids)) < success_probabilities[group_ids], group_ids


def estimate_bounds(samples):
    """Return the lower and the upper interval bounds of `(is_correct, group_ids)` samples."""
    return np.transpose([estimate_proportion(*sample)[1] for sample in samples])


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("seed", range(8))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    targets = rng.choice(len(CLASSES), 80, p=rng.dirichlet(np.full(len(CLASSES), 0.7)))
    logits = rng.normal(size=(80, len(CLASSES))) + 1.5 * np.eye(len(CLASSES))[targets]
    labels = CLASSES[targets]
    top_labels = CLASSES[np.argsort(-logits)[:, :5]]
    predicted_labels = top_labels[:, 0]
    predictions = build_predictions(labels, top_labels, group=rng.integers(30, size=80))
    metrics = compute_metrics(predictions)

    assert metrics["top1"] == pytest.approx(accuracy_score(labels, predicted_labels))
    for k in (3, 5):
        expected = top_k_accuracy_score(labels, logits, k=k, labels=CLASSES)
        assert metrics[f"top{k}"] == pytest.approx(expected)
    assert metrics["balanced"] == pytest.approx(balanced_accuracy_score(labels, predicted_labels))
    precision, recall, _, support = precision_recall_fscore_support(
        labels, predicted_labels, average=None, zero_division=np.nan
    )
    per_class = pd.DataFrame(metrics["per_class"])[["precision", "recall", "n"]].to_numpy(float)
    np.testing.assert_allclose(per_class.T, [precision, np.where(support, recall, np.nan), support])
    assert metrics["worst_class"] == pytest.approx(recall[support > 0].min())


def test_metrics_count_unknown_classes_separately():
    metrics = compute_metrics(build_predictions("ABZ", "AAA", known=[True, True, False]))
    assert (metrics["n"], metrics["n_unknown_class"], metrics["top1"]) == (2, 1, 0.5)
    assert metrics["per_class"][0]["precision"] == 0.5


def test_metrics_are_none_without_known_classes():
    metrics = compute_metrics(build_predictions("YZ", "AB", known=False))
    assert (metrics["n"], metrics["n_unknown_class"], metrics["per_class"]) == (0, 2, [])
    assert {metrics[name] for name in ("top1", "top5", "balanced", "worst_class")} == {None}


def test_metrics_round_trip_through_json():
    metrics = compute_metrics(build_predictions("AABC", "ADBB", view="front"))
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics


def test_worst_class_tie_selects_largest_class():
    assert compute_metrics(build_predictions("ABBC", "CCCC"))["worst_class_name"] == "B"


def test_confused_pairs_are_sorted_by_count():
    assert compute_metrics(build_predictions("ABBBC", "CAABC"))["confused"] == [
        {"label": "B", "guess": "A", "count": 2, "of": 3},
        {"label": "A", "guess": "C", "count": 1, "of": 1},
    ]


def test_view_metrics_split_front_and_rear_only_if_labelled():
    views = ["front", "front-side", "rear", "side", ""]
    predictions = build_predictions("AAAAA", "ABBAA", view=views)
    view_metrics = compute_metrics(predictions)["views"]
    summary = {view: (entry["n"], entry["top1"]) for view, entry in view_metrics.items()}
    assert summary == {"front": (2, 0.5), "rear": (1, 0), "all": (5, 0.6)}
    assert compute_metrics(predictions.assign(view=""))["views"] == {}


def test_group_count_distinguishes_sources():
    predictions = build_predictions("AAA", "AAB", source=["web", "web", "road"], group="1")
    assert compute_metrics(predictions)["groups"] == 2


@pytest.mark.parametrize(
    ("correct_count", "image_count", "expected_interval"),
    [(0, 10, [0, 0.2775]), (10, 10, [0.7225, 1]), (81, 263, [0.2553, 0.3662])],
)
def test_interval_matches_wilson_for_independent_images(
    correct_count, image_count, expected_interval
):
    indices = np.arange(image_count)
    _, interval = estimate_proportion(indices < correct_count, group_ids=indices)
    assert interval == pytest.approx(expected_interval, abs=0.0005)


@pytest.mark.parametrize("predicted_labels", ["AABBBABA", "AAAABBBB"])
def test_intervals_do_not_narrow_with_repeated_images(predicted_labels):
    predictions = build_predictions("AAAABBBB", predicted_labels)
    intervals = compute_metrics(predictions)["intervals"]
    repeated_intervals = compute_metrics(pd.concat([predictions] * 10))["intervals"]
    for name, interval in intervals.items():
        assert repeated_intervals[name] == pytest.approx(interval, abs=1e-5)


@pytest.mark.parametrize(("accuracy", "vehicle_count"), [(0.5, 20), (0.7, 60), (0.9, 150)])
def test_clustered_interval_has_nominal_coverage_unlike_naive_interval(accuracy, vehicle_count):
    rng = np.random.default_rng(0)
    samples = [sample_correlated_outcomes(rng, accuracy, vehicle_count) for _ in range(1000)]
    lower, upper = estimate_bounds(samples)
    naive_lower, naive_upper = estimate_bounds(
        (is_correct, np.arange(len(is_correct))) for is_correct, _ in samples
    )

    assert 0.93 <= np.mean((lower <= accuracy) & (accuracy <= upper)) <= 0.97
    assert np.mean((naive_lower <= accuracy) & (accuracy <= naive_upper)) < 0.85
    assert np.mean(upper - lower > naive_upper - naive_lower) > 0.98


def test_balanced_accuracy_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    classes = [("A", 0.9, 60), ("B", 0.7, 25), ("C", 0.5, 10)]  # the mean recall is 0.7
    is_covered = []
    for _ in range(200):
        rows = []
        for label, recall, vehicle_count in classes:
            outcomes = sample_correlated_outcomes(rng, recall, vehicle_count)
            rows += [
                (label, label if is_correct else "D", f"{label}{group_id}")
                for is_correct, group_id in zip(*outcomes, strict=True)
            ]
        labels, predicted_labels, groups = zip(*rows, strict=True)
        metrics = compute_metrics(build_predictions(labels, predicted_labels, group=groups))
        lower, upper = metrics["intervals"]["balanced"]
        is_covered.append(lower <= 0.7 <= upper)
    assert 0.92 <= np.mean(is_covered) <= 0.99


@pytest.mark.parametrize("vehicle_count", [3, 5, 10])
def test_interval_keeps_coverage_with_few_vehicles(vehicle_count):
    rng = np.random.default_rng(0)
    lower, upper = estimate_bounds(
        sample_correlated_outcomes(rng, 0.7, vehicle_count) for _ in range(1000)
    )
    assert np.mean((lower <= 0.7) & (upper >= 0.7)) >= 0.93


def test_all_image_metrics_count_missing_class_as_error():
    predictions = build_predictions(
        "AABCC",
        ["A", "B", "B", "A", "A"],
        known=[True, True, True, False, False],
        reason=["", "unsure", "unsure", "", "unsure"],
    )
    metrics = compute_metrics(predictions)
    assert (metrics["n"], metrics["top1"]) == (3, pytest.approx(2 / 3))
    assert (metrics["top1_all"], metrics["class_coverage"]) == (0.4, 0.6)
    assert metrics["unflagged_error_rate"] == 0.2
    lower, upper = metrics["intervals"]["top1_all"]
    assert lower < 0.4 < upper
