"""Compute accuracy and calibration metrics from a predictions table.

A predictions table is the same for every model family. It has one row per image, and the columns:

- `source`, `group`: the dataset and the vehicle. Images of one group are not independent.
- `view`: the viewpoint, or an empty string.
- `label`: the true label.
- `known`: whether the model has that class. Only the all-image metrics count the other rows.
- `top`, `confidences`: the most probable labels, in descending order, and their probabilities.
- `reason`: why the prediction is flagged `unknown`, or an empty string.
"""

import math
from collections import Counter
from statistics import NormalDist

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from vmmr.data.groups import compute_group_ids
from vmmr.evaluation.schemas import (
    ClassificationMetrics,
    ClassMetrics,
    ConfidenceMetrics,
    ConfusedPair,
    Interval,
    ReliabilityBin,
    RiskCoveragePoint,
    ViewMetrics,
)

MAX_TOP_K = 5
FACINGS = ("front", "rear")  # the viewpoints that are also scored separately
MAX_CONFUSED_PAIRS = 10
CONFIDENCE_BIN_COUNT = 15
TARGET_COVERAGES = np.linspace(0.05, 1, 20)
UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
Z_SCORE = NormalDist().inv_cdf(UPPER_QUANTILE)


def compute_metrics(predictions: pd.DataFrame) -> ClassificationMetrics:
    """Compute every metric for one test set. A fraction is None if it covers no image."""
    all_group_ids = compute_group_ids(predictions)
    is_error = get_top1_labels(predictions) != predictions["label"].to_numpy(object)
    is_unflagged = (predictions["reason"] == "").to_numpy(bool)
    top1_all, top1_all_interval = estimate_proportion(~is_error, all_group_ids)
    unflagged, unflagged_interval = estimate_proportion(is_error & is_unflagged, all_group_ids)

    rows = predictions[predictions["known"]]
    labels = rows["label"].to_numpy(object)
    predicted_labels = get_top1_labels(rows)
    top1_confidences = np.array([confidences[0] for confidences in rows["confidences"]], float)
    ranks = np.array(
        [_find_rank(label, top) for label, top in zip(labels, rows["top"], strict=True)], float
    )
    is_correct = ranks == 1
    group_ids = compute_group_ids(rows)

    top1, top1_interval = estimate_proportion(is_correct, group_ids)
    top3, top3_interval = estimate_proportion(ranks <= 3, group_ids)
    top5, top5_interval = estimate_proportion(ranks <= 5, group_ids)
    class_sizes = rows.groupby("label")["label"].transform("size").to_numpy(float)
    balanced, balanced_interval = estimate_proportion(is_correct, group_ids, 1 / class_sizes)

    per_class = _compute_class_metrics(labels, predicted_labels, group_ids)
    scored_classes = [entry for entry in per_class if entry["n"]]
    # The lowest recall, with ties going to the largest class.
    worst_class = min(
        scored_classes, key=lambda entry: (entry["correct"] / entry["n"], -entry["n"]), default=None
    )
    return {
        "top1_all": top1_all,
        "class_coverage": _compute_mean(predictions["known"].to_numpy(bool)),
        "unflagged_error_rate": unflagged,
        "n": len(rows),
        "n_unknown_class": len(predictions) - len(rows),
        "groups": len(np.unique(group_ids)),
        "classes_scored": len(scored_classes),
        "top1": top1,
        "top3": top3,
        "top5": top5,
        "balanced": balanced,
        "worst_class": worst_class["recall"] if worst_class else None,
        "worst_class_name": worst_class["label"] if worst_class else None,
        "intervals": {
            "top1_all": top1_all_interval,
            "unflagged_error_rate": unflagged_interval,
            "top1": top1_interval,
            "top3": top3_interval,
            "top5": top5_interval,
            "balanced": balanced_interval,
            "worst_class": worst_class["interval"] if worst_class else None,
        },
        "unknown_rate": _compute_mean((rows["reason"] != "").to_numpy()),
        **compute_confidence_metrics(top1_confidences, is_correct),
        "views": _compute_view_metrics(rows["view"], is_correct, group_ids),
        "per_class": per_class,
        "confused": _find_confused_pairs(labels, predicted_labels, is_correct),
    }


def compute_confidence_metrics(
    confidences: NDArray[np.float64], is_correct: NDArray[np.bool_]
) -> ConfidenceMetrics:
    """Compute calibration metrics from top-1 `confidences` and `is_correct`, both of shape (N,)."""
    bin_ids = np.minimum((confidences * CONFIDENCE_BIN_COUNT).astype(int), CONFIDENCE_BIN_COUNT - 1)
    reliability: list[ReliabilityBin] = []
    for bin_id in np.unique(bin_ids):
        is_in_bin = bin_ids == bin_id
        reliability.append(
            {
                "n": int(is_in_bin.sum()),
                "confidence": _compute_mean(confidences[is_in_bin]),
                "top1": _compute_mean(is_correct[is_in_bin]),
            }
        )
    bin_errors = np.bincount(bin_ids, confidences - is_correct)
    return {
        "ece": float(np.abs(bin_errors).sum() / len(is_correct)) if len(is_correct) else None,
        "confidence_right": _compute_mean(confidences[is_correct]),
        "confidence_wrong": _compute_mean(confidences[~is_correct]),
        "reliability": reliability,
        "risk_coverage": _compute_risk_coverage(confidences, is_correct),
    }


def estimate_proportion(
    successes: NDArray[np.bool_],
    group_ids: NDArray[np.int64],
    weights: NDArray[np.float64] | None = None,
) -> tuple[float | None, Interval | None]:
    """Return the weighted mean of `successes` and its 95% interval, clustered by `group_ids`.

    The interval is Wilson's at the effective sample size: the number of independent images that
    would have the same variance as these groups. Unlike a bootstrap interval, it has a non-zero
    width at 0% and 100%. All arrays have shape (N,). Return `(None, None)` if N is 0.
    """
    if not len(successes):
        return None, None
    proportion = float(np.average(successes, weights=weights))
    weights = np.ones(len(successes)) if weights is None else weights
    weights = weights / weights.sum()
    _, group_indices = np.unique(group_ids, return_inverse=True)
    group_residuals = np.bincount(group_indices, weights * (successes - proportion))
    group_count = len(group_residuals)

    # The effective size lies between one observation per group and one per image. It stays at
    # the lower bound if the variance cannot be estimated.
    effective_size = 1 / np.square(np.bincount(group_indices, weights)).sum()
    if group_count > 1 and successes.any() and not successes.all():
        variance = np.square(group_residuals).sum() * group_count / (group_count - 1)
        # Student's t correction, since few groups give a noisy estimate of the variance.
        variance *= (stdtrit(group_count - 1, UPPER_QUANTILE) / Z_SCORE) ** 2
        inverse_size = variance / (proportion * (1 - proportion))
        effective_size = 1 / np.clip(inverse_size, np.square(weights).sum(), 1 / effective_size)
    return proportion, _compute_wilson_interval(proportion, effective_size)


def get_top1_labels(predictions: pd.DataFrame) -> NDArray[np.object_]:
    """Return each row's most probable label, or None for an image that was not classified."""
    return np.array([top[0] if len(top) else None for top in predictions["top"]], object)


def _find_rank(label: str, top_labels: list[str]) -> float:
    """Return the one-based rank of `label` in `top_labels`, or infinity if it is absent."""
    ranks = (rank for rank, top_label in enumerate(top_labels, 1) if top_label == label)
    return next(ranks, math.inf)


def _compute_class_metrics(
    labels: NDArray[np.object_], predicted_labels: NDArray[np.object_], group_ids: NDArray[np.int64]
) -> list[ClassMetrics]:
    """Return an entry for each label that is true or predicted at least once, sorted by label."""
    indices_by_label = pd.Series(labels).groupby(labels).indices
    predicted_counts = Counter(predicted_labels)
    per_class: list[ClassMetrics] = []
    for label in sorted({*indices_by_label, *predicted_counts}):
        indices = indices_by_label.get(label, [])
        is_correct = predicted_labels[indices] == label
        recall, interval = estimate_proportion(is_correct, group_ids[indices])
        correct_count = int(is_correct.sum())
        predicted_count = predicted_counts[label]
        per_class.append(
            {
                "label": label,
                "n": len(indices),
                "predicted": predicted_count,
                "correct": correct_count,
                "recall": recall,
                "precision": correct_count / predicted_count if predicted_count else None,
                "interval": interval,
            }
        )
    return per_class


def _compute_view_metrics(
    views: pd.Series, is_correct: NDArray[np.bool_], group_ids: NDArray[np.int64]
) -> dict[str, ViewMetrics]:
    """Return the accuracy for each of `FACINGS` and for `all`, or `{}` if no image has a facing.

    A compound view such as `front-side` counts as `front`.
    """
    masks = {facing: views.str.startswith(facing).to_numpy(bool) for facing in FACINGS}
    masks = {facing: mask for facing, mask in masks.items() if mask.any()}
    if masks:
        masks["all"] = np.ones(len(views), bool)
    view_metrics: dict[str, ViewMetrics] = {}
    for view, mask in masks.items():
        top1, interval = estimate_proportion(is_correct[mask], group_ids[mask])
        view_metrics[view] = {"n": int(mask.sum()), "top1": top1, "interval": interval}
    return view_metrics


def _find_confused_pairs(
    labels: NDArray[np.object_],
    predicted_labels: NDArray[np.object_],
    is_correct: NDArray[np.bool_],
) -> list[ConfusedPair]:
    class_sizes = Counter(labels)
    error_counts = Counter(zip(labels[~is_correct], predicted_labels[~is_correct], strict=True))
    return [
        {"label": label, "guess": predicted_label, "count": count, "of": class_sizes[label]}
        for (label, predicted_label), count in error_counts.most_common(MAX_CONFUSED_PAIRS)
    ]


def _compute_risk_coverage(
    confidences: NDArray[np.float64], is_correct: NDArray[np.bool_]
) -> list[RiskCoveragePoint]:
    """Return the risk-coverage curve, from the highest confidence threshold to the lowest."""
    if not len(is_correct):
        return []
    thresholds = np.unique(np.quantile(confidences, 1 - TARGET_COVERAGES, method="lower"))
    curve: list[RiskCoveragePoint] = []
    for threshold in thresholds[::-1]:
        is_kept = confidences >= threshold
        curve.append(
            {
                "threshold": float(threshold),
                "coverage": _compute_mean(is_kept),
                "risk": _compute_mean(~is_correct[is_kept]),
            }
        )
    return curve


def _compute_wilson_interval(proportion: float, sample_size: float) -> Interval:
    denominator = 1 + Z_SCORE**2 / sample_size
    centre = (proportion + Z_SCORE**2 / (2 * sample_size)) / denominator
    variance = proportion * (1 - proportion) / sample_size + Z_SCORE**2 / (4 * sample_size**2)
    margin = Z_SCORE * math.sqrt(variance) / denominator
    lower = round(float(centre - margin), 6)
    upper = round(float(centre + margin), 6)
    return [abs(lower), upper]  # rounding can give -0.0


def _compute_mean(values: NDArray[np.float64] | NDArray[np.bool_]) -> float | None:
    return float(values.mean()) if len(values) else None
