"""Paired significance tests between two models that were scored on the same images."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import stdtrit

from vmmr.data.groups import compute_group_ids
from vmmr.evaluation.schemas import (
    AccuracyDifference,
    ClassDifference,
    Significance,
    WorstClassComparison,
)

# Corrales Sánchez et al. (2021) treat a class as unchanged if its recall moves by at most this.
RECALL_TOLERANCE = 0.025
SIGNIFICANCE_LEVEL = 0.05
WORST_CLASS_FRACTION = 0.1
PERMUTATION_COUNT = 2000
TIE_TOLERANCE = 1e-9  # so that rounding errors do not break ties between permutations
JOIN_COLUMNS = ["source", "path", "box", "label"]


def join_predictions(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Pair the images of two predictions tables. One that is not `known` counts as an error.

    Each table needs the column `guesses`, which holds one predicted label per seed. The result has
    `JOIN_COLUMNS`, `group`, `split` and `shared`, and the columns `first_correct` and
    `second_correct`, which hold one boolean per seed.
    """
    first_rows = _mark_correct_predictions(first, "first_correct")
    second_rows = _mark_correct_predictions(second, "second_correct")
    return first_rows[[*JOIN_COLUMNS, "group", "split", "shared", "first_correct"]].merge(
        second_rows[[*JOIN_COLUMNS, "second_correct"]], on=JOIN_COLUMNS
    )


def compute_accuracy_difference(pairs: pd.DataFrame) -> AccuracyDifference:
    """Return the first model's top-1 accuracy minus the second's, with a 95% interval.

    `pairs` is a table from `join_predictions`. The interval includes the variance from sampling
    the test vehicles and the variance over each model's seeds.
    """
    if pairs.empty:
        return {"n": 0, "top1": [None, None], "difference": None, "interval": None, "verdict": None}
    first_correct = np.stack(pairs["first_correct"]).astype(float)  # (images, seeds)
    second_correct = np.stack(pairs["second_correct"]).astype(float)
    image_differences = first_correct.mean(axis=1) - second_correct.mean(axis=1)
    difference = float(image_differences.mean())
    seed_accuracies = [first_correct.mean(axis=0), second_correct.mean(axis=0)]
    margin = _compute_margin(image_differences, compute_group_ids(pairs), seed_accuracies)
    return {
        "n": len(pairs),
        "top1": [float(first_correct.mean()), float(second_correct.mean())],
        "difference": difference,
        "interval": [max(difference - margin, -1.0), min(difference + margin, 1.0)],
        "verdict": _classify_difference(difference, is_significant=abs(difference) > margin),
    }


def compute_class_differences(pairs: pd.DataFrame) -> list[ClassDifference]:
    """Apply `compute_accuracy_difference` to each class, and sort by descending difference."""
    class_differences: list[ClassDifference] = [
        {"label": label, **compute_accuracy_difference(rows)}
        for label, rows in pairs.groupby("label")
    ]
    return sorted(class_differences, key=get_recall_difference, reverse=True)


def get_recall_difference(class_difference: ClassDifference) -> float:
    """Return the `difference` of a class, which is never None because the class has images."""
    assert class_difference["difference"] is not None
    return class_difference["difference"]


def compare_worst_classes(pairs: pd.DataFrame) -> WorstClassComparison:
    """Compare each model's mean recall on its worst `WORST_CLASS_FRACTION` of the classes.

    Selecting the worst classes also selects for sampling noise, so this is a permutation test:
    each permutation swaps the two models' predictions for a random half of the vehicles.
    """
    if pairs.empty:
        return {"n": 0, "verdict": None}
    class_ids, labels = pd.factorize(pairs["label"], sort=True)
    class_sizes = np.bincount(class_ids)
    worst_count = math.ceil(WORST_CLASS_FRACTION * len(labels))

    def compute_worst_recall(class_recalls: NDArray[np.floating]) -> NDArray[np.float64]:
        return np.partition(class_recalls, worst_count - 1)[..., :worst_count].mean(axis=-1)

    # Each image's contribution to the recall of its class.
    first_terms = np.stack(pairs["first_correct"]).mean(axis=1) / class_sizes[class_ids]
    second_terms = np.stack(pairs["second_correct"]).mean(axis=1) / class_sizes[class_ids]
    recalls = np.stack([np.bincount(class_ids, first_terms), np.bincount(class_ids, second_terms)])
    worst_recalls = compute_worst_recall(recalls)
    difference = float(worst_recalls[0] - worst_recalls[1])

    group_ids = compute_group_ids(pairs)
    swap_effects = csr_array((first_terms - second_terms, (class_ids, group_ids)))
    _, group_count = swap_effects.shape  # (classes, groups)
    rng = np.random.default_rng(0)
    shifts = np.stack(
        [swap_effects @ rng.integers(2, size=group_count) for _ in range(PERMUTATION_COUNT)]
    )
    first_permuted = compute_worst_recall(recalls[0] - shifts)
    second_permuted = compute_worst_recall(recalls[1] + shifts)
    is_as_extreme = np.abs(first_permuted - second_permuted) >= abs(difference) - TIE_TOLERANCE
    p_value = float(is_as_extreme.mean())
    return {
        "n": len(labels),
        "classes": [
            list(labels[model_recalls.argsort(kind="stable")[:worst_count]])
            for model_recalls in recalls
        ],
        "recall": worst_recalls.tolist(),
        "difference": difference,
        "verdict": _classify_difference(difference, is_significant=p_value <= SIGNIFICANCE_LEVEL),
    }


def _mark_correct_predictions(predictions: pd.DataFrame, column: str) -> pd.DataFrame:
    """Add `column`, which holds whether each seed predicted the label."""
    seed_count = max(map(len, predictions["guesses"]), default=0) or 1
    is_correct = [
        np.asarray(row.guesses) == row.label if row.known else np.zeros(seed_count, bool)
        for row in predictions[["guesses", "label", "known"]].itertuples()
    ]
    return predictions.assign(**{column: is_correct})


def _compute_margin(
    image_differences: NDArray[np.float64],
    group_ids: NDArray[np.int64],
    seed_accuracies: list[NDArray[np.float64]],
) -> float:
    """Return the half-width of the 95% interval of the mean of `image_differences`.

    `seed_accuracies` has one array per model. The variance components are summed, with the
    Welch-Satterthwaite degrees of freedom. The margin is infinite for a single group.
    """
    residuals = image_differences - image_differences.mean()
    group_residuals = np.bincount(group_ids, residuals) / len(image_differences)
    group_count = len(group_residuals)
    if group_count < 2:
        return math.inf
    sampling_variance = np.square(group_residuals).sum() * group_count / (group_count - 1)
    # Allow for one discordant vehicle, so that the variance is positive even if all groups agree.
    sampling_variance += 1 / group_count**2
    components = [(sampling_variance, group_count - 1)]  # (variance, degrees of freedom)
    components += [
        (accuracies.var(ddof=1) / len(accuracies), len(accuracies) - 1)
        for accuracies in seed_accuracies
        if len(accuracies) > 1
    ]
    total_variance = sum(variance for variance, _ in components)
    total_degrees = total_variance**2 / sum(
        variance**2 / degrees for variance, degrees in components
    )
    return float(stdtrit(total_degrees, 1 - SIGNIFICANCE_LEVEL / 2) * math.sqrt(total_variance))


def _classify_difference(difference: float, is_significant: bool) -> Significance:
    if not is_significant:
        return "within noise"
    return "better" if difference > 0 else "worse"
