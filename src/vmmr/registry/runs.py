"""Log each trained model as an MLflow run.

Logging is idempotent. A run is identified by a hash of its model, and only what it lacks is logged.
"""

import json
import shutil
import socket
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Final

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run

from vmmr.core.bundle import BundleMetadata, read_metadata
from vmmr.core.config.params import Params, read_yaml
from vmmr.core.project import Project
from vmmr.core.training_record import TrainingRecord
from vmmr.core.utils.console import iterate_with_progress
from vmmr.core.utils.files import compute_digest, read_json, write_csv
from vmmr.data.schemas import PreparedDataset
from vmmr.evaluation.results import load_results, require_scores
from vmmr.evaluation.schemas import ExperimentScores, ProjectResults
from vmmr.registry.artifacts import ensure_gallery, ensure_model_card
from vmmr.registry.packaging import log_model
from vmmr.registry.provenance import build_source_tags, ensure_snapshot
from vmmr.registry.store import EXPERIMENT_NAMES, MlflowStore, suppress_already_exists
from vmmr.registry.versions import ModelVersion, ensure_version

MODEL_TAG = "vmmr.model"  # the hash of the experiment's name, bundle and seeds
EVALUATION_TAG = "vmmr.evaluation"  # the hash of the logged scores and figures
WRITER_TAG = "vmmr.writer"  # the hash of the host and the checkout that created the run
PARENT_TAG = "mlflow.parentRunId"
PER_CLASS_COLUMNS: Final = ("label", "n", "predicted", "correct", "recall", "precision")


def record_experiments(project: Project, experiments: list[str]) -> list[ModelVersion]:
    """Log whatever MLflow lacks for `experiments`, and return their registered versions.

    Raise `VmmrError` if an experiment has no up-to-date scores, and `StoreUnreachableError` if a
    remote store does not respond.
    """
    all_scores: Iterable[ExperimentScores] = [require_scores(project, name) for name in experiments]
    store = MlflowStore.from_project(project)
    results = load_results(project)
    with store.open_for_writing() as client:
        _discard_unfinished_runs(client, store)
        try:
            if len(experiments) > 1:
                all_scores = iterate_with_progress(all_scores, "Logging to MLflow")
            return [_record_experiment(client, project, scores, results) for scores in all_scores]
        except BaseException:
            with suppress(Exception):  # if this fails too, the next command cleans up
                _discard_unfinished_runs(client, store)
            raise


def _record_experiment(
    client: MlflowClient, project: Project, scores: ExperimentScores, results: ProjectResults
) -> ModelVersion:
    """Log one experiment. New scores for the same model update its existing run."""
    experiment = scores["name"]
    metadata = read_metadata(project.get_bundle_directory(experiment))
    record = TrainingRecord.from_experiment(project, experiment)
    extra_seeds = list(scores["seeds"])[1:]
    model_key = compute_digest(
        text.encode() for text in (experiment, scores["inputs"]["model_hash"], *extra_seeds)
    )
    figure_files = sorted(project.get_figures_directory(experiment).glob("*.png"))
    evaluation_hash = compute_digest(
        file.read_bytes() for file in (project.get_scores_file(experiment), *figure_files)
    )

    experiment_id = _ensure_mlflow_experiment(client, MlflowStore.from_project(project), metadata)
    run_filter = f"tags.`{MODEL_TAG}` = '{model_key}' AND attributes.status = 'FINISHED'"
    if runs := client.search_runs([experiment_id], run_filter, order_by=["attributes.end_time"]):
        run = runs[0]
    else:
        run = _log_training(client, experiment_id, model_key, project, experiment, record)
    if run.data.tags.get(EVALUATION_TAG) != evaluation_hash:
        _log_evaluation(client, run, project, scores, figure_files)
        client.set_tag(run.info.run_id, EVALUATION_TAG, evaluation_hash)
    ensure_snapshot(client, run, record)
    ensure_gallery(client, run, project, scores)
    version = ensure_version(client, run, metadata)
    ensure_model_card(client, run, version, project, scores, results)
    return version


def _ensure_mlflow_experiment(
    client: MlflowClient, store: MlflowStore, metadata: BundleMetadata
) -> str:
    """Return the id of the MLflow experiment for this model, creating or restoring it if needed."""
    name = EXPERIMENT_NAMES[metadata.data.simulated]
    if client.get_experiment_by_name(name) is None:
        # This tag makes the UI open on training runs instead of traces.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        artifact_uri = None if store.is_server else store.get_artifact_uri(name)  # a server decides
        with suppress_already_exists():
            client.create_experiment(name, artifact_uri, tags)
    mlflow_experiment = client.get_experiment_by_name(name)
    if mlflow_experiment.lifecycle_stage == "deleted":  # a deleted experiment keeps its name
        client.restore_experiment(mlflow_experiment.experiment_id)
    return mlflow_experiment.experiment_id


def _discard_unfinished_runs(client: MlflowClient, store: MlflowStore) -> None:
    """Mark the runs whose logging was interrupted as killed, and delete them.

    The caller holds this checkout's write lock, so none of its runs is in progress. On a shared
    store, runs from other checkouts may be, so they are skipped.
    """
    run_filter = f"tags.`{MODEL_TAG}` != '' AND attributes.status != 'FINISHED'"
    if not store.is_project_database:
        run_filter += f" AND tags.`{WRITER_TAG}` = '{_compute_writer_id(store)}'"
    for name in EXPERIMENT_NAMES.values():
        mlflow_experiment = client.get_experiment_by_name(name)
        if mlflow_experiment is None:
            continue
        for parent_run in client.search_runs([mlflow_experiment.experiment_id], run_filter):
            for run in (*_list_seed_runs(client, parent_run), parent_run):
                client.set_terminated(run.info.run_id, "KILLED")
                client.delete_run(run.info.run_id)


def _compute_writer_id(store: MlflowStore) -> str:
    return compute_digest([socket.gethostname().encode(), bytes(store.checkout_root)])


def _list_seed_runs(client: MlflowClient, parent_run: Run) -> list[Run]:
    run_filter = f"tags.`{PARENT_TAG}` = '{parent_run.info.run_id}'"
    return list(client.search_runs([parent_run.info.experiment_id], run_filter))


def _log_training(
    client: MlflowClient,
    experiment_id: str,
    model_key: str,
    project: Project,
    experiment: str,
    record: TrainingRecord,
) -> Run:
    """Create a finished run with the parameters, training curves and model of the first seed.

    With several seeds, each seed also gets a child run, and the parent later gets the mean metrics.
    """
    seeds = project.params.get_experiment(experiment).all_seeds
    is_simulated = read_metadata(project.get_bundle_directory(experiment)).data.simulated
    common_tags = {"simulated": str(is_simulated).lower(), **build_source_tags(record)}
    training_params = Params.parse_values(
        read_yaml(record.files["params.yaml"].decode()), "params.yaml"
    )

    def start_seed_run(
        run_name: str, seed: int, extra_params: dict[str, object], extra_tags: dict[str, str]
    ) -> str:
        seed_metadata = read_metadata(project.get_bundle_directory(experiment, seed))
        params = _build_run_params(training_params, experiment, seed_metadata) | extra_params
        history = read_json(project.get_history_file(experiment, seed))
        tags = common_tags | extra_tags
        return _start_run(client, experiment_id, run_name, history, params, tags)

    writer_id = _compute_writer_id(MlflowStore.from_project(project))
    parent_tags = {MODEL_TAG: model_key, WRITER_TAG: writer_id}
    parent_params: dict[str, object] = {"seeds": seeds} if len(seeds) > 1 else {}
    run_id = start_seed_run(experiment, seeds[0], parent_params, parent_tags)
    if len(seeds) > 1:
        for seed in seeds:
            child_id = start_seed_run(f"{experiment} seed {seed}", seed, {}, {PARENT_TAG: run_id})
            client.set_terminated(child_id)
    log_model(client, run_id, project.get_bundle_directory(experiment))
    return client.get_run(run_id)


def _build_run_params(
    params: Params, experiment: str, metadata: BundleMetadata
) -> dict[str, object]:
    return {
        **metadata.settings,
        **params.get_links(experiment),
        "image_size": metadata.preprocessing.size,
        "sources": ", ".join(metadata.data.sources),
        "level": metadata.level,
        "classes": len(metadata.classes),
        "class_list": params.get_experiment(experiment).get_class_selection(metadata.is_open_set),
        "training_images": metadata.data.images,
        "training_data_hash": metadata.data.hash,
        "best_epoch": metadata.best_epoch,
        "fusion.min_sources": params.fusion.min_sources,
        "fusion.preset": params.fusion.preset,
        **{f"prepare.{key}": value for key, value in params.prepare},
    }


def _start_run(
    client: MlflowClient,
    experiment_id: str,
    run_name: str,
    history: list[dict[str, float]],
    params: dict[str, object],
    tags: dict[str, str],
) -> str:
    """Create a run with `params`, the non-empty `tags` and the per-epoch metrics in `history`."""
    # Backdate the start, so that the run's duration in the UI is close to the training time.
    training_seconds = sum(epoch["seconds"] for epoch in history)
    timestamp_ms = _get_timestamp_ms() - round(1000 * training_seconds)
    tags = {key: value for key, value in tags.items() if value}
    run_id = client.create_run(experiment_id, timestamp_ms, tags, run_name).info.run_id
    metrics = []
    for epoch in history:
        timestamp_ms += round(1000 * epoch["seconds"])
        metrics += [
            Metric(key, value, timestamp_ms, step=epoch["epoch"])
            for key, value in epoch.items()
            if key not in ("epoch", "seconds")
        ]
    client.log_batch(run_id, metrics, [Param(key, str(value)) for key, value in params.items()])
    return run_id


def _log_evaluation(
    client: MlflowClient,
    run: Run,
    project: Project,
    scores: ExperimentScores,
    figure_files: list[Path],
) -> None:
    """Log the test metrics, the datasets, `scores.json`, the per-class tables and the figures."""
    run_id = run.info.run_id
    standard_deviations = {f"{name}_std": value for name, value in scores["spreads"].items()}
    _log_metrics(client, run_id, scores["metrics"] | standard_deviations)
    for seed_run in _list_seed_runs(client, run):
        _log_metrics(client, seed_run.info.run_id, scores["seeds"][seed_run.data.params["seed"]])

    datasets = read_json(project.datasets_summary_file)["datasets"]
    # Training sources come first, because the UI's run table shows only the first dataset.
    dataset_inputs = [
        _build_dataset_input(name, datasets[name], is_training_source=name in scores["sources"])
        for name in dict.fromkeys([*scores["sources"], *datasets])
    ]
    client.log_inputs(run_id, dataset_inputs)

    with tempfile.TemporaryDirectory() as temporary_directory:
        scores_file = project.get_scores_file(scores["name"])
        shutil.copyfile(scores_file, Path(temporary_directory, scores_file.name))
        for test_set, test_scores in scores["tests"].items():
            rows = (
                [entry[column] for column in PER_CLASS_COLUMNS]
                for entry in test_scores["per_class"]
            )
            csv_file = Path(temporary_directory, "per_class", f"{test_set}.csv")
            write_csv(csv_file, PER_CLASS_COLUMNS, rows)
        # Copies, because DVC's outputs may be read-only links into its cache.
        for figure_file in figure_files:
            copied_file = Path(temporary_directory, "figures", figure_file.name)
            copied_file.parent.mkdir(exist_ok=True)
            shutil.copyfile(figure_file, copied_file)
        client.log_artifacts(run_id, temporary_directory)


def _log_metrics(client: MlflowClient, run_id: str, metrics: dict[str, float]) -> None:
    timestamp_ms = _get_timestamp_ms()
    client.log_batch(
        run_id, [Metric(name, value, timestamp_ms, step=0) for name, value in metrics.items()]
    )


def _build_dataset_input(
    name: str, summary: PreparedDataset, is_training_source: bool
) -> DatasetInput:
    source = json.dumps({"uri": summary["folder"]})
    dataset = Dataset(name, summary["hash"], "local", source, profile=json.dumps(summary))
    context = "train" if is_training_source else "eval"
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])


def _get_timestamp_ms() -> int:
    return time.time_ns() // 10**6
