"""The outputs of one `dvc repro` on the simulated sample."""

import csv
import json
import re
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient
from support.commands import run_command, run_repro, run_vmmr_json, serve_model

SOURCES = ["studio", "adverts", "frontal"]
TEST_SETS = [*SOURCES, "fusion", "dashcam"]


@pytest.fixture(scope="module")
def results(sample_project):
    return run_vmmr_json(sample_project, "compare")


@pytest.fixture(scope="module")
def mlflow_client(sample_project):
    return MlflowClient(f"sqlite:///{sample_project / 'mlflow.db'}")


def test_evaluate_scores_every_experiment_on_every_test_set(results):
    assert results["simulated"]
    test_sets = {experiment: list(row) for experiment, row in results["matrix"].items()}
    assert test_sets == {"studio": TEST_SETS, "fusion": TEST_SETS}
    studio_scores = results["experiments"][0]["tests"]
    roles = [metrics["role"] for metrics in studio_scores.values()]
    assert roles == ["home", "unseen", "unseen", "pooled", "unseen"]
    assert set(studio_scores["dashcam"]["views"]) == {"front", "rear", "all"}


def test_pooled_set_is_union_of_source_test_splits(results):
    scores = results["experiments"][1]["tests"]
    assert scores["fusion"]["n"] == sum(scores[source]["n"] for source in SOURCES)


def test_training_set_excludes_scored_images_and_groups(sample_project):
    manifest = pd.read_parquet(sample_project / "build/prepare/manifest.parquet")
    training_rows = pd.read_json(sample_project / "build/fusion/slices/fusion.jsonl", lines=True)
    predictions = pd.read_parquet(sample_project / "build/evaluation/fusion/predictions.parquet")
    assert set(training_rows["sha256"]).isdisjoint(predictions["sha256"])
    assert "dashcam" not in set(training_rows["source"])
    assert manifest.groupby(["source", "group"])["split"].nunique().max() == 1


def test_evaluate_command_matches_evaluate_stage(sample_project, results):
    command_scores = run_vmmr_json(
        sample_project, "evaluate", "data/sample/dashcam", "--model", "fusion"
    )
    stage_scores = results["experiments"][1]["tests"]["dashcam"]
    for key in ("n", "n_unknown_class", "top1", "balanced", "worst_class"):
        assert command_scores[key] == stage_scores[key]


def test_second_repro_skips_every_stage(sample_project):
    assert run_repro(sample_project) == set()


def test_report_is_self_contained_and_marked_simulated(sample_project):
    page = (sample_project / "reports/report.html").read_text(encoding="utf-8")
    assert "Simulated data" in page
    assert re.search("<h2>(.*?)</h2>", page)[1] == "Train source × test source"
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "<script" not in page


def test_dvc_plots_include_matrix_and_history(sample_project):
    plots = json.loads(run_command(sample_project, "dvc", "plots", "show", "--json").stdout)
    assert not plots.get("errors")
    assert {"reports/figures/matrix.png", "build/history/fusion.json"} <= set(plots["data"])


def test_track_logs_complete_run_for_each_experiment(sample_project, mlflow_client, results):
    experiment_id = mlflow_client.get_experiment_by_name("vmmr-simulated").experiment_id
    runs = mlflow_client.search_runs([experiment_id])
    assert sorted(run.info.run_name for run in runs) == ["fusion", "studio"]
    fusion_run = next(run for run in runs if run.info.run_name == "fusion")
    run_id = fusion_run.info.run_id

    assert fusion_run.info.status == "FINISHED"
    assert fusion_run.data.params["backbone"] == "test_resnet"
    assert fusion_run.data.metrics["test/dashcam/top1"] == results["matrix"]["fusion"]["dashcam"]
    loss_history = mlflow_client.get_metric_history(run_id, "train_loss")
    assert [point.step for point in loss_history] == [1, 2]
    first_commit = run_command(sample_project, "git", "rev-parse", "HEAD~").stdout.strip()
    assert fusion_run.data.tags["mlflow.source.git.commit"] == first_commit
    datasets = [dataset_input.dataset for dataset_input in fusion_run.inputs.dataset_inputs]
    digests = {dataset.name: dataset.digest for dataset in datasets}
    assert set(digests) == set(TEST_SETS) - {"fusion"}
    assert len(set(digests.values())) == 4

    figure_paths = {artifact.path for artifact in mlflow_client.list_artifacts(run_id, "figures")}
    assert "figures/recall-by-class.png" in figure_paths
    per_class_file = Path(mlflow_client.download_artifacts(run_id, "per_class/dashcam.csv"))
    per_class_rows = csv.DictReader(per_class_file.read_text().splitlines())
    image_count = sum(int(row["n"]) for row in per_class_rows)
    assert image_count == fusion_run.data.metrics["test/dashcam/n"]


def test_ui_lists_runs(sample_copy):
    with serve_model(sample_copy, "vmmr", "ui") as send_request:
        response = json.loads(
            send_request("/api/2.0/mlflow/runs/search", {"experiment_ids": ["1"]})
        )
    assert {run["info"]["run_name"] for run in response["runs"]} == {"studio", "fusion"}
