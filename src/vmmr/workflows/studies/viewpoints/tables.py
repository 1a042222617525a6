"""Build the tables of Azim et al., and those that measure transfer to meshes and real photos.

A row's title is part of its key in `published.toml`, so the two must be changed together.
"""

from dataclasses import replace
from typing import Literal

import pandas as pd

from vmmr.core.constants import BACKGROUND
from vmmr.core.taxonomy.vehicle_types import BIG_TYPES, BIG_VEHICLE
from vmmr.data.viewpoints import SIMULATED_TYPES
from vmmr.evaluation.formatting import format_interval, format_percent
from vmmr.evaluation.metrics import estimate_proportion
from vmmr.workflows.studies.published import get_published_result
from vmmr.workflows.studies.schemas import StudyTable
from vmmr.workflows.studies.viewpoints.experiments import ViewpointExperiment, ViewpointRunner

type CorrectnessColumn = Literal["is_view_correct", "is_type_correct"]

ALL_TYPES = "all"  # in place of a vehicle type, selects every image
MERGED_TYPES = ("car", BIG_VEHICLE)
TYPE_TITLES = {
    "car": "Cars",
    "bus": "Buses",
    "truck": "Trucks",
    BIG_VEHICLE: "Big vehicles",
    BACKGROUND: "Not a vehicle",
    ALL_TYPES: "All",
}
ALGORITHM_TITLES = {"gentleboost": "GentleBoost.C", "samme-r": "SAMME.R"}
APPROACH_TITLES = {"joint": "joint", "per-type": "combined"}

# The paper's two formulations. The second merges buses and trucks into big vehicles.
EXPERIMENT_46_CLASSES = ViewpointExperiment()
EXPERIMENT_29_CLASSES = ViewpointExperiment(big_vehicles=True)
FAMILY_EXPERIMENTS = {
    "GentleBoost.C": EXPERIMENT_29_CLASSES,
    "robust": replace(EXPERIMENT_29_CLASSES, recipe="robust"),
}


def build_paper_tables(runner: ViewpointRunner) -> list[StudyTable]:
    """Return the equivalents of the paper's Tables IV to XV, each with the published results."""
    return [
        *_build_view_set_tables(runner),
        *_build_46_class_tables(runner),
        *_build_29_class_tables(runner),
    ]


def build_families_table(runner: ViewpointRunner, mesh_images: pd.DataFrame | None) -> StudyTable:
    """Compare boosting with the recipe `robust`, on held-out vehicles and on any `mesh_images`."""
    experiments = FAMILY_EXPERIMENTS | {
        "GentleBoost.C, trained on standard views only": replace(
            EXPERIMENT_29_CLASSES, trains_between_views=False
        ),
        "GentleBoost.C, kernel": replace(EXPERIMENT_29_CLASSES, weak_learner="kernel"),
    }
    rows = []
    for model_title, experiment in experiments.items():
        held_out = runner.predict_images(experiment)
        training_image_count = runner.load_metadata(experiment).data.images
        predictions_by_test_set = {
            "held-out vehicles": held_out,
            "held-out vehicles at the standard views": held_out[~held_out["is_between_views"]],
            "held-out vehicles between the views": held_out[held_out["is_between_views"]],
        }
        if mesh_images is not None:
            predictions_by_test_set["your meshes"] = runner.predict_images(experiment, mesh_images)
        for test_set, predictions in predictions_by_test_set.items():
            cells = [model_title, str(training_image_count), test_set, str(len(predictions))]
            cells.append(_format_accuracy(predictions, "is_view_correct", with_interval=True))
            cells += [
                _format_accuracy(predictions, "is_type_correct", vehicle_type, with_interval=True)
                for vehicle_type in MERGED_TYPES
            ]
            rows.append(cells)
    header = [
        "Model",
        "Training images",
        "Test set",
        "Test images",
        "View",
        "Type: cars",
        "Type: big vehicles",
    ]
    return {"title": "Accuracy by model family, 29 classes", "header": header, "rows": rows}


def build_transfer_table(runner: ViewpointRunner, photo_datasets: list[pd.DataFrame]) -> StudyTable:
    """Report the type accuracy of the simulation-trained models on each of `photo_datasets`."""
    vehicle_types = (*MERGED_TYPES, BACKGROUND, ALL_TYPES)
    rows = []
    for photos in photo_datasets:
        for model_title, experiment in FAMILY_EXPERIMENTS.items():
            predictions = runner.predict_images(experiment, photos)
            accuracies = _format_accuracies(predictions, "is_type_correct", vehicle_types)
            rows.append([photos["source"].iloc[0], model_title, str(len(predictions)), *accuracies])
    return {
        "title": "Type accuracy on photos after training on simulated images",
        "header": ["Dataset", "Model", "Test images", *_get_type_titles(vehicle_types)],
        "rows": rows,
    }


def _build_view_set_tables(runner: ViewpointRunner) -> list[StudyTable]:
    def format_view_accuracy(vehicle_type: str, view_set: str) -> str:
        predictions = runner.predict_images(ViewpointExperiment((vehicle_type,), view_set))
        return _format_accuracy(predictions, "is_view_correct", vehicle_type)

    car_cells = {
        view_set: [format_view_accuracy("car", view_set)]
        for view_set in ("25", "15", "13a", "13b", "11")
    }
    big_vehicle_cells = {
        view_set: [format_view_accuracy(vehicle_type, view_set) for vehicle_type in BIG_TYPES]
        for view_set in ("25", "15")
    }
    title = "view accuracy by view set"
    return [
        _build_numbered_table("IV", title, ["Views", "Cars"], car_cells),
        _build_numbered_table("V", title, ["Views", "Buses", "Trucks"], big_vehicle_cells),
    ]


def _build_46_class_tables(runner: ViewpointRunner) -> list[StudyTable]:
    single_type_cells = {
        TYPE_TITLES[vehicle_type]: _format_view_and_type_accuracy(
            runner.predict_images(ViewpointExperiment((vehicle_type,))), vehicle_type
        )
        for vehicle_type in SIMULATED_TYPES
    }
    predictions_by_model = {
        title: runner.predict_images(replace(EXPERIMENT_46_CLASSES, approach=approach))
        for approach, title in APPROACH_TITLES.items()
    }
    return [
        _build_numbered_table(
            "VI",
            "one 15-view classifier for each type",
            ["Classifier", "View", "Type"],
            single_type_cells,
        ),
        _build_accuracy_table(
            "VIII",
            "type accuracy, 46 classes",
            predictions_by_model,
            "is_type_correct",
            SIMULATED_TYPES,
        ),
        _build_accuracy_table(
            "IX",
            "view accuracy, 46 classes",
            predictions_by_model,
            "is_view_correct",
            (*SIMULATED_TYPES, BACKGROUND, ALL_TYPES),
        ),
    ]


def _build_29_class_tables(runner: ViewpointRunner) -> list[StudyTable]:
    def predict_by_algorithm(
        title: str, experiment: ViewpointExperiment
    ) -> dict[str, pd.DataFrame]:
        return {
            f"{title}, {algorithm_title}": runner.predict_images(
                replace(experiment, algorithm=algorithm)
            )
            for algorithm, algorithm_title in ALGORITHM_TITLES.items()
        }

    single_type_experiments = {
        "car": ViewpointExperiment(("car",)),
        BIG_VEHICLE: replace(EXPERIMENT_29_CLASSES, vehicle_types=BIG_TYPES),
    }
    single_type_cells = {}
    for vehicle_type, experiment in single_type_experiments.items():
        predictions_by_model = predict_by_algorithm(TYPE_TITLES[vehicle_type], experiment)
        for title, predictions in predictions_by_model.items():
            single_type_cells[title] = _format_view_and_type_accuracy(predictions, vehicle_type)
    joint, combined = (
        predict_by_algorithm(title, replace(EXPERIMENT_29_CLASSES, approach=approach))
        for approach, title in APPROACH_TITLES.items()
    )
    detection_cells = {
        title: _format_detection_metrics(predictions)
        for title, predictions in (joint | combined).items()
    }
    vehicle_types = (*MERGED_TYPES, BACKGROUND, ALL_TYPES)
    return [
        _build_numbered_table(
            "XI", "one classifier for each type", ["Classifier", "View", "Type"], single_type_cells
        ),
        _build_accuracy_table(
            "XII", "type accuracy, 29 classes", joint | combined, "is_type_correct", MERGED_TYPES
        ),
        _build_accuracy_table(
            "XIII", "view accuracy, 29 classes", joint, "is_view_correct", vehicle_types
        ),
        _build_accuracy_table(
            "XIV", "view accuracy, combined", combined, "is_view_correct", vehicle_types
        ),
        _build_numbered_table(
            "XV", "vehicle detection", ["Model", "Precision", "Recall"], detection_cells
        ),
    ]


def _build_numbered_table(
    number: str, title: str, header: list[str], cells_by_row_title: dict[str, list[str]]
) -> StudyTable:
    """Return the paper's table `number`, with the published results as the last column."""
    return {
        "title": f"Table {number}: {title}",
        "header": [*header, "Published (on other data)"],
        "rows": [
            [row_title, *cells, get_published_result("views", f"{number} {row_title}")]
            for row_title, cells in cells_by_row_title.items()
        ],
    }


def _build_accuracy_table(
    number: str,
    title: str,
    predictions_by_model: dict[str, pd.DataFrame],
    column: CorrectnessColumn,
    vehicle_types: tuple[str, ...],
) -> StudyTable:
    """Return a numbered table with a row for each model and a column for each vehicle type."""
    cells = {
        model_title: _format_accuracies(predictions, column, vehicle_types)
        for model_title, predictions in predictions_by_model.items()
    }
    return _build_numbered_table(number, title, ["Model", *_get_type_titles(vehicle_types)], cells)


def _get_type_titles(vehicle_types: tuple[str, ...]) -> list[str]:
    return [TYPE_TITLES[vehicle_type] for vehicle_type in vehicle_types]


def _format_view_and_type_accuracy(predictions: pd.DataFrame, vehicle_type: str) -> list[str]:
    return [
        _format_accuracy(predictions, "is_view_correct", vehicle_type),
        _format_accuracy(predictions, "is_type_correct", vehicle_type),
    ]


def _format_detection_metrics(predictions: pd.DataFrame) -> list[str]:
    """Format the precision and recall of separating vehicles from backgrounds."""
    is_vehicle = predictions["type"] != BACKGROUND
    is_detected = predictions["predicted_label"] != BACKGROUND
    precision = is_vehicle[is_detected].mean() if is_detected.any() else None
    recall = is_detected[is_vehicle].mean() if is_vehicle.any() else None
    return [format_percent(precision), format_percent(recall)]


def _format_accuracies(
    predictions: pd.DataFrame, column: CorrectnessColumn, vehicle_types: tuple[str, ...]
) -> list[str]:
    return [_format_accuracy(predictions, column, vehicle_type) for vehicle_type in vehicle_types]


def _format_accuracy(
    predictions: pd.DataFrame,
    column: CorrectnessColumn,
    vehicle_type: str = ALL_TYPES,
    with_interval: bool = False,
) -> str:
    """Format the mean of `column` over the images of `vehicle_type`, as a percentage."""
    if vehicle_type != ALL_TYPES:
        predictions = predictions[predictions["type"] == vehicle_type]
    group_ids, _ = pd.factorize(predictions["group"])
    accuracy, interval = estimate_proportion(predictions[column].to_numpy(), group_ids)
    if with_interval and interval:
        return f"{format_percent(accuracy)}, {format_interval(interval)}"
    return format_percent(accuracy)
