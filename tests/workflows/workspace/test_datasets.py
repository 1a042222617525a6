"""`vmmr init`, and `vmmr data add`, `remove`, `list` and `inspect`."""

import json

import pytest
from support.commands import edit_params, run_command
from support.images import write_colour_dataset, write_images

from vmmr.core.config.params import load_params


@pytest.fixture
def project_root(new_project):
    """A new project, with a dataset at `../photos`."""
    write_colour_dataset(new_project.parent / "photos", images_per_class=2)
    return new_project


def list_experiments(project_root):
    return list(load_params(project_root / "params.yaml").experiments)


def test_data_add_and_remove_update_experiments(cli, project_root):
    cli("data", "add", "web", "../photos")
    assert list_experiments(project_root) == ["zero-shot", "web"]
    with edit_params(project_root) as params:
        params["experiments"]["web"]["seed"] = 3
    cli("data", "add", "street", "../photos")
    cli("data", "add", "gate", "../photos", "--external")
    assert list_experiments(project_root) == ["zero-shot", "web", "street", "fusion"]
    assert load_params(project_root / "params.yaml").experiments["web"].seed == 3
    assert "# Each experiment trains one model" in (project_root / "params.yaml").read_text()
    assert "nfiles: 18" in (project_root / "data.dvc").read_text()
    git_status = run_command(project_root, "git", "status", "--porcelain", "-uall").stdout
    assert "data/raw" not in git_status
    datasets = json.loads(cli("data", "list", "--json"))["datasets"]
    is_external = {dataset["name"]: dataset["external"] for dataset in datasets}
    assert is_external == {"web": False, "street": False, "gate": True}

    cli("data", "remove", "web")
    cli("data", "remove", "street")
    assert list_experiments(project_root) == ["studio", "adverts", "frontal", "fusion"]
    assert [path.name for path in (project_root / "data/raw").iterdir()] == ["gate"]
    assert len(list(project_root.parent.glob("photos/*/*"))) == 6


@pytest.mark.parametrize(
    ("name", "path", "expected_message"),
    [
        ("web", "../empty", "is empty"),
        ("web", "../missing", "is not a directory"),
        ("../web", "../photos", "is not a valid name"),
        ("fusion", "../photos", "is reserved for all sources"),
    ],
)
def test_data_add_failure_leaves_project_unchanged(cli, project_root, name, path, expected_message):
    (project_root.parent / "empty").mkdir()
    assert expected_message in cli("data", "add", name, path, fails=True)
    assert run_command(project_root, "git", "status", "--porcelain").stdout == ""
    assert not list(project_root.glob("data/raw/*"))


def test_data_add_rejects_simulated_images_beside_real_source(cli, project_root, sample_project):
    cli("data", "add", "web", "../photos")
    simulated_dataset = sample_project / "data/sample/dashcam"
    error = cli("data", "add", "dashcam", simulated_dataset, "--external", fails=True)
    assert "Cannot mix simulated and real data" in error


def test_init_rejects_existing_project(cli, new_project):
    assert "already exists" in cli("init", ".", fails=True)


def test_data_inspect_reports_canonical_names(cli, tmp_path):
    write_images(tmp_path, "VW Golf/1.jpg", "volkswagen_golf_2012/2.jpg", "RR Evoque/3.jpg")
    (tmp_path / "VW Golf/empty.jpg").touch()
    summary = json.loads(cli("data", "inspect", ".", "--json"))
    assert summary["images"] == 3
    assert summary["groups"] == 3
    assert [image["path"] for image in summary["skipped"]] == ["VW Golf/empty.jpg"]
    assert summary["classes"]["make"] == {"Land Rover": 1, "Volkswagen": 2}
    assert summary["classes"]["model"] == {"Land Rover Range Rover Evoque": 1, "Volkswagen Golf": 2}
