"""Print a model's predictions and evaluation metrics."""

import json
import sys
from typing import TYPE_CHECKING, Literal

from vmmr.cli.output import print_table
from vmmr.core.constants import ATTRIBUTES
from vmmr.evaluation.schemas import DatasetScores, Interval

if TYPE_CHECKING:
    from vmmr.inference.postprocessing import Prediction

OutputFormat = Literal["table", "csv", "jsonl"]


def print_predictions(
    predictions: list[Prediction], output_format: OutputFormat, simulated: bool
) -> None:
    """Print one row per prediction. `simulated` marks a model trained on simulated images."""
    match output_format:
        case "jsonl":
            for prediction in predictions:
                print(json.dumps(prediction))
        case "csv":
            _print_predictions_csv(predictions, simulated)
        case "table":
            _print_predictions_table(predictions, simulated)


def _print_predictions_csv(predictions: list[Prediction], simulated: bool) -> None:
    from vmmr.core.utils.files import print_csv

    input_columns = _select_input_columns(predictions)
    columns = [*input_columns, "label", "confidence", "top", "unknown", "reason"]
    if _has_key(predictions, "make"):
        columns += ["make", "model", "type"]
    columns.append("error")
    if simulated:
        columns.append("simulated")
    if _has_key(predictions, "make"):  # last, so that the other columns have fixed positions
        columns += ["colour", *(f"{attribute}_confidence" for attribute in ATTRIBUTES)]
    rows = map(_flatten_prediction, predictions)
    print_csv(sys.stdout, columns, ([row.get(column) for column in columns] for row in rows))


def _print_predictions_table(predictions: list[Prediction], simulated: bool) -> None:
    columns = [*_select_input_columns(predictions), "label", "confidence", "unknown"]
    # An attribute that repeats the label in every row gets no column.
    attributes = [
        attribute
        for attribute in ATTRIBUTES
        if any(row.get(attribute) not in (None, row["label"]) for row in predictions)
    ]
    columns += attributes if _has_key(predictions, "make") else ["top"]
    rows = []
    for prediction in predictions:
        cells = _flatten_prediction(prediction)
        cells["unknown"] = prediction["reason"]
        if prediction["label"]:
            cells["confidence"] = f"{prediction['confidence']:.3f}"
        for attribute, confidence in prediction.get("confidences", {}).items():
            if confidence is not None:
                cells[attribute] = f"{prediction[attribute]} {confidence:.2f}"
        rows.append([cells.get(column) or "" for column in columns])
    print_table([column.capitalize() for column in columns], rows, simulated=simulated)


def _has_key(predictions: list[Prediction], key: str) -> bool:
    return any(key in prediction for prediction in predictions)


def _select_input_columns(predictions: list[Prediction]) -> list[str]:
    """Return the keys that identify the input of each prediction."""
    if _has_key(predictions, "group"):
        return ["group", "images"]
    return ["path", "box"] if _has_key(predictions, "box") else ["path"]


def _flatten_prediction(prediction: Prediction) -> dict[str, object]:
    """Return a copy of `prediction` with `top`, `box` and `confidences` as scalar values."""
    top = "; ".join(f"{entry['label']} {entry['confidence']:.3f}" for entry in prediction["top"])
    box = " ".join(map(str, prediction.get("box", ())))
    confidences = {
        f"{attribute}_confidence": confidence
        for attribute, confidence in prediction.get("confidences", {}).items()
    }
    return {**prediction, "top": top, "box": box, **confidences}


def print_scores(scores: DatasetScores) -> None:
    """Print a table of per-class metrics and a table of overall metrics."""
    from vmmr.evaluation.formatting import count_all_images, format_interval, format_percent

    class_rows = [
        [
            metrics["label"],
            metrics["n"],
            metrics["correct"],
            metrics["predicted"],
            format_percent(metrics["recall"]),
            format_percent(metrics["precision"]),
        ]
        for metrics in scores["per_class"]
    ]
    print_table(["Class", "Images", "Correct", "Predicted", "Recall %", "Precision %"], class_rows)

    def format_row(name: str, value: float | None, interval: Interval | None = None) -> list[str]:
        return [name, format_percent(value), format_interval(interval)]

    metric_rows = [
        format_row(name, scores[name], interval) for name, interval in scores["intervals"].items()
    ]
    for view, view_metrics in scores["views"].items():
        metric_rows.append(
            format_row(f"top1, {view}", view_metrics["top1"], view_metrics["interval"])
        )
    metric_rows.append(format_row("class_coverage", scores["class_coverage"]))
    metric_rows.append(format_row("ece", scores["ece"]))
    metric_rows.append(format_row("unknown_rate", scores["unknown_rate"]))
    title = (
        f"{count_all_images(scores)} images scored, {len(scores['skipped'])} skipped. "
        f"{scores['n_unknown_class']} belong to classes that the model lacks: they are errors in "
        "the first two metrics, and excluded from the other accuracies"
    )
    print_table(["Metric", "%", "95% interval"], metric_rows, title, scores["simulated"])
