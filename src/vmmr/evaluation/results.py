"""Load and aggregate the pipeline's scores for `vmmr compare`, the report and MLflow."""

from collections.abc import Container
from statistics import fmean, mean, stdev
from typing import TYPE_CHECKING, Any, get_args

from vmmr.core.bundle import compute_bundle_hash
from vmmr.core.config.params import FUSION_NAME
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.utils.files import compute_digest, read_json
from vmmr.evaluation.formatting import count_all_images, format_metric_name
from vmmr.evaluation.schemas import (
    ExperimentScores,
    HeadlineMetric,
    InputHashes,
    ProjectResults,
    TestSetScores,
)

if TYPE_CHECKING:  # `vmmr compare` starts faster without pandas
    import pandas as pd

HEADLINE_METRICS: tuple[HeadlineMetric, ...] = get_args(HeadlineMetric.__value__)
DETAIL_KEYS = ("per_class", "confused", "reliability", "risk_coverage")


def compute_input_hashes(project: Project, experiment: str) -> InputHashes:
    """Hash the bundle and the test images of `experiment`, to detect stale scores."""
    return {
        "model_hash": compute_bundle_hash(project.get_bundle_directory(experiment)),
        "test_hash": compute_digest([project.get_test_set_file(experiment).read_bytes()]),
    }


def load_current_scores(project: Project, experiment: str) -> ExperimentScores | None:
    """Return the scores of `experiment`, or None if they are missing or stale."""
    try:
        scores = read_json(project.get_scores_file(experiment))
        is_current = scores["inputs"] == compute_input_hashes(project, experiment)
        return migrate_scores(scores) if is_current else None
    except FileNotFoundError, ValueError:  # missing or truncated
        return None


def require_scores(project: Project, experiment: str) -> ExperimentScores:
    """Return the scores of `experiment`, or raise `VmmrError` if they are missing or stale."""
    project.params.get_experiment(experiment)  # raises for an unknown name
    if scores := load_current_scores(project, experiment):
        return scores
    raise VmmrError(f"The experiment '{experiment}' has no up-to-date results. Run `dvc repro`.")


def load_results(project: Project, stale_experiments: Container[str] = ()) -> ProjectResults:
    """Return every experiment's scores, with the experiment × test set matrix of top-1 accuracy.

    `stale_experiments` count as pending. Raise `VmmrError` if no experiment has up-to-date scores.
    """
    scores_by_name = {
        name: None if name in stale_experiments else load_current_scores(project, name)
        for name in project.params.experiments
    }
    experiments = [scores for scores in scores_by_name.values() if scores]
    if not experiments:
        raise VmmrError("No experiment has up-to-date results. Run `dvc repro` first.")
    fusion_summary = read_json(project.fusion_summary_file)

    def build_matrix(metric: HeadlineMetric) -> dict[str, dict[str, float | None]]:
        return {
            scores["name"]: {
                test_set: scores["metrics"].get(format_metric_name(test_set, metric))
                for test_set in scores["tests"]
            }
            for scores in experiments
        }

    return {
        "level": fusion_summary["level"],
        "simulated": any(scores["simulated"] for scores in experiments),
        "test_sets": fusion_summary["test_sets"],
        "matrix_all": build_matrix("top1_all"),
        "matrix": build_matrix("top1"),
        "experiments": experiments,
        "pending": [name for name, scores in scores_by_name.items() if not scores],
    }


def strip_details(results: ProjectResults) -> dict[str, Any]:
    """Return a copy of `results` without the per-class tables and the curves (`DETAIL_KEYS`)."""
    experiments = []
    for scores in results["experiments"]:
        summaries = {
            test_set: {key: value for key, value in test_scores.items() if key not in DETAIL_KEYS}
            for test_set, test_scores in scores["tests"].items()
        }
        experiments.append({**scores, "tests": summaries})
    return {**results, "experiments": experiments}


def select_test_set(predictions: pd.DataFrame, test_set: str) -> pd.DataFrame:
    """Return the rows of `predictions` that belong to `test_set`.

    The pooled test set is every source's test split, restricted to the shared classes.
    """
    if test_set == FUSION_NAME:
        return predictions[(predictions["split"] == "test") & predictions["shared"]]
    return predictions[predictions["source"] == test_set]


def flatten_metrics(scores_by_test_set: dict[str, TestSetScores]) -> dict[str, float]:
    """Return one model's scalar metrics by their names in MLflow and `dvc metrics`.

    Metrics that are None are omitted.
    """
    metrics: dict[str, float | None] = {}
    for accuracy_metric in ("top1_all", "top1"):
        for role in ("home", "unseen"):
            accuracies = [
                accuracy
                for test_scores in scores_by_test_set.values()
                if test_scores["role"] == role
                and (accuracy := test_scores[accuracy_metric]) is not None
            ]
            if accuracies:
                metrics[f"{role}_{accuracy_metric}"] = fmean(accuracies)
    for test_set, test_scores in scores_by_test_set.items():
        for metric in HEADLINE_METRICS:
            metrics[format_metric_name(test_set, metric)] = test_scores[metric]
        metrics[format_metric_name(test_set, "class_coverage")] = test_scores["class_coverage"]
        metrics[format_metric_name(test_set, "ece")] = test_scores["ece"]
        metrics[format_metric_name(test_set, "unknown_rate")] = test_scores["unknown_rate"]
        metrics[format_metric_name(test_set, "n")] = test_scores["n"]
        for view, view_metrics in test_scores["views"].items():
            if view != "all":
                metrics[format_metric_name(test_set, f"top1_{view}")] = view_metrics["top1"]
    return {name: value for name, value in metrics.items() if value is not None}


def aggregate_seeds(
    metrics_by_seed: dict[str, dict[str, float]],
) -> tuple[dict[str, float], dict[str, float]]:
    """Return each metric's mean and standard deviation over the seeds.

    With one seed, the dictionary of standard deviations is empty.
    """
    seed_metrics = list(metrics_by_seed.values())
    values_by_name = {name: [metrics[name] for metrics in seed_metrics] for name in seed_metrics[0]}
    means = {name: mean(values) for name, values in values_by_name.items()}
    if len(seed_metrics) == 1:
        return means, {}
    return means, {name: stdev(values) for name, values in values_by_name.items()}


def migrate_scores(scores: ExperimentScores) -> ExperimentScores:
    """Derive the all-image metrics for a `scores.json` of release 0.1.0, which lacks them.

    That release did not classify images of other classes, so `unflagged_error_rate` is None.
    """
    if "home_top1_all" in scores:
        return scores

    def add_all_image_metrics(test_set: str, metrics: dict[str, float]) -> TestSetScores:
        test_scores = scores["tests"][test_set].copy()
        image_count = count_all_images(test_scores)
        coverage = test_scores["n"] / image_count if image_count else None
        top1 = metrics.get(format_metric_name(test_set, "top1"), 0.0)
        test_scores["top1_all"] = None if coverage is None else top1 * coverage
        test_scores["class_coverage"] = coverage
        test_scores["unflagged_error_rate"] = None
        intervals = test_scores["intervals"]
        intervals["top1_all"] = intervals["top1"] if coverage == 1 else None
        intervals["unflagged_error_rate"] = None
        return test_scores

    tests_by_seed = {
        seed: {name: add_all_image_metrics(name, metrics) for name in scores["tests"]}
        for seed, metrics in scores["seeds"].items()
    }
    for seed, tests in tests_by_seed.items():
        scores["seeds"][seed] = flatten_metrics(tests) | scores["seeds"][seed]
    scores["tests"] = next(iter(tests_by_seed.values()))
    scores["metrics"], scores["spreads"] = aggregate_seeds(scores["seeds"])
    scores["home_top1_all"] = scores["metrics"].get("home_top1_all")
    scores["unseen_top1_all"] = scores["metrics"].get("unseen_top1_all")
    return scores
