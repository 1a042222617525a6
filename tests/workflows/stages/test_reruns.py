"""Which stages rerun after a change, and the resulting MLflow runs."""

import json
import shutil

import pytest
from support.commands import edit_params, list_runs, run_command, run_repro, run_vmmr_json

from vmmr.core.utils.fingerprint import PACKAGE_DIRECTORY, list_source_files
from vmmr.data.simulation.sample_dataset import write_sample


def list_stage_files(stage):
    """Return the files in the stage's code fingerprint, relative to the package."""
    files = list_source_files(f"vmmr.workflows.stages.{stage}")
    return {file.relative_to(PACKAGE_DIRECTORY).as_posix() for file in files}


def test_repro_reruns_only_the_edited_experiment(sample_copy):
    with edit_params(sample_copy) as params:
        params["experiments"]["studio"]["epochs"] = 1
    assert run_repro(sample_copy) == {"train@studio", "evaluate@studio", "report"}
    assert len(list_runs(sample_copy)) == 3
    changes = json.loads(run_command(sample_copy, "dvc", "metrics", "diff", "--json").stdout)
    assert {key.split(".")[1] for key in changes["reports/metrics.json"]} == {"studio"}


def test_repro_evaluates_new_external_set_without_retraining(sample_copy, tmp_path):
    write_sample(tmp_path / "sample", seed=0, image_count=40)
    dataset_directory = tmp_path / "sample/dashcam"
    run_command(sample_copy, "vmmr", "data", "add", "gate", dataset_directory, "--external")
    stages = run_repro(sample_copy)
    assert "evaluate@fusion" in stages
    assert not [stage for stage in stages if stage.startswith("train")]
    assert run_vmmr_json(sample_copy, "compare")["test_sets"]["gate"] == "external"
    has_new_metric = ["test/gate/top1" in run.data.metrics for run in list_runs(sample_copy)]
    assert has_new_metric == [True, True]


def test_repro_rebuilds_mlflow_runs_from_cached_results(sample_copy):
    (sample_copy / "mlflow.db").unlink()
    for directory_name in ("build", "mlruns"):
        shutil.rmtree(sample_copy / directory_name)
    assert run_repro(sample_copy) == set()
    assert {run.info.run_name for run in list_runs(sample_copy)} == {"studio", "fusion"}


@pytest.mark.parametrize("backbone", ["resnet81", "./no/such/directory"])
def test_repro_rejects_unknown_backbone_before_other_stages(sample_copy, backbone):
    with edit_params(sample_copy) as params:
        params["sample"]["seed"] = 1
        params["experiments"]["fusion"] = {"backbone": backbone}
    result = run_command(sample_copy, "dvc", "repro", fails=True)
    assert "experiments.fusion.backbone" in result.stderr
    assert "Running stage 'sample'" not in result.stdout


@pytest.mark.parametrize(
    ("stage", "path"),
    [
        ("train", "training/network/augmentation.py"),
        ("train", "data/images.py"),
        ("scan", "core/taxonomy/parser.toml"),
        ("study", "workflows/studies/published.toml"),
        ("study", "workflows/studies/viewpoints/run.py"),  # imported inside a hook
    ],
)
def test_stage_fingerprint_includes_used_file(stage, path):
    assert path in list_stage_files(stage)


@pytest.mark.parametrize(
    "path",
    [
        "evaluation/report/page.html",
        "evaluation/report/figures.py",
        "workflows/studies/figures.py",
        "workflows/studies/viewpoints/figures.py",
        "registry/runs.py",
        "data/simulation/renderer/ray_caster.py",
    ],
)
def test_train_fingerprint_excludes_unused_file(path):
    assert (PACKAGE_DIRECTORY / path).is_file()
    assert path not in list_stage_files("train")
