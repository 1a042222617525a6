"""The built-in zero-shot model, with its real backbone."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import vmmr
from vmmr.core.taxonomy.catalogue import load_catalogue
from vmmr.data.simulation.sample_dataset import write_sample
from vmmr.models.anchored.prompts import COLOUR_SHADES


@pytest.fixture(scope="module")
def car_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rendered")
    write_sample(directory, seed=0, image_count=40)
    return sorted(directory.glob("studio/**/*.jpg"))[::10]


@pytest.fixture(scope="module")
def predictor():
    return vmmr.load("zero-shot")


@pytest.mark.parametrize("level", ["make", "model", "type"])
def test_predict_without_project_returns_consistent_fields(cli, car_files, level):
    options = [] if level == "make" else ["--level", level]
    output = cli("predict", *car_files, "--format", "jsonl", *options)
    for row in map(json.loads, output.splitlines()):
        assert row["label"] == row[level] == row["top"][0]["label"]
        (entry,) = [entry for entry in load_catalogue()[row["make"]] if entry.model == row["model"]]
        assert row["type"] in entry.types
        assert row["confidences"][level] == pytest.approx(row["confidence"], abs=1e-3)
        assert row["colour"] in COLOUR_SHADES


def test_non_vehicle_is_unknown_but_keeps_label(predictor, car_files):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    for row in predictor.predict([noise, Image.new("RGB", (64, 64), "skyblue")]):
        assert (row["unknown"], row["reason"]) == (True, "not a vehicle")
        assert row["label"] in predictor.classes
        assert row["make"] is row["colour"] is row["confidences"]["make"] is None
    reasons = [row["reason"] for row in predictor.predict(car_files, unsure_below=0)]
    assert reasons == [None] * len(car_files)
    assert {row["reason"] for row in predictor.predict(car_files, unsure_below=1)} == {"unsure"}


def test_prediction_is_independent_of_batch(predictor, car_files):
    for car_file, batched_row in zip(car_files, predictor.predict(car_files), strict=True):
        (single_row,) = predictor.predict(car_file)
        assert single_row["label"] == batched_row["label"]
        assert single_row["confidence"] == pytest.approx(batched_row["confidence"], abs=0.005)


def test_predict_uses_custom_class_list(cli, car_files, tmp_path):
    (tmp_path / "classes.txt").write_text("Car\nbus\n=giraffe\n")
    options = ["--classes", "classes.txt", "--level", "class", "--format", "csv"]
    rows = list(csv.DictReader(cli("predict", *car_files, *options).splitlines()))
    assert [row["label"] for row in rows] == ["Car"] * len(car_files)
    assert "=giraffe" in rows[0]["top"]


def test_class_list_is_grouped_by_level():
    names = ["VW Golf", "volkswagen_polo", "Ford Focus"]
    assert vmmr.load("zero-shot", classes=names).classes == ["Ford", "Volkswagen"]
    models = vmmr.load("zero-shot", classes=names, level="model").classes
    assert models == ["Ford Focus", "Volkswagen Golf", "Volkswagen Polo"]


def test_make_accuracy_and_calibration_on_real_photos(cli, real_photos):
    scores = json.loads(cli("evaluate", real_photos / "commons", "--json"))
    assert scores["n"] > 400
    assert scores["top1"] > 0.87
    assert scores["ece"] < 0.06


def test_vehicle_check_separates_real_cars_from_background(predictor, real_photos):
    def compute_vehicle_fraction(class_name):
        rows = predictor.predict(sorted((real_photos / "onroad" / class_name).iterdir())[::3])
        return np.mean([row["reason"] != "not a vehicle" for row in rows])

    assert compute_vehicle_fraction("car") > 0.9
    assert compute_vehicle_fraction("background") < 0.1


def test_add_class_by_name_recognises_real_make(cli, real_photos, tmp_path):
    (tmp_path / "dataset").mkdir()
    for name in ("VW Golf", "Merc C"):
        (tmp_path / "dataset" / name).symlink_to(real_photos / "frontal" / name)
    cli("train", "--data", "dataset", "--out", "model")
    cli("add-class", "Land Rover", "--model", "model", "--out", "model")
    rows = vmmr.load("model").predict(sorted((real_photos / "frontal/RR Evoque").iterdir()))
    assert np.mean([row["label"] == "Land Rover" for row in rows]) > 0.9


def test_street_scenes_are_unknown_and_single_vehicles_are_not(predictor, real_photos):
    scene_rows = predictor.predict(sorted((real_photos / "frames/kitti").rglob("*.jpg"))[::4])
    assert np.mean([row["reason"] == "several vehicles" for row in scene_rows]) >= 0.9
    vehicle_rows = predictor.predict(sorted((real_photos / "commons").rglob("*.jpg"))[::10])
    assert np.mean([row["reason"] == "several vehicles" for row in vehicle_rows]) < 0.03


def test_colour_accuracy_on_real_camera(cli, real_photos):
    scores = json.loads(cli("evaluate", real_photos / "overpass", "--level", "colour", "--json"))
    assert scores["top1_all"] > 0.9
