"""Concurrent commands that start from an empty MLflow database."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient
from support.commands import list_runs, run_command


@pytest.fixture
def project_root(sample_copy):
    (sample_copy / "mlflow.db").unlink()
    shutil.rmtree(sample_copy / "mlruns/vmmr-simulated")
    return sample_copy


def count_versions(project_root):
    return len(MlflowClient(f"sqlite:///{project_root / 'mlflow.db'}").search_model_versions())


def test_concurrent_commands_log_each_model_once(project_root):
    commands = [("stage", "track"), ("stage", "track"), ("promote", "fusion")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda command: run_command(project_root, "vmmr", *command), commands))
    assert [run.info.status for run in list_runs(project_root, include_deleted=True)] == [
        "FINISHED"
    ] * 2
    assert count_versions(project_root) == 2


@pytest.mark.slow
def test_parallel_queued_experiments_are_all_logged(project_root):
    for epochs in (1, 3):
        override = f"experiments.studio.epochs={epochs}"
        run_command(
            project_root, "dvc", "exp", "run", "--queue", "--name", f"for-{epochs}", "-S", override
        )
    run_command(project_root, "dvc", "queue", "start", "--jobs", "2")
    deadline = time.monotonic() + 400
    while (status := run_command(project_root, "dvc", "queue", "status").stdout).count(
        "Success"
    ) < 2:
        assert "Failed" not in status and time.monotonic() < deadline, status
        time.sleep(5)
    runs = list_runs(project_root, include_deleted=True)
    actual = sorted((run.info.run_name, run.data.params["epochs"], run.info.status) for run in runs)
    expected = [("fusion", "2"), ("studio", "1"), ("studio", "3")]
    assert (
        actual == [(*entry, "FINISHED") for entry in expected] and count_versions(project_root) == 3
    )
    assert {run.data.tags["dvc.experiment"] for run in runs} == {"for-1", "for-3"}
    assert len([*project_root.glob("mlruns/*/*/artifacts/per_class")]) == 3
