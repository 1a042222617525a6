"""Studies, seeds and linked experiments through `dvc repro`, with a tiny network."""

import shutil

import pandas as pd
import pytest
from mlflow import MlflowClient
from support.commands import edit_params, run_command, run_repro, run_vmmr_json

from vmmr.core.project import Project
from vmmr.core.utils.files import read_json
from vmmr.workflows.stages import evaluate

# The studies' other experiments are deleted, to save time.
SEEDS_BY_EXPERIMENT = {
    "curriculum-standard": [0, 1],
    "curriculum-makes": [0, 1],
    "curriculum-incremental": [0, 1],
    "curriculum-by5-slow": [0],
    "losses-makes-log": [0],
    "cross-makes-fusion": [0],
}
TINY_VALUES = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "max_images": 40}


@pytest.fixture(scope="module")
def project_root(sample_project, tmp_path_factory):
    project_root = shutil.copytree(sample_project, tmp_path_factory.mktemp("studies") / "project")
    for study in ("curriculum", "losses", "cross-dataset"):
        run_command(project_root, "vmmr", "study", "use", study)
    with edit_params(project_root) as params:
        params["experiments"] = {
            name: dict(params["experiments"][name]) | TINY_VALUES | {"seeds": seeds}
            for name, seeds in SEEDS_BY_EXPERIMENT.items()
        }
        params["order_from"] = {"curriculum-by5-slow": "curriculum-standard"}
    run_repro(project_root, "train")
    for experiment in SEEDS_BY_EXPERIMENT:  # in-process, to import torch only once
        evaluate.run_stage(Project(project_root), experiment)
    run_command(project_root, "dvc", "commit", "--force", "evaluate")
    run_repro(project_root)
    return project_root


def test_study_stage_writes_tables_and_figures(project_root):
    studies_directory = project_root / "reports/studies"
    figures = {file.stem for file in studies_directory.glob("*/*.png")}
    assert figures == {"figures-3-4-incremental", "figures-6-8-9-makes", "figure-12-makes"}
    table = read_json(studies_directory / "curriculum/tables.json")["tables"][0]
    _, incremental_row = (dict(zip(table["header"], row, strict=True)) for row in table["rows"])
    assert "±" in incremental_row["Top-1"]
    assert " to " in incremental_row["Difference (95% CI)"]
    assert incremental_row["Training time"].endswith(" s")
    assert not [column for column in table["header"] if "Published" in column]
    page = (studies_directory / "cross-dataset/study.html").read_text(encoding="utf-8")
    assert "(simulated)" in page
    assert "dashcam: front / rear / all" in page


def test_seeds_share_training_data_but_not_parent_weights(project_root):
    first_metadata = read_json(project_root / "build/models/curriculum-incremental/bundle.json")
    second_metadata = read_json(
        project_root / "build/seeds/curriculum-incremental/1/model/bundle.json"
    )
    assert first_metadata["data"] == second_metadata["data"]
    assert first_metadata["settings"]["weights_from"] != second_metadata["settings"]["weights_from"]


def test_seed_runs_are_nested_under_run_with_their_mean(project_root):
    client = MlflowClient(f"sqlite:///{project_root / 'mlflow.db'}")
    runs = {run.info.run_name: run for run in client.search_runs(["1"])}
    parent_run = runs["curriculum-standard"]
    seed_runs = [runs[f"curriculum-standard seed {seed}"] for seed in (0, 1)]
    assert {run.data.tags["mlflow.parentRunId"] for run in seed_runs} == {parent_run.info.run_id}
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    accuracies = pd.Series([run.data.metrics["unseen_top1"] for run in seed_runs])
    assert parent_run.data.metrics["unseen_top1"] == pytest.approx(accuracies.mean())
    assert parent_run.data.metrics["unseen_top1_std"] == pytest.approx(accuracies.std())


def test_compare_pairs_two_experiments_of_same_level(project_root):
    experiments = ["curriculum-incremental", "curriculum-standard"]
    comparison = run_vmmr_json(project_root, "compare", *experiments)
    matrix = run_vmmr_json(project_root, "compare")["matrix_all"]
    expected_top1 = [matrix[experiment]["dashcam"] for experiment in experiments]
    assert comparison["tests"]["dashcam"]["top1"] == pytest.approx(expected_top1)
    assert "significant at 95%" in run_command(project_root, "vmmr", "compare", *experiments).stdout
    result = run_command(
        project_root, "vmmr", "compare", experiments[0], "curriculum-makes", fails=True
    )
    assert "Compare experiments of one level" in result.stderr


def test_linked_experiment_reruns_with_its_parent(project_root):
    with edit_params(project_root) as params:
        params["experiments"]["curriculum-makes"]["epochs"] = 2
    assert run_repro(project_root, "train") == {
        "train@curriculum-makes",
        "weights_from@curriculum-incremental",
        "train@curriculum-incremental",
    }
