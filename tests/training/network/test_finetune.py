"""Training whole networks through the CLI."""

import json

import pytest
import torch
from safetensors.torch import load_file
from support.images import write_colour_dataset

import vmmr
from vmmr.models.network.device import select_device
from vmmr.models.network.model import Network
from vmmr.training.network.losses import ClassificationLoss


def load_weights(bundle_directory):
    return load_file(bundle_directory / "weights.safetensors")


@pytest.fixture
def epoch_log(monkeypatch):
    """For each epoch: the `classes` passed to the loss, and the `trainable` parameters' names."""
    epochs = []
    original_set_trainable = Network.set_trainable
    original_loss = ClassificationLoss.__call__

    def record_trainable(network, head_only):
        original_set_trainable(network, head_only)
        parameters = network.model.named_parameters()
        trainable = {name for name, parameter in parameters if parameter.requires_grad}
        epochs.append({"classes": set(), "trainable": trainable})

    def record_targets(criterion, logits, targets):
        epochs[-1]["classes"].update(targets.tolist())
        return original_loss(criterion, logits, targets)

    monkeypatch.setattr(Network, "set_trainable", record_trainable)
    monkeypatch.setattr(ClassificationLoss, "__call__", record_targets)
    return epochs


def test_network_learns_and_is_scored_on_known_classes(cli, train_bundle, tmp_path):
    train_bundle(epochs=20, batch_size=8)
    write_colour_dataset(tmp_path / "test", ["Audi", "BMW", "Kia"], images_per_class=5, seed=1)
    scores = json.loads(cli("evaluate", "test", "--model", "model", "--json"))
    assert [scores[key] for key in ("n", "n_unknown_class", "classes", "top1")] == [10, 5, 3, 1.0]


def test_seed_determines_weights(train_bundle, tmp_path):
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        pytest.skip("only CPU training is deterministic")
    weights = {}
    for name, seed in (("first", 0), ("repeated", 0), ("reseeded", 1)):
        train_bundle(name, epochs=1, seed=seed)
        weights[name] = (tmp_path / name / "weights.safetensors").read_bytes()
    assert weights["first"] == weights["repeated"] != weights["reseeded"]


@pytest.mark.parametrize(("backbone", "image_size"), [("test_vit", 48), ("inception_v3", 75)])
def test_architecture_trains_and_reloads(train_bundle, tmp_path, backbone, image_size):
    train_bundle(backbone=backbone, image_size=image_size, epochs=1)
    (row,) = vmmr.load(tmp_path / "model").predict(tmp_path / "images/Audi/0.png")
    assert sum(entry["confidence"] for entry in row["top"]) == pytest.approx(1, abs=1e-4)


def test_diverged_training_writes_no_bundle(train_bundle, tmp_path):
    assert "Lower learning_rate" in train_bundle(learning_rate=1e30, fails=True)
    assert not (tmp_path / "model").exists()


def test_training_never_overwrites_non_bundle_directory(train_bundle, tmp_path):
    assert "something other than a bundle" in train_bundle("images", fails=True)
    assert (tmp_path / "images/Audi/0.png").exists()


def test_paper_recipe_uses_native_image_size(cli, tmp_path):
    write_colour_dataset(tmp_path / "images", images_per_class=2)
    options = ["-S", "backbone=inception_v3.tv_in1k", "-S", "pretrained=false", "-S", "epochs=2"]
    cli("train", "--recipe", "paper", "--data", "images", "--out", "model", *options)
    predictor = vmmr.load(tmp_path / "model")
    assert (predictor.card.preprocessing.size, predictor.card.best_epoch) == (299, 2)
    assert predictor.predict(tmp_path / "images/Audi/0.png")[0]["label"] in predictor.classes


def test_head_epochs_freeze_backbone_until_last_epoch(train_bundle, epoch_log):
    train_bundle(epochs=2, head_epochs=5)
    first_epoch, last_epoch = epoch_log
    assert first_epoch["trainable"] == {"fc.weight", "fc.bias"}
    assert "conv1.0.weight" in last_epoch["trainable"]


def test_warm_start_keeps_parent_weights_and_adds_classes_progressively(
    train_bundle, tmp_path, epoch_log
):
    write_colour_dataset(tmp_path / "parent_images", ["BMW", "Kia"])
    write_colour_dataset(tmp_path / "images", ["Kia"], seed=1)
    train_bundle("parent", dataset="parent_images", epochs=1)
    epoch_log.clear()
    train_bundle(
        "child",
        options=["--weights-from", "parent"],
        epochs=3,
        progressive=1,
        learning_rate=1e-12,
        optimiser="sgd",
    )
    parent_classes = [1, 3]  # BMW and Kia, among Audi, BMW, Ford and Kia
    first_classes, second_classes, third_classes = (epoch["classes"] for epoch in epoch_log)
    assert set(parent_classes) < first_classes
    assert len(first_classes) == 3
    assert second_classes == third_classes == {0, 1, 2, 3}
    parent_weights = load_weights(tmp_path / "parent")
    child_weights = load_weights(tmp_path / "child")
    assert torch.allclose(child_weights["fc.weight"][parent_classes], parent_weights["fc.weight"])
    assert torch.allclose(child_weights["conv1.0.weight"], parent_weights["conv1.0.weight"])
    assert vmmr.load(tmp_path / "child").card.best_epoch > 1


def test_all_training_options_combine_reproducibly(train_bundle, tmp_path):
    train_bundle("parent", epochs=1)
    options = ["--weights-from", "parent", "--order-from", "parent"]
    overrides = {
        "optimiser": "sgd",
        "schedule": "step",
        "head_epochs": 1,
        "augmentation": "paper",
        "loss": "focal",
        "weighting": "log",
        "logit_adjustment": 0.5,
        "sampling": "balanced",
        "progressive": 1,
        "order": "hardest",
        "averaging": 0.9,
        "epochs": 3,
    }
    for name in ("first", "repeated"):
        train_bundle(name, options=options, **overrides)
    first_head, repeated_head, parent_head = (
        load_weights(tmp_path / name)["fc.weight"] for name in ("first", "repeated", "parent")
    )
    tolerance = 0 if select_device().type == "cpu" else 1e-2
    assert torch.allclose(first_head, repeated_head, atol=tolerance)
    assert not torch.equal(first_head, parent_head)


def test_training_stops_early_without_validation_improvement(train_bundle, epoch_log):
    train_bundle(epochs=60, patience=2, averaging=0.99)
    assert 3 <= len(epoch_log) < 20


def test_warm_start_rejects_different_backbone(train_bundle):
    train_bundle("parent", backbone="test_vit", epochs=1)
    error = train_bundle(options=["--weights-from", "parent"], fails=True)
    assert "Cannot initialise test_resnet from" in error
