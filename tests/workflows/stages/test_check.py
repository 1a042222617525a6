"""How the `check` stage validates studies and records their inputs."""

import shutil
import sys

import pytest
import trimesh
from support.commands import edit_params, run_command

from vmmr.core.utils.files import read_json
from vmmr.workflows.studies.definitions import STUDIES

LIST_MODULES_AFTER_CHECK = """
import sys
from vmmr.core.project import Project
from vmmr.workflows.stages.check import run_stage
run_stage(Project.require_enclosing())
print(*sys.modules)
"""


def run_check(cli, project_root):
    """Run the stage, and return the inputs that it records for the `study` stage."""
    cli("stage", "check")
    return read_json(project_root / "build/inputs/study.json")


def test_check_imports_no_slow_library(cli, new_project):
    for study in STUDIES:
        cli("study", "use", study)
    with edit_params(new_project) as params:  # validating another backbone would import timm
        for experiment in params["experiments"].values():
            experiment.pop("backbone", None)
    result = run_command(new_project, sys.executable, "-c", LIST_MODULES_AFTER_CHECK)
    modules = set(result.stdout.split())
    assert "vmmr.workflows.studies.definitions" in modules
    assert modules.isdisjoint({"pandas", "matplotlib", "torch", "vmmr.data.simulation"})


@pytest.mark.parametrize(("study", "sources"), [("losses", []), ("cross-dataset", ["studio"])])
def test_check_rejects_study_with_too_few_sources(cli, new_project, study, sources):
    with edit_params(new_project) as params:
        params["studies"] = {study: {"size": "quick", "sources": sources, "seeds": [0]}}
    assert f"studies.{study}.sources" in cli("stage", "check", fails=True)


def test_check_records_mesh_fingerprint(cli, new_project, tmp_path):
    inputs_without_study = run_check(cli, new_project)
    cli("study", "use", "views")
    assert run_check(cli, new_project) == inputs_without_study

    mesh_file = tmp_path / "car.obj"
    trimesh.creation.box((4, 2, 1)).export(mesh_file)
    cli("study", "use", "views", "--meshes", mesh_file)
    original_inputs = run_check(cli, new_project)
    assert run_check(cli, new_project) == original_inputs
    trimesh.creation.box((5, 2, 1)).export(mesh_file)
    assert run_check(cli, new_project) != original_inputs

    mesh_file.unlink()
    assert "studies.views.meshes" in cli("stage", "check", fails=True)


def test_sample_stage_depends_on_taxonomy(cli, new_project):
    inputs_file = new_project / "build/inputs/sample.json"
    cli("stage", "check")
    original_inputs = inputs_file.read_text()
    (new_project / "taxonomy/names.toml").write_text('plain_makes = ["Vantor"]')
    cli("stage", "check")
    assert inputs_file.read_text() != original_inputs


def test_train_stage_depends_on_local_backbone(cli, new_project, tiny_backbone):
    backbone_directory = shutil.copytree(tiny_backbone, new_project / "backbones/tiny")
    with edit_params(new_project) as params:
        params["experiments"]["frozen"] = {"backbone": "backbones/tiny"}
    hash_file = new_project / "build/links/frozen/backbone.json"
    cli("stage", "check")
    original_hash = hash_file.read_text()
    (backbone_directory / "model.safetensors").write_bytes(b"other weights")
    cli("stage", "check")
    assert hash_file.read_text() != original_hash
