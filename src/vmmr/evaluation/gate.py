"""The promotion gate, which decides whether a candidate model may replace the current one.

It uses only validation images and gate sets, so model selection never sees a test or external
image.
"""

from pathlib import Path

import pandas as pd

from vmmr.core.bundle import BundleMetadata, read_held_out, read_metadata
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.taxonomy.normalisation import get_spelling_key
from vmmr.core.utils.files import read_json
from vmmr.data.image_record import to_image_records
from vmmr.data.schemas import PreparedDatasets
from vmmr.data.seen_images import SeenImages, find_seen_rows
from vmmr.evaluation.formatting import format_difference, format_percent
from vmmr.evaluation.predictions import add_top_labels
from vmmr.evaluation.schemas import AccuracyDifference, GateResult, WorstClassComparison
from vmmr.evaluation.significance import (
    compare_worst_classes,
    compute_accuracy_difference,
    join_predictions,
)
from vmmr.inference.postprocessing import ScoredLabel
from vmmr.inference.predictor import Predictor
from vmmr.models.factory import load_model

MAX_LABELS_PER_MESSAGE = 10


def load_gate_images(project: Project, experiment: str) -> pd.DataFrame:
    """Return every source's validation images and the gate sets, with `experiment`'s labels.

    Raise `VmmrError` if the gate sets in params.yaml are not the ones that the pipeline prepared.
    """
    summary: PreparedDatasets = read_json(project.datasets_summary_file)
    prepared_gates = {name for name, dataset in summary["datasets"].items() if dataset["gate"]}
    expected_gates = set(project.params.gate_datasets) - set(summary["waiting"])
    gate_set_file = project.get_gate_set_file(experiment)
    if prepared_gates != expected_gates or not gate_set_file.is_file():
        raise VmmrError(
            f"The validation and gate images of '{experiment}' are out of date. Run `dvc repro`."
        )
    return pd.read_parquet(gate_set_file)


def evaluate_candidate(
    project: Project, images: pd.DataFrame, candidate_bundle: Path, champion_bundle: Path
) -> GateResult:
    """Compare two bundles on `images`, a table from `load_gate_images`.

    Every difference is the candidate minus the champion. The candidate passes if `refusals` is
    empty. Raise `VmmrError` if a bundle cannot be loaded or the levels differ.
    """
    candidate = read_metadata(candidate_bundle)
    champion = read_metadata(champion_bundle)
    if candidate.level != champion.level:
        raise VmmrError(
            f"The champion has level '{champion.level}', but the candidate has level "
            f"'{candidate.level}'."
        )
    result = _compare_models(
        project,
        images,
        _load_bundle(candidate_bundle),
        _load_bundle(champion_bundle),
        "the champion",
    )
    if not result["overall"]["n"]:
        result["refusals"].append("There is no validation or gate image to compare the models on.")
    result["lost_classes"] = _find_lost_classes(champion, candidate)
    if result["lost_classes"]:
        lost_labels = _format_labels(result["lost_classes"])
        result["refusals"].append(
            f"The candidate lacks these classes of the champion: {lost_labels}."
        )
    leaked_gates = [name for name in project.params.gate_datasets if name in champion.data.sources]
    if leaked_gates and not result["n_trained_on"]:  # the champion does not list its images
        result["caveats"].append(
            f"The champion was trained on {', '.join(leaked_gates)}, which biases its accuracy "
            "upwards."
        )
    return result


def evaluate_first_candidate(
    project: Project, images: pd.DataFrame, candidate_bundle: Path
) -> GateResult:
    """Compare a bundle with the built-in model, as `evaluate_candidate` does with a champion.

    Only accuracy can reject the candidate: a closed-set model always lacks catalogue classes.
    """
    from vmmr.models.anchored.zero_shot import create_zero_shot_model

    candidate = read_metadata(candidate_bundle)
    builtin_predictor = Predictor(*create_zero_shot_model(candidate.level, None))
    result = _compare_models(
        project, images, _load_bundle(candidate_bundle), builtin_predictor, "the built-in model"
    )
    if not candidate.is_open_set:
        result["lost_classes"] = _find_lost_classes(builtin_predictor.card, candidate)
    if result["lost_classes"]:
        result["caveats"].append(
            "The candidate is a closed-set model. Unlike the built-in model, it cannot predict "
            f"{_format_labels(result['lost_classes'])}."
        )
    return result


def _compare_models(
    project: Project,
    images: pd.DataFrame,
    candidate: Predictor,
    baseline: Predictor,
    baseline_name: str,
) -> GateResult:
    """Compare the accuracies on those of `images` that are in neither model's training split."""
    predictors = (candidate, baseline)
    seen_images = [SeenImages.from_bundle(predictor.bundle_directory) for predictor in predictors]
    is_trained_on = find_seen_rows(images, seen_images[0].train | seen_images[1].train)
    tables = [
        _predict_held_out(model, images[~is_trained_on], project.root) for model in predictors
    ]
    pairs = join_predictions(*tables)
    comparisons = {"validation": compute_accuracy_difference(pairs[pairs["split"] == "validation"])}
    for name in project.params.gate_datasets:
        comparisons[f"gate {name}"] = compute_accuracy_difference(pairs[pairs["source"] == name])
    overall = compute_accuracy_difference(pairs)
    # A class that both models lack would be the worst of each, and hide a real difference.
    known_labels = {label for table in tables for label in table.loc[table["known"], "label"]}
    worst_classes = compare_worst_classes(pairs[pairs["label"].isin(known_labels)])
    caveats = [
        f"There is no image to compare in {name}."
        for name, comparison in comparisons.items()
        if not comparison["n"]
    ]
    if is_trained_on.any():
        caveats.append(
            f"Excluded {is_trained_on.sum()} of {len(images)} images, because the candidate or "
            f"{baseline_name} was trained on them."
        )
    return {
        "sets": comparisons,
        "overall": overall,
        "worst_classes": worst_classes,
        "n_trained_on": int(is_trained_on.sum()),
        "lost_classes": [],
        "refusals": _list_rejection_reasons(comparisons, overall, worst_classes, baseline_name),
        "caveats": caveats,
    }


def _find_lost_classes(baseline: BundleMetadata, candidate: BundleMetadata) -> list[str]:
    """Return the classes of `baseline` that `candidate` lacks in any spelling."""
    candidate_keys = set(map(get_spelling_key, candidate.classes))
    return sorted(name for name in baseline.classes if get_spelling_key(name) not in candidate_keys)


def _load_bundle(bundle_directory: Path) -> Predictor:
    return Predictor(*load_model(bundle_directory), bundle_directory=bundle_directory)


def _predict_held_out(predictor: Predictor, images: pd.DataFrame, image_root: Path) -> pd.DataFrame:
    """Return `images` with the columns `known` and `guesses`, which `join_predictions` reads.

    An image that the model was fitted on gets its held-out prediction, so that memorisation
    cannot raise the score. It is omitted if it has none.
    """
    held_out = read_held_out(predictor.bundle_directory) if predictor.bundle_directory else {}
    records = to_image_records(images, image_root)
    new_records = [record for record in records if record.key not in held_out]
    predictions = predictor.stream_records(new_records, top=1)
    labels_by_key = held_out | {
        record.key: prediction["label"]
        for record, prediction in zip(new_records, predictions, strict=True)
    }
    labels = [labels_by_key[record.key] for record in records]
    top_classes = [[ScoredLabel(label=label, confidence=1)] if label else [] for label in labels]
    table = add_top_labels(images, predictor.card, top_classes)
    return table.assign(guesses=table["top"])[table["top"].map(len) > 0]


def _list_rejection_reasons(
    comparisons: dict[str, AccuracyDifference],
    overall: AccuracyDifference,
    worst_classes: WorstClassComparison,
    baseline_name: str,
) -> list[str]:
    reasons = [
        f"The candidate is worse on {name} than {baseline_name}: "
        f"{format_difference(comparison)} points."
        for name, comparison in comparisons.items()
        if comparison["verdict"] == "worse"
    ]
    if overall["verdict"] == "worse" and not reasons:
        reasons.append(
            f"The candidate is worse overall than {baseline_name}: "
            f"{format_difference(overall)} points."
        )
    if worst_classes["verdict"] == "worse":
        candidate_labels, _ = worst_classes["classes"]
        candidate_recall, champion_recall = worst_classes["recall"]
        reasons.append(
            f"The candidate's worst classes ({_format_labels(candidate_labels)}) have a mean "
            f"recall of {format_percent(candidate_recall)}%, against "
            f"{format_percent(champion_recall)}% for {baseline_name}'s."
        )
    return reasons


def _format_labels(labels: list[str]) -> str:
    text = ", ".join(labels[:MAX_LABELS_PER_MESSAGE])
    omitted_count = len(labels) - MAX_LABELS_PER_MESSAGE
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
