"""`vmmr data prevention`: extracting crops from drives, and reading their manual labels."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from support.datasets import write_drive, write_file
from support.images import COLOURS

DETECTIONS_PATH = "processed_data/detection_camera1/detections_tracked.txt"


@pytest.fixture
def labels_file(cli, tmp_path):
    """The unlabelled table of the crops from one drive with two cameras."""
    for camera in (1, 2):
        write_drive(tmp_path / "drives/RECORD1/DRIVE2", camera)
    cli("data", "prevention", "drives", "--out", "crops")
    return tmp_path / "crops/labels.csv"


def read_rows(labels_file):
    with labels_file.open(encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def write_labels(labels_file, labels_by_row):
    """Enter a make and a model by row index, and save the table as a spreadsheet would."""
    rows = read_rows(labels_file)
    for index, (make, model) in labels_by_row.items():
        rows[index] |= {"make": make, "model": model}
    with labels_file.open("w", encoding="utf-8-sig", newline="") as stream:
        writer = csv.DictWriter(stream, rows[0], delimiter=";")
        writer.writeheader()
        writer.writerows(rows)


def test_crops_come_from_expected_frames_of_each_track(labels_file):
    rows = read_rows(labels_file)
    assert [row["view"] for row in rows] == ["rear"] * 6 + ["front"] * 6
    assert [row["frame"] for row in rows[:3]] == ["0", "6", "11"]
    assert len({row["group"] for row in rows}) == 4
    makes_by_track = {"7": "Audi", "8": "BMW"}
    for row in rows:
        expected_colour = COLOURS[makes_by_track[row["group"][-1]]]
        pixels = np.asarray(Image.open(labels_file.parent / row["path"]), float)
        assert np.abs(pixels - expected_colour).mean() < 10  # an adjacent frame would give 16


def test_labelled_table_provides_makes_and_models_per_track(cli, labels_file):
    write_labels(labels_file, {1: ("Audi", "A4"), 2: ("audi", ""), 6: ("VW", "")})
    description = json.loads(cli("data", "inspect", "crops", "--json"))
    assert description["format"] == "prevention"
    assert description["groups"] == 2
    assert description["skipped"] == []
    assert description["classes"]["make"] == {"Audi": 3, "Volkswagen": 3}
    assert description["classes"]["model"] == {"Audi A4": 3}
    assert description["classes"]["view"] == {"front": 3, "rear": 3}


@pytest.mark.parametrize(
    ("labels_by_row", "message"),
    [
        ({}, "has no make labels yet"),
        ({0: ("Audi", ""), 1: ("BMW", "")}, "is both Audi and BMW"),
        ({0: ("", "Golf")}, "Fill in its make"),
    ],
)
def test_inspect_rejects_incomplete_or_conflicting_labels(cli, labels_file, labels_by_row, message):
    write_labels(labels_file, labels_by_row)
    assert message in cli("data", "inspect", "crops", fails=True)


def test_prevention_does_not_overwrite_existing_output(cli, labels_file):
    error = cli("data", "prevention", "drives", "--out", "crops", fails=True)
    assert "not an empty directory" in error


def test_model_predictions_are_marked_and_not_read_as_labels(cli, trained_bundle, tmp_path):
    drive_directory = write_drive(tmp_path / "drive")
    cli("data", "prevention", drive_directory, "--out", "crops", "--model", "model")
    rows = read_rows(tmp_path / "crops/labels.csv")
    assert {(row["make"], row["model_labelled_by"]) for row in rows} == {("", "model")}
    assert {row["model_labelled_make"] for row in rows} <= {"", "Audi", "BMW", "Ford"}
    assert "never count as labels" in cli("data", "inspect", "crops", fails=True)


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("video_camera1.mp4", "", "Cannot read"),
        (DETECTIONS_PATH, "0 1 car", "line 1 is"),
        (DETECTIONS_PATH, "99 1 3 9 9 80 80", "only 12"),
    ],
)
def test_prevention_rejects_corrupt_drive_without_output(cli, tmp_path, path, content, message):
    write_file(write_drive(tmp_path / "drive") / path, content)
    assert message in cli("data", "prevention", "drive", "--out", "crops", fails=True)
    assert not (tmp_path / "crops").exists()
