import json
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from support.commands import run_command

import vmmr

# Runs the CLI in a process in which importing any training dependency fails.
MINIMAL_IMPORTS_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "sklearn", "mlflow", "dvc"]))
from vmmr.cli import main
main()
"""
CLASSES = ["background", "bus/left", "bus/right", "car/left", "car/right", "truck/left"]
IMAGES_PER_CLASS = 14


def write_shape_dataset(directory, seed, classes=CLASSES):
    """Write noisy images in which the shape encodes the type, and its position the viewpoint."""
    rng = np.random.default_rng(seed)
    for class_path in classes:
        vehicle_type, _, view = class_path.partition("/")
        (directory / class_path).mkdir(parents=True)
        for index in range(IMAGES_PER_CLASS):
            image = Image.fromarray(rng.integers(60, size=(60, 120), dtype=np.uint8))
            left = rng.uniform(5, 12) + (58 if view == "right" else 0)
            canvas = ImageDraw.Draw(image)
            shapes = {"bus": canvas.rectangle, "car": canvas.ellipse, "truck": canvas.line}
            if draw_shape := shapes.get(vehicle_type):
                draw_shape((left, 10, left + 44, 50), fill=255, width=9)
            image.save(directory / class_path / f"{index}.png")


def evaluate_model(cli):
    return json.loads(cli("evaluate", "unseen", "--model", "model", "--json"))


@pytest.fixture
def train_model(cli, tmp_path):
    """A function that trains the bundle `model`. The datasets `shapes` and `unseen` exist."""
    write_shape_dataset(tmp_path / "shapes", seed=0)
    write_shape_dataset(tmp_path / "unseen", seed=1)

    def run_training(level="type-view", dataset="shapes", fails=False, **overrides):
        arguments = ["--recipe", "boosting", "--data", dataset, "--level", level, "--out", "model"]
        for key, value in {"copies": 5, **overrides}.items():
            arguments += ["-S", f"{key}={value}"]
        return cli("train", *arguments, fails=fails)

    return run_training


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"approach": "per-type"},
        {"weak_learner": "kernel", "framing": "squash"},
        {"weak_learner": "stump", "votes": 1},
        {"algorithm": "samme-r", "weak_learner": "tree", "rounds": 20},
    ],
)
def test_boosting_learns_types_and_views(cli, train_model, overrides):
    train_model(**overrides)
    assert vmmr.load("model").classes == [name.replace("/", " ") for name in CLASSES]
    assert evaluate_model(cli)["top1"] > 0.9


def test_flipped_images_train_mirrored_view(train_model, tmp_path):
    for image_file in sorted((tmp_path / "shapes/car/right").iterdir())[1:]:
        image_file.unlink()
    train_model(votes=1)
    predictions = vmmr.load("model").predict(sorted((tmp_path / "unseen/car/right").iterdir()))
    assert {prediction["label"] for prediction in predictions} == {"car right"}


def test_label_merges_apply_to_evaluation(cli, train_model):
    train_model(views=15, big_vehicles="true")
    assert vmmr.load("model").classes == ["background", "big-vehicle side", "car left", "car right"]
    assert evaluate_model(cli)["n"] == len(CLASSES) * IMAGES_PER_CLASS


def test_type_model_predicts_without_torch_or_pickle(train_model, tmp_path):
    train_model(level="type")
    image_files = ["unseen/bus/right/0.png", "unseen/background/0.png"]
    arguments = ["predict", "--model", "model", *image_files, "--format", "jsonl"]
    process = run_command(tmp_path, sys.executable, "-c", MINIMAL_IMPORTS_SCRIPT, *arguments)
    bus, background = map(json.loads, process.stdout.splitlines())
    assert (bus["label"], bus["unknown"]) == ("bus", False)
    assert background["reason"] == "not a vehicle"
    assert {file.suffix for file in (tmp_path / "model").iterdir()} == {".json", ".safetensors"}


def test_prediction_is_independent_of_batch(train_model, tmp_path):
    train_model()
    predictor = vmmr.load("model")
    image_files = sorted(tmp_path.glob("unseen/car/*/*"))
    batched = predictor.predict(image_files)[-1]
    single = predictor.predict(image_files[-1])[0]
    assert batched["confidence"] == pytest.approx(single["confidence"], abs=1e-5)


def test_per_type_approach_requires_background_class(train_model, tmp_path):
    write_shape_dataset(tmp_path / "vehicles", seed=2, classes=CLASSES[1:])
    error_message = train_model(dataset="vehicles", approach="per-type", fails=True)
    assert "images with no vehicle" in error_message


def test_predict_reports_corrupt_weights_file(cli, train_model, tmp_path):
    train_model()
    (tmp_path / "model/weights.safetensors").write_bytes(b"truncated")
    error_message = cli("predict", "unseen", "--model", "model", fails=True)
    assert "weights.safetensors is corrupt" in error_message
