"""`vmmr predict`, `vmmr evaluate` and `Predictor.predict` on whole images."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from support.images import write_colour_dataset

import vmmr


@pytest.fixture
def ford_file(trained_bundle, tmp_path):
    """A training image of the class Ford."""
    return tmp_path / "photos/Ford/0.png"


def test_predictor_accepts_paths_bytes_pil_images_and_arrays(ford_file):
    with Image.open(ford_file) as image:
        inputs = [ford_file, ford_file.read_bytes(), image, np.asarray(image)]
        predictions = vmmr.load("model").predict(inputs)
    assert [row["path"] for row in predictions] == [str(ford_file), None, None, None]
    results = {(row["label"], row["confidence"]) for row in predictions}
    assert results == {("Ford", predictions[0]["confidence"])}


def test_predict_returns_unlabelled_row_for_unreadable_image(cli, ford_file, tmp_path):
    (tmp_path / "empty.jpg").touch()
    output = cli("predict", "empty.jpg", ford_file, "--model", "model", "--format", "jsonl")
    unreadable, readable = map(json.loads, output.splitlines())
    assert unreadable["label"] is None
    assert (unreadable["unknown"], unreadable["reason"]) == (True, "unreadable")
    assert (readable["path"], readable["label"]) == (str(ford_file), "Ford")
    assert "No image" in cli("predict", "empty.jpg", "--model", "model", fails=True)


def test_predict_escapes_markup_and_formulas_in_filenames(cli, ford_file, tmp_path):
    filename = "=1+1 [bold].png"
    ford_file.rename(tmp_path / filename)
    assert filename in cli("predict", filename, "--model", "model")
    output = cli("predict", filename, "--model", "model", "--format", "csv")
    assert next(csv.DictReader(output.splitlines()))["path"] == f"'{filename}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--model", "modle"), "is not an experiment, a bundle directory or a models:/ URI"),
        (("--model", "photos"), "is not a bundle"),
        (("--model", "models:/vmmr-make@champion"), "no registry in"),
        (("--model", "model", "--level", "type"), "predicts at level 'make'"),
        (("--model", "model", "--classes", "x.txt"), "has a fixed set of classes"),
        (("--classes", "x.txt"), "x.txt is not a file"),
        (("missing.jpg",), "missing.jpg does not exist"),
    ],
)
def test_predict_rejects_invalid_arguments(cli, ford_file, arguments, message):
    assert message in cli("predict", ford_file, *arguments, fails=True)


def test_evaluate_counts_unknown_classes_and_skipped_images(cli, trained_bundle, tmp_path):
    write_colour_dataset(tmp_path / "street", ["Audi", "Kia"], images_per_class=3, seed=1)
    (tmp_path / "street/Audi/empty.jpg").touch()
    scores = json.loads(cli("evaluate", "street", "--model", "model", "--json"))
    assert (scores["n"], scores["n_unknown_class"], len(scores["skipped"])) == (3, 3, 1)
    assert scores["ece"] == pytest.approx(1 - scores["confidence_right"])
    assert (scores["top1"], scores["top1_all"], scores["class_coverage"]) == (1, 0.5, 0.5)
    assert "6 images scored" in cli("evaluate", "street", "--model", "model")


def test_evaluate_returns_null_metrics_without_known_classes(cli, trained_bundle, tmp_path):
    write_colour_dataset(tmp_path / "street", ["Kia"], images_per_class=3)
    scores = json.loads(cli("evaluate", "street", "--model", "model", "--json"))
    assert (scores["n"], scores["top1"], scores["ece"]) == (0, None, None)


def test_evaluate_excludes_images_that_model_has_seen(cli, trained_bundle, tmp_path):
    scores = json.loads(cli("evaluate", "photos", "--model", "model", "--json"))
    assert (scores["n_trained_on"], scores["n"], scores["top1_all"]) == (36, 0, None)
    write_colour_dataset(tmp_path / "photos", ["Kia"], images_per_class=3)
    cli("add-class", "Kia", "photos/Kia/0.png", "--model", "model", "--out", "model")
    scores = json.loads(cli("evaluate", "photos", "--model", "model", "--json"))
    assert (scores["n_trained_on"], scores["n"]) == (37, 2)


def test_stream_accepts_one_image(trained_bundle):
    predictor = vmmr.load("model")
    assert list(predictor.stream("photos/Audi/0.png")) == predictor.predict(["photos/Audi/0.png"])


@pytest.mark.parametrize(("group_count", "comparison"), [(1, "more"), (3, "fewer")])
def test_predict_groups_rejects_unequal_lengths(trained_bundle, group_count, comparison):
    with pytest.raises(
        vmmr.VmmrError, match=f"{group_count} identifiers, but there are {comparison}"
    ):
        vmmr.load("model").predict_groups(["photos/Audi/0.png"] * 2, range(group_count))


def test_bundle_loads_inside_unrelated_dvc_repository(trained_bundle, tmp_path):
    (tmp_path / "params.yaml").write_text("learning_rate: 0.1")
    (tmp_path / "dvc.yaml").write_text("stages: {train: {cmd: python train.py}}")
    assert vmmr.load("model").classes == ["Audi", "BMW", "Ford"]
