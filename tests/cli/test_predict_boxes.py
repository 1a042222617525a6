"""`vmmr predict --boxes`: bounding boxes and tracks in whole camera frames."""

import json

import numpy as np
import pytest
from PIL import Image
from support.datasets import write_file

import vmmr

BOXES = {"Audi": [0, 0, 32, 32], "BMW": [32, 0, 64, 32], "Ford": [64, 0, 96, 32]}


@pytest.fixture
def frames(trained_bundle, tmp_path):
    """Three frames in `frames/`. Each shows one training image per make, at `BOXES`."""
    (tmp_path / "frames").mkdir()
    for index in range(3):
        crops = [np.asarray(Image.open(f"photos/{make}/{index}.png")) for make in BOXES]
        Image.fromarray(np.hstack(crops)).save(f"frames/{index}.png")


def format_box(make):
    return ",".join(map(str, BOXES[make]))


def write_box_table(directory, header, rows):
    write_file(directory / "boxes.csv", "\n".join([header, *rows]))


def run_predict(cli, *arguments):
    output = cli("predict", *arguments, "--model", "model", "--format", "jsonl")
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize(
    ("table_path", "path_arguments"),
    [
        ("frames/0.png", []),
        ("Frames\\0.PNG", []),
        ("0.png", ["frames"]),
        ("frames/0.png", ["frames"]),
        ("C:\\clips\\0.png", ["frames/0.png"]),
    ],
)
def test_box_prediction_equals_crop_prediction(cli, frames, tmp_path, table_path, path_arguments):
    rows = [f"{table_path},{format_box(make)}" for make in BOXES]
    write_box_table(tmp_path, "path,x1,y1,x2,y2", rows)
    box_predictions = run_predict(cli, *path_arguments, "--boxes", "boxes.csv")
    crop_predictions = run_predict(cli, *(f"photos/{make}/0.png" for make in BOXES))
    assert [row["box"] for row in box_predictions] == list(BOXES.values())
    assert [row["top"] for row in box_predictions] == [row["top"] for row in crop_predictions]


def test_invalid_box_or_missing_frame_fails_only_its_row(cli, frames, tmp_path):
    rows = ["frames/0.png,500,0,532,32", "frames/9.png,0,0,32,32", "frames/0.png,0,0,32,32"]
    write_box_table(tmp_path, "path,x1,y1,x2,y2", rows)
    out_of_bounds, missing_frame, valid = run_predict(cli, "--boxes", "boxes.csv")
    assert "outside the image" in out_of_bounds["error"]
    assert "No such file" in missing_frame["error"]
    assert valid["label"] == "Audi"


def test_track_prediction_is_mean_of_its_frames(cli, frames, tmp_path):
    detections = [("007", 0, "Audi"), ("8", 0, "Ford"), ("007", 1, "BMW"), ("007", 2, "Audi")]
    rows = [f"frames/{frame}.png,{format_box(make)},{track}" for track, frame, make in detections]
    write_box_table(tmp_path, "Frame,x1,y1,x2,y2,Track ID", [*rows, "missing.png,0,0,9,9,8"])
    audi_track, ford_track = run_predict(cli, "--boxes", "boxes.csv", "--group-by", "track_id")
    assert (audi_track["group"], audi_track["images"], audi_track["label"]) == ("007", 3, "Audi")
    assert (ford_track["label"], ford_track["images"], ford_track["unreadable"]) == ("Ford", 2, 1)

    box_predictions = run_predict(cli, "--boxes", "boxes.csv")
    audi_confidences = [
        entry["confidence"]
        for index in (0, 2, 3)
        for entry in box_predictions[index]["top"]
        if entry["label"] == "Audi"
    ]
    assert audi_track["confidence"] == pytest.approx(np.mean(audi_confidences), abs=1e-5)

    crops = [vmmr.Crop(f"frames/{frame}.png", BOXES[make]) for _, frame, make in detections]
    track_ids = [track for track, _, _ in detections]
    api_prediction, _ = vmmr.load("model").predict_groups(crops, track_ids)
    assert api_prediction == audi_track


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--boxes", "boxes.csv", "--group-by", "plate"], "a 'plate' column"),
        (["--boxes", "boxes.csv"], "has no box"),
        (["--group-by", "track", "a.jpg"], "Add --boxes TABLE"),
        ([], "Pass an image"),
    ],
)
def test_predict_rejects_incomplete_input(cli, tmp_path, arguments, message):
    write_box_table(tmp_path, "path,track", ["a.jpg,1"])
    assert message in cli("predict", *arguments, fails=True)
