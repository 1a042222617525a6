"""The pipeline on a user's datasets, with closed-set models and a tiny backbone."""

import pytest
from support.commands import edit_params, run_command, run_predict, run_stages, run_vmmr_json
from support.images import write_colour_dataset


@pytest.fixture(scope="module")
def project_root(tmp_path_factory, tiny_backbone):
    directory = tmp_path_factory.mktemp("user-datasets")
    project_root = directory / "project"
    run_command(directory, "vmmr", "init", "project")
    makes_by_source = {"web": ["Audi", "BMW", "Ford", "Kia"], "street": ["Audi", "BMW", "Kia"]}
    for seed, (source, makes) in enumerate(makes_by_source.items()):
        write_colour_dataset(directory / source, makes, images_per_class=25, seed=seed)
        run_command(project_root, "vmmr", "data", "add", source, directory / source)
    write_colour_dataset(directory / "gate", ["Ford"], images_per_class=3, seed=9)
    run_command(project_root, "vmmr", "data", "add", "gate", directory / "gate", "--external")
    with edit_params(project_root) as params:
        del params["experiments"]["street"]
        for experiment in params["experiments"].values():
            experiment.update(backbone=tiny_backbone, open_set=False)
    run_stages(project_root)
    return project_root


@pytest.fixture(scope="module")
def results(project_root):
    return run_vmmr_json(project_root, "compare")


def test_pipeline_trains_on_shared_classes_without_simulated_images(project_root, results):
    assert not results["simulated"]
    assert not list(project_root.glob("data/sample/*/"))
    assert [scores["classes"] for scores in results["experiments"]] == [3, 3, 3]
    assert results["matrix"]["web"] == {"web": 1, "street": 1, "fusion": 1, "gate": None}


def test_zero_shot_baseline_has_no_in_domain_accuracy(project_root, results):
    baseline = results["experiments"][0]
    assert baseline["name"] == "zero-shot"
    assert baseline["home_top1"] is None
    page = (project_root / "reports/report.html").read_text(encoding="utf-8")
    assert "untrained baseline" in page


def test_predict_defaults_to_champion(project_root):
    run_command(project_root, "vmmr", "promote", "fusion")
    paths = ["../gate", "../street/BMW/0.png"]
    predictions = run_predict(project_root, *paths)
    assert predictions[-1]["label"] == "BMW"
    assert run_command(project_root, "vmmr", "predict", "../street/BMW/0.png").stderr == ""
    assert predictions == run_predict(project_root, *paths, "--model", "fusion")
