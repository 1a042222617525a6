"""A project of open-set models, from its classes to one prediction by several champions."""

import base64
import csv
import json
import shutil

import pytest
from PIL import Image
from starlette.testclient import TestClient
from support.commands import edit_params, run_command, run_stages
from support.images import write_colour_dataset

import vmmr
from vmmr.core.constants import ATTRIBUTES
from vmmr.core.taxonomy.catalogue import load_catalogue
from vmmr.models.network.model import Network
from vmmr.registry.server import create_app

pytestmark = pytest.mark.usefixtures("tiny_builtin_model")

TYPES = {"Audi": "car", "BMW": "car", "Ford": "truck", "Kia": "bus"}
COLOURS = {"Audi": "Red", "BMW": "blue", "Ford": "green", "Kia": "yellow"}


def write_labelled_dataset(directory, makes, seed):
    """Write a colour dataset in which each make also has one type and one colour."""
    write_colour_dataset(directory, makes, images_per_class=30, seed=seed)
    rows = [
        f"{file.relative_to(directory)},{make},{TYPES[make]},{COLOURS[make]}"
        for make in makes
        for file in sorted((directory / make).iterdir())
    ]
    (directory / "labels.csv").write_text("\n".join(["path,make,type,Color", *rows]))
    return directory


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory, tiny_backbone):
    """A project whose two sources share only the make Audi."""
    directory = tmp_path_factory.mktemp("open-set")
    run_command(directory, "vmmr", "init", "project")
    project_root = directory / "project"
    for seed, (name, makes) in enumerate(
        {"web": ["Audi", "BMW", "Ford"], "camera": ["Audi", "Kia"]}.items()
    ):
        dataset_directory = write_labelled_dataset(directory / name, makes, seed)
        run_command(project_root, "vmmr", "data", "add", name, dataset_directory)
    with edit_params(project_root) as params:
        params["prepare"]["validation"] = 0.25
        experiments = {
            "zero-shot": {"recipe": "zero-shot"},
            "camera": {"sources": ["camera"]},
            "fusion": {},
            "closed": {"sources": ["web"], "classes": "own", "open_set": False},
            "types": {"level": "type"},
            "colours": {"level": "colour", "image_size": 48},
        }
        params["experiments"] = {
            name: values | {"backbone": tiny_backbone} for name, values in experiments.items()
        }
    run_stages(project_root)
    return project_root


@pytest.fixture
def project_root(trained_project, cli, tmp_path, monkeypatch):
    project_root = shutil.copytree(trained_project, tmp_path / "project")
    monkeypatch.chdir(project_root)
    return project_root


@pytest.fixture
def scores(cli, project_root):
    return {entry["name"]: entry for entry in json.loads(cli("compare", "--json"))["experiments"]}


def test_default_model_has_catalogue_and_learns_unshared_classes(scores):
    assert vmmr.load("fusion").classes == vmmr.load("zero-shot").classes == sorted(load_catalogue())
    assert vmmr.load("closed").classes == ["Audi", "BMW", "Ford"]
    assert scores["fusion"]["home_top1_all"] == scores["camera"]["home_top1_all"] == 1
    assert scores["fusion"]["tests"]["fusion"]["classes_scored"] == 1


def test_headline_scores_count_images_of_missing_classes(cli, scores, project_root):
    metrics = scores["closed"]["tests"]["camera"]
    assert metrics["top1"] == 1
    assert 0 < metrics["top1_all"] == metrics["class_coverage"] < 1
    assert scores["closed"]["unseen_top1_all"] == metrics["top1_all"]
    headline = f"{100 * metrics['top1_all']:.1f}"
    assert headline in cli("compare")
    assert f"<b>{headline}</b>" in (project_root / "reports/report.html").read_text()
    comparison = json.loads(cli("compare", "fusion", "closed", "--json"))["tests"]["camera"]
    assert comparison["top1"] == [1, metrics["top1_all"]]


def test_first_promotion_is_compared_with_builtin_model(cli, project_root):
    result = json.loads(cli("promote", "closed", "--json"))
    assert result["champion_before"] is None
    assert result["overall"]["verdict"] == "better"
    assert "closed-set model" in result["caveats"][0]


def test_one_prediction_uses_every_champion(cli, project_root, monkeypatch):
    for experiment in ("fusion", "types", "colours"):
        cli("promote", experiment)
    image_files = [project_root / f"data/raw/web/{make}/0.png" for make in ("Audi", "Ford")]
    expected_rows = [("Audi", "car", "red"), ("Ford", "truck", "green")]

    def get_attributes(rows):
        return [(row["make"], row["type"], row["colour"]) for row in rows]

    rows = list(csv.DictReader(cli("predict", *image_files, "--format", "csv").splitlines()))
    assert get_attributes(rows) == expected_rows
    assert rows[0]["make_confidence"] == rows[0]["confidence"]

    predictor = vmmr.load("champion")
    input_sizes = []
    compute_features = Network.compute_features

    def record_input_size(network, pixels):
        input_sizes.append(pixels.shape[1])
        return compute_features(network, pixels)

    monkeypatch.setattr(Network, "compute_features", record_input_size)
    rows = predictor.predict(map(Image.open, image_files))
    assert input_sizes == [32, 48]  # `fusion` and `types` share one pass
    assert get_attributes(rows) == expected_rows
    assert rows[1]["model"].startswith("Ford ")
    assert tuple(rows[0]["confidences"]) == ATTRIBUTES
    assert get_attributes(predictor.predict_groups(image_files * 2, "abab")) == expected_rows

    images = [base64.b64encode(file.read_bytes()).decode() for file in image_files]
    with TestClient(create_app(predictor)) as client:
        response = client.post("/invocations", json={"inputs": {"image": images}})
    assert get_attributes(response.json()["predictions"]) == expected_rows


def test_champion_reference_requires_promotion(project_root):
    with pytest.raises(vmmr.VmmrError, match="Level 'make' has no champion"):
        vmmr.load("champion")


def test_dataset_with_only_types_sets_level(cli, tmp_path, monkeypatch):
    directory = write_colour_dataset(tmp_path / "types", ["Audi", "BMW"], images_per_class=3)
    (directory / "Audi").rename(directory / "car")
    (directory / "BMW").rename(directory / "bus")
    assert "--level type" in cli("train", "--data", directory, "--out", "model", fails=True)
    cli("init", "project")
    monkeypatch.chdir(tmp_path / "project")
    cli("data", "add", "types", directory)
    with edit_params(tmp_path / "project") as params:
        assert params["fusion"]["level"] == "type"
