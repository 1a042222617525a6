"""Render the Markdown model card of a registered model version."""

from vmmr.core.bundle import BundleMetadata
from vmmr.data.schemas import PreparedDataset
from vmmr.evaluation.formatting import (
    count_all_images,
    format_interval,
    format_percent,
    format_role,
    format_top1,
)
from vmmr.evaluation.report.markdown import escape_markdown, format_markdown_table
from vmmr.evaluation.schemas import ExperimentScores, ProjectResults

MAX_WORST_CLASSES = 8
MAX_COMPARED_EXPERIMENTS = 8


def render_model_card(
    metadata: BundleMetadata,
    scores: ExperimentScores,
    *,
    uri: str,
    commit: str,
    datasets: dict[str, PreparedDataset],
    results: ProjectResults,
) -> str:
    """Return the model card of the version at `uri`.

    `metadata` and `scores` describe that model. `results` supplies the project's other
    experiments, which are listed for comparison.
    """
    summary = (
        f"Classifies vehicle images into {len(metadata.classes)} classes at level "
        f"`{metadata.level}`. Recipe: `{metadata.settings['recipe']}`. Commit: {commit}."
    )
    if metadata.data.simulated:
        summary = f"**Simulated:** trained only on rendered, fictional vehicles. {summary}"
    sections = [
        f"# {escape_markdown(scores['name'])}, {uri}",
        summary,
        f"`vmmr reproduce {uri}` restores the exact data and parameters.",
        "## Licence",
        f"Backbone: {escape_markdown(metadata.backbone.name)}. Backbone licence: "
        f"{escape_markdown(metadata.backbone.licence)}. The terms of the training datasets also "
        "apply, and most published datasets allow only research use.",
        "## Data",
        f"Training images: {metadata.data.images}. "
        f"Training data hash: {metadata.data.hash or 'none'}.",
        _format_dataset_table(metadata, scores, datasets),
        "## Accuracy by test set",
        "Top-1 accuracy in % on all images, with 95% confidence intervals for this model. An "
        f"asterisk marks an {format_role('home')} test set: the model was trained on that source.",
        _format_accuracy_table(scores, results),
        "## Coverage and unflagged errors",
        "In % of all images. An unflagged error is a wrong label that is not flagged `unknown`.",
        _format_coverage_table(scores),
        "## Worst classes",
        _format_worst_class_table(scores),
    ]
    return "\n\n".join(sections) + "\n"


def _format_dataset_table(
    metadata: BundleMetadata, scores: ExperimentScores, datasets: dict[str, PreparedDataset]
) -> str:
    def describe_use(name: str) -> str:
        if name in metadata.data.sources:
            return "training"
        return "gate" if scores["tests"][name]["role"] == "gate" else "test only"

    rows = [
        [name, describe_use(name), dataset["images"], dataset["hash"]]
        for name, dataset in datasets.items()
    ]
    return format_markdown_table(["Dataset", "Use", "Images", "Hash"], rows)


def _format_accuracy_table(scores: ExperimentScores, results: ProjectResults) -> str:
    """List this model, then other experiments with the same level and test sets."""
    test_sets = list(scores["tests"])

    def format_cell(row_scores: ExperimentScores, test_set: str) -> str:
        test_scores = row_scores["tests"][test_set]
        text = format_top1(row_scores, test_set)
        if test_scores["role"] == "home":
            text += "*"
        interval = test_scores["intervals"]["top1_all"]
        if row_scores is scores and interval:
            text += f" ({format_interval(interval)})"
        return text

    comparable_experiments = [
        experiment
        for experiment in results["experiments"]
        if experiment["name"] != scores["name"]
        and experiment["level"] == scores["level"]
        and list(experiment["tests"]) == test_sets
    ]
    rows = [
        [row_scores["name"], *(format_cell(row_scores, test_set) for test_set in test_sets)]
        for row_scores in (scores, *comparable_experiments[:MAX_COMPARED_EXPERIMENTS])
    ]
    return format_markdown_table(["Experiment", *test_sets], rows)


def _format_coverage_table(scores: ExperimentScores) -> str:
    rows = [
        [
            test_set,
            count_all_images(test_scores),
            format_percent(test_scores["class_coverage"]),
            format_percent(test_scores["unflagged_error_rate"]),
        ]
        for test_set, test_scores in scores["tests"].items()
    ]
    return format_markdown_table(["Test set", "Images", "Class coverage", "Unflagged errors"], rows)


def _format_worst_class_table(scores: ExperimentScores) -> str:
    """List the classes with errors, by the upper bound of their recall's interval.

    Sorting by recall would put a class with a single, misclassified image first.
    """
    classes_with_errors = [
        (entry["interval"][1], test_set, entry)
        for test_set, test_scores in scores["tests"].items()
        if test_scores["role"] != "pooled"
        for entry in test_scores["per_class"]
        if entry["interval"] and entry["correct"] < entry["n"]
    ]
    classes_with_errors.sort(key=lambda item: item[0])
    rows = [
        [
            entry["label"],
            test_set,
            format_percent(entry["recall"]),
            format_interval(entry["interval"]),
            entry["n"],
        ]
        for _, test_set, entry in classes_with_errors[:MAX_WORST_CLASSES]
    ]
    return format_markdown_table(["Class", "Test set", "Recall %", "95% CI", "Images"], rows)
