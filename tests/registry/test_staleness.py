"""Results that predate a change are neither compared nor promoted, and keep their provenance."""

import json

import pytest
from support.commands import edit_params, list_runs, run_command
from support.datasets import write_file


@pytest.fixture
def project_root(sample_copy, cli, monkeypatch):
    monkeypatch.chdir(sample_copy)
    return sample_copy


def test_changed_parameter_makes_only_its_experiment_stale(cli, project_root):
    with edit_params(project_root) as params:
        params["experiments"]["fusion"]["epochs"] = 3
    assert "`experiments.fusion` in params.yaml has changed" in cli("promote", "fusion", fails=True)
    assert "out of date" in cli("compare", "fusion", "studio", fails=True)
    assert json.loads(cli("compare", "--json"))["pending"] == ["fusion"]
    assert "Promoted studio" in cli("promote", "studio")


def test_changed_corrections_make_every_experiment_stale(cli, project_root):
    corrections_file = project_root / "taxonomy/corrections.csv"
    write_file(corrections_file, "source,path,class\nstudio,images/0.jpg,skip\n")
    assert "taxonomy has changed" in cli(
        "promote", "fusion", "--force", "--reason", "x", fails=True
    )
    assert "No experiment has up-to-date results" in cli("compare", fails=True)


def test_run_has_parameters_and_commit_of_training_time(cli, project_root):
    training_commit = run_command(project_root, "git", "rev-parse", "HEAD~1").stdout.strip()
    with edit_params(project_root) as params:
        params["prepare"]["seed"] = 7
    (project_root / "mlflow.db").unlink()
    cli("stage", "track")
    for run in list_runs(project_root):
        assert run.data.params["prepare.seed"] == "0"
        assert run.data.tags["mlflow.source.git.commit"] == training_commit
    assert not any(
        "seed: 7" in file.read_text() for file in project_root.glob("mlruns/**/params.yaml")
    )
