"""The `evaluate` stage: score one experiment on every source, pooled, external and gate set."""

import shutil

import pandas as pd

from vmmr.core.bundle import BundleMetadata, read_metadata
from vmmr.core.project import Project
from vmmr.core.utils.console import log_info
from vmmr.core.utils.distributed import IS_MAIN_PROCESS, relaunch_with_torchrun
from vmmr.core.utils.files import read_json, write_atomically, write_json, write_parquet
from vmmr.evaluation.formatting import count_all_images, format_top1
from vmmr.evaluation.metrics import compute_metrics, get_top1_labels
from vmmr.evaluation.predictions import build_predictions_table
from vmmr.evaluation.report.figures import draw_experiment
from vmmr.evaluation.results import (
    aggregate_seeds,
    compute_input_hashes,
    flatten_metrics,
    select_test_set,
)
from vmmr.evaluation.schemas import ExperimentScores, TestSetRole, TestSetScores, TestSetType
from vmmr.inference.predictor import Predictor
from vmmr.models.factory import load_model


def run_stage(project: Project, experiment: str) -> None:
    """Write the experiment's scores, predictions and figures to `build/evaluation`.

    The predictions are those of the first seed, plus a `guesses` column with each seed's top-1
    label.
    """
    config = project.params.get_experiment(experiment)
    if relaunch_with_torchrun(config.processes):
        return
    # The checkpoints are needed until DVC has recorded the trained model, which is after `train`.
    shutil.rmtree(project.get_checkpoint_directory(experiment), ignore_errors=True)
    metadata = read_metadata(project.get_bundle_directory(experiment))
    images = pd.read_parquet(project.get_test_set_file(experiment))
    seeds = config.all_seeds
    predictors = (
        Predictor(*load_model(project.get_bundle_directory(experiment, seed))) for seed in seeds
    )
    seed_predictions = [
        build_predictions_table(predictor, images, project.root) for predictor in predictors
    ]
    if not IS_MAIN_PROCESS:
        return

    test_set_types = read_json(project.fusion_summary_file)["test_sets"]
    seed_scores = [
        _score_test_sets(predictions, test_set_types, metadata) for predictions in seed_predictions
    ]
    histories = [read_json(project.get_history_file(experiment, seed)) for seed in seeds]
    metrics_by_seed = {
        str(seed): flatten_metrics(test_scores)
        | {"training_seconds": sum(epoch["seconds"] for epoch in history)}
        for seed, test_scores, history in zip(seeds, seed_scores, histories, strict=True)
    }
    means, standard_deviations = aggregate_seeds(metrics_by_seed)
    scores: ExperimentScores = {
        "name": experiment,
        "level": metadata.level,
        "sources": metadata.data.sources,
        "backbone": metadata.backbone.name,
        "classes": len(metadata.classes),
        "training_images": metadata.data.images,
        "simulated": metadata.data.simulated,
        "home_top1_all": means.get("home_top1_all"),
        "unseen_top1_all": means.get("unseen_top1_all"),
        "home_top1": means.get("home_top1"),
        "unseen_top1": means.get("unseen_top1"),
        "metrics": means,
        "spreads": standard_deviations,
        "seeds": metrics_by_seed,
        "tests": seed_scores[0],
        "inputs": compute_input_hashes(project, experiment),
    }
    _log_scores(scores)

    top1_labels = list(map(list, zip(*map(get_top1_labels, seed_predictions), strict=True)))
    write_parquet(
        project.get_predictions_file(experiment), seed_predictions[0].assign(guesses=top1_labels)
    )
    # Not drawn in `report`, which would redraw every experiment whenever one of them changed.
    with write_atomically(project.get_figures_directory(experiment)) as figures_directory:
        figures_directory.mkdir()
        draw_experiment(scores, histories[0], figures_directory)
    write_json(project.get_scores_file(experiment), scores)


def _score_test_sets(
    predictions: pd.DataFrame, test_set_types: dict[str, TestSetType], metadata: BundleMetadata
) -> dict[str, TestSetScores]:
    return {
        name: {
            "role": _get_role(name, test_set_type, metadata.data.sources),
            **compute_metrics(select_test_set(predictions, name)),
        }
        for name, test_set_type in test_set_types.items()
    }


def _get_role(
    test_set: str, test_set_type: TestSetType, training_sources: list[str]
) -> TestSetRole:
    if test_set_type in ("pooled", "gate"):
        return test_set_type
    return "home" if test_set in training_sources else "unseen"


def _log_scores(scores: ExperimentScores) -> None:
    suffix = " (simulated)" if scores["simulated"] else ""
    for test_set, metrics in scores["tests"].items():
        log_info(
            f"{scores['name']} on {test_set}{suffix}: top-1 {format_top1(scores, test_set)}% on "
            f"all {count_all_images(metrics)} images, of which {metrics['n_unknown_class']} "
            "belong to classes that the model lacks"
        )
