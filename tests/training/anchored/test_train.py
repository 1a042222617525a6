"""Training, extending and loading anchored models, mostly through the CLI."""

import json
import shutil
import sys

import pytest
import safetensors.torch
import torch
from support.commands import run_command
from support.images import write_colour_dataset

import vmmr
from vmmr.data.image_record import ImageRecord
from vmmr.models.anchored.backbone import FrozenBackbone

# A None in `sys.modules` makes the import fail.
MINIMAL_PREDICT_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["transformers", "tokenizers", "mlflow", "dvc"]))
import vmmr
print(vmmr.load("model").predict("images/BMW/0.png")[0]["label"])
"""


@pytest.fixture
def train_bundle(cli, tmp_path, tiny_backbone):
    """A function that trains on the colour dataset in `images`, and returns the bundle's path."""
    write_colour_dataset(tmp_path / "images", images_per_class=20)

    def run_training(*options, name="model"):
        cli("train", "--data", "images", "--out", name, "-S", f"backbone={tiny_backbone}", *options)
        return tmp_path / name

    return run_training


def evaluate_top1(cli, dataset_directory, model="model"):
    return json.loads(cli("evaluate", dataset_directory, "--model", model, "--json"))["top1"]


@pytest.mark.parametrize(
    "options", [(), ("-S", "backbone=resnet18.a1_in1k", "-S", "image_size=32")]
)
def test_default_recipe_learns_with_or_without_text_encoder(cli, train_bundle, tmp_path, options):
    assert vmmr.load(train_bundle(*options)).card.settings["recipe"] == "robust"
    assert evaluate_top1(cli, write_colour_dataset(tmp_path / "test", seed=1)) == 1
    assert vmmr.load("model").predict("test/Audi/0.png")[0]["reason"] is None


def test_bundle_predicts_offline_without_cache_or_text_encoder(train_bundle, tmp_path, monkeypatch):
    train_bundle()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("VMMR_CACHE", str(tmp_path / "empty"))
    assert run_command(tmp_path, sys.executable, "-c", MINIMAL_PREDICT_SCRIPT).stdout == "BMW\n"


def test_feature_cache_is_keyed_by_content_and_image_size(tiny_backbone, tmp_path):
    files = sorted(write_colour_dataset(tmp_path, images_per_class=2, seed=7).glob("*/*"))
    records = [ImageRecord(tmp_path, str(file), sha256=str(file)) for file in files]
    moved_records = [ImageRecord(tmp_path, "missing", record.sha256) for record in records]
    features = FrozenBackbone.from_pretrained(tiny_backbone, None).compute_features(records)
    reloaded_backbone = FrozenBackbone.from_pretrained(tiny_backbone, None)
    assert torch.equal(reloaded_backbone.compute_features(moved_records[::-1]), features.flip(0))
    resized_features = FrozenBackbone.from_pretrained(tiny_backbone, 48).compute_features(records)
    assert not torch.equal(resized_features, features)


def test_interpolation_blends_original_and_finetuned_weights(cli, train_bundle, tmp_path):
    def train_layer_weight(name, *options):
        weights_file = train_bundle(*options, name=name) / "weights.safetensors"
        return safetensors.torch.load_file(weights_file)["blocks.0.mlp.fc1.weight"].float()

    options = ("--recipe", "robust-finetune", "-S", "learning_rate=1e-2", "-S", "epochs=1")
    original = train_layer_weight("original")
    interpolated = train_layer_weight("interpolated", *options)
    finetuned = train_layer_weight("finetuned", *options, "-S", "interpolation=1")
    assert (finetuned - original).abs().max() > 5e-3
    assert torch.allclose(interpolated, (original + finetuned) / 2, atol=1e-3)
    test_directory = write_colour_dataset(tmp_path / "test", seed=1)
    assert evaluate_top1(cli, test_directory, "interpolated") == 1


@pytest.mark.parametrize(("open_set", "class_count"), [("false", 4), ("true", 297)])
def test_add_class_learns_from_three_images(cli, train_bundle, tmp_path, open_set, class_count):
    train_bundle("-S", f"open_set={open_set}")
    write_colour_dataset(tmp_path / "new", ["Kia"], images_per_class=3)
    cli("add-class", "KIA", "new", "--model", "model", "--out", "extended")
    assert len(vmmr.load("extended").classes) == class_count
    write_colour_dataset(tmp_path / "test", ["Audi", "BMW", "Ford", "Kia"], seed=1)
    assert evaluate_top1(cli, "test", "extended") == 1


def test_add_class_rejects_existing_class_without_images(cli, train_bundle):
    train_bundle()
    error = cli("add-class", "bmw", "--model", "model", "--out", "model", fails=True)
    assert "already has the class 'BMW'" in error


@pytest.mark.parametrize("filename", ["head.safetensors", "weights.safetensors", "bundle.json"])
def test_load_error_names_corrupt_or_missing_file(cli, train_bundle, filename):
    bundle_directory = train_bundle()
    shutil.copytree(bundle_directory, "incomplete", ignore=shutil.ignore_patterns(filename))
    truncated_file = bundle_directory / filename
    truncated_file.write_bytes(truncated_file.read_bytes()[:200])
    assert f"{filename} is corrupt" in cli("predict", "images", "--model", "model", fails=True)
    assert f"has no {filename}" in cli("predict", "images", "--model", "incomplete", fails=True)


def test_load_rejects_newer_format_version(cli, train_bundle):
    metadata_file = train_bundle() / "bundle.json"
    metadata = json.loads(metadata_file.read_text())
    metadata_file.write_text(json.dumps(metadata | {"format_version": 99}))
    assert "Upgrade vmmr" in cli("predict", "images", "--model", "model", fails=True)
