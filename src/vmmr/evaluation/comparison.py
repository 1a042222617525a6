"""Compare two of a project's experiments on the same test images."""

import pandas as pd

from vmmr.core.errors import VmmrError, suggest_alternative
from vmmr.core.project import Project
from vmmr.evaluation.results import require_scores, select_test_set
from vmmr.evaluation.schemas import ExperimentComparison, ExperimentScores
from vmmr.evaluation.significance import (
    RECALL_TOLERANCE,
    compute_accuracy_difference,
    compute_class_differences,
    get_recall_difference,
    join_predictions,
)


def compare_experiments(
    project: Project, first_name: str, second_name: str, test_set: str | None = None
) -> ExperimentComparison:
    """Compare two experiments. Every difference is the first minus the second.

    `test_set` restricts the per-class comparison, which otherwise uses all test sets. Raise
    `VmmrError` if the experiments have different levels or no test image in common.
    """
    first_scores = require_scores(project, first_name)
    second_scores = require_scores(project, second_name)
    if first_scores["level"] != second_scores["level"]:
        raise VmmrError(
            f"'{first_name}' has level '{first_scores['level']}', but '{second_name}' has level "
            f"'{second_scores['level']}'. Compare experiments of one level."
        )
    if test_set and test_set not in first_scores["tests"]:
        hint = suggest_alternative(test_set, first_scores["tests"])
        raise VmmrError(f"There is no test set '{test_set}'. {hint}")
    pairs = load_paired_predictions(project, first_name, second_name)
    if pairs.empty:
        raise VmmrError(
            f"'{first_name}' and '{second_name}' have no test image with the same label in "
            "common. Choose two experiments with the same `views` and `big_vehicles`."
        )
    class_differences = compute_class_differences(
        select_test_set(pairs, test_set) if test_set else pairs
    )
    return {
        "experiments": [first_name, second_name],
        "level": first_scores["level"],
        "simulated": first_scores["simulated"],
        "seeds": [len(first_scores["seeds"]), len(second_scores["seeds"])],
        "overall": compute_accuracy_difference(pairs),
        "tests": {
            name: compute_accuracy_difference(select_test_set(pairs, name))
            for name in first_scores["tests"]
        },
        "won": [
            entry for entry in class_differences if get_recall_difference(entry) > RECALL_TOLERANCE
        ],
        "lost": [
            entry
            for entry in reversed(class_differences)
            if get_recall_difference(entry) < -RECALL_TOLERANCE
        ],
        "caveats": _list_warnings(project, first_scores, second_scores),
    }


def load_paired_predictions(project: Project, first_name: str, second_name: str) -> pd.DataFrame:
    """Read two experiments' stored predictions and pair them with `join_predictions`."""
    return join_predictions(
        pd.read_parquet(project.get_predictions_file(first_name)),
        pd.read_parquet(project.get_predictions_file(second_name)),
    )


def _list_warnings(
    project: Project, first_scores: ExperimentScores, second_scores: ExperimentScores
) -> list[str]:
    warnings = []
    for scores in (first_scores, second_scores):
        family = project.params.get_experiment(scores["name"]).family
        if not scores["spreads"] and not family.has_frozen_backbone:
            warnings.append(
                f"{scores['name']} has one seed, so the intervals exclude its training variance. "
                "Set `seeds: [0, 1, 2]` for it in params.yaml."
            )
    return warnings
