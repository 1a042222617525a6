"""Interrupted training resumes from its last epoch, and gives the same weights."""

import json
import re
import shutil
import signal

import pytest
from support.commands import edit_params, interrupt_command, run_command
from support.images import write_colour_dataset, write_image

from vmmr.core.bundle import compute_bundle_hash
from vmmr.training.network import loop

SMALL_NETWORK = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "batch_size": 8}
RECIPES = {
    "averaged": SMALL_NETWORK | {"recipe": "finetune", "epochs": 4},
    "head first": SMALL_NETWORK
    | {"recipe": "paper", "epochs": 4, "head_epochs": 1, "step_epochs": 2},
    "interrupted in head-only epochs": SMALL_NETWORK
    | {"recipe": "paper", "epochs": 4, "head_epochs": 2},
    "progressive": SMALL_NETWORK | {"recipe": "quick", "epochs": 4, "progressive": 1},
}


@pytest.fixture(autouse=True)
def cpu_and_dataset(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    write_colour_dataset(tmp_path / "photos", images_per_class=20)


def build_train_arguments(bundle_name, config):
    options = [part for key, value in config.items() for part in ("-S", f"{key}={value}")]
    return ["train", "--data", "photos", "--out", bundle_name, *options]


@pytest.fixture
def train(cli, monkeypatch):
    """A function that trains and returns the epochs that ran, up to Ctrl-C at `interrupt_after`."""

    def run_training(bundle_name, config, interrupt_after=None):
        epochs = []

        def record_epoch(message):
            epochs.extend(map(int, re.findall(r"^Epoch (\d+)", message)))
            if interrupt_after in epochs:
                raise KeyboardInterrupt

        monkeypatch.setattr(loop, "log_info", record_epoch)
        cli(*build_train_arguments(bundle_name, config), fails=bool(interrupt_after))
        return epochs

    return run_training


@pytest.mark.parametrize("name", [*RECIPES, "robust-finetune"])
def test_resumed_training_gives_identical_weights(train, tmp_path, name, tiny_backbone):
    config = RECIPES.get(name, {"recipe": name, "backbone": tiny_backbone, "epochs": 4})
    train("uninterrupted", config)
    train("resumed", config, interrupt_after=2)
    assert train("resumed", config) == [3, 4]
    files = (
        tmp_path / bundle_name / "weights.safetensors"
        for bundle_name in ("uninterrupted", "resumed")
    )
    assert len({file.read_bytes() for file in files}) == 1
    assert not [*tmp_path.glob(".*checkpoint")]


@pytest.mark.parametrize("change", ["setting", "image", "label", "truncated", "zeroed"])
def test_stale_or_corrupt_checkpoint_is_ignored(train, tmp_path, change):
    config = RECIPES["averaged"]
    train("model", config, interrupt_after=2)
    (checkpoint,) = tmp_path.glob(".*checkpoint")
    content = checkpoint.read_bytes()
    match change:
        case "setting":
            config = config | {"weight_decay": 0.06}
        case "image":
            write_image(tmp_path / "photos/BMW/0.png")
        case "label":
            (tmp_path / "photos/BMW/0.png").rename(tmp_path / "photos/Audi/moved.png")
        case "truncated":
            checkpoint.write_bytes(content[: len(content) // 2])
        case "zeroed":
            checkpoint.write_bytes(content[:-5000] + bytes(5000))
    assert train("model", config) == [1, 2, 3, 4]


def test_ddp_workers_exit_with_the_command_and_resume(tmp_path):
    config = RECIPES["averaged"] | {"processes": 2, "epochs": 12, "patience": 0}
    run_command(tmp_path, "vmmr", *build_train_arguments("uninterrupted", config))
    command = ["vmmr", *build_train_arguments("resumed", config)]
    interrupt_command(tmp_path, *command, pattern="Epoch 2/", signal_number=signal.SIGKILL)
    assert not (tmp_path / "resumed").exists()
    assert "Resuming after epoch" in run_command(tmp_path, *command).stderr
    assert compute_bundle_hash(tmp_path / "resumed") == compute_bundle_hash(
        tmp_path / "uninterrupted"
    )


def test_dvc_repro_resumes_after_each_signal(sample_copy, tmp_path):
    with edit_params(sample_copy) as params:
        params["experiments"]["studio"]["epochs"] = 6
    uninterrupted = shutil.copytree(sample_copy, tmp_path / "uninterrupted")
    command = ("dvc", "repro", "evaluate@studio")
    output = ""
    run_command(uninterrupted, "vmmr", "stage", "train", "studio")
    for signal_number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        output += interrupt_command(
            sample_copy, *command, pattern="^Epoch", signal_number=signal_number
        )
    output += run_command(sample_copy, *command).stderr
    assert output.count("Resuming") == 3 and "Traceback" not in output
    assert output.count("Epoch 1/") == 1
    assert (
        len(
            {
                compute_bundle_hash(project_root / "build/models/studio")
                for project_root in (sample_copy, uninterrupted)
            }
        )
        == 1
    )
    history = json.loads((sample_copy / "build/history/studio.json").read_bytes())
    assert [entry["epoch"] for entry in history] == [*range(1, 7)]
    assert not [*sample_copy.glob("build/checkpoints/*")]
