"""Full disks, truncated files, network failures and out-of-memory errors."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from support.commands import find_free_port, run_command, run_repro
from support.fork_server import SOCKET_VARIABLE
from support.images import write_colour_dataset

from vmmr.core.bundle import compute_bundle_hash
from vmmr.models.network.model import Network

TINY_NETWORK_OPTIONS = ["--recipe", "quick", "-S", "backbone=test_resnet", "-S", "pretrained=false"]
# The hub's client would wait for half a minute between its retries.
RUN_WITHOUT_RETRY_DELAYS = (
    "import time, vmmr.cli; time.sleep = lambda _: None; vmmr.cli.run_program()"
)


def read_all_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def truncate_files(*files):
    assert files
    for file in files:
        os.truncate(file, file.stat().st_size // 2)


def run_with_small_disk(directory, mount_point, size, *command):
    """Run `command` with a tmpfs of `size` at `mount_point`, and return its stderr."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("unprivileged mount namespaces are unavailable")
    mount_point.mkdir(exist_ok=True)
    script = f'unset {SOCKET_VARIABLE}; mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    return run_command(
        directory, "unshare", "-rm", "sh", "-c", script, mount_point, *command, fails=True
    ).stderr


@pytest.mark.parametrize("full_directory", ["build/checkpoints", "build/models"])
def test_training_reports_full_disk_and_recovers(sample_copy, full_directory):
    images, model_hash = (
        read_all_files(sample_copy / "data"),
        compute_bundle_hash(sample_copy / "build/models/studio"),
    )
    command = ("vmmr", "stage", "train", "studio")
    error = run_with_small_disk(sample_copy, sample_copy / full_directory, "1m", *command)
    assert (
        f"No space left on device: '{sample_copy / full_directory}/studio" in error
        and "Free" in error
    )
    assert ("Resuming after epoch 2" in run_command(sample_copy, *command).stderr) == (
        "models" in full_directory
    )
    assert compute_bundle_hash(sample_copy / "build/models/studio") == model_hash
    assert read_all_files(sample_copy / "data") == images


def test_tracking_reports_full_disk_and_recovers(sample_copy):
    (sample_copy / "mlflow.db").unlink()
    error = run_with_small_disk(sample_copy, sample_copy / "mlruns", "1m", "vmmr", "stage", "track")
    assert "No space left" in error and "ree some space" in error
    run_repro(sample_copy)
    run_command(sample_copy, "vmmr", "promote", "fusion")


@pytest.mark.parametrize("size", ["12k", "200k"])
def test_full_cache_disk_error_names_vmmr_cache(tmp_path, monkeypatch, size):
    write_colour_dataset(tmp_path / "photos")
    monkeypatch.setenv("VMMR_CACHE", str(tmp_path / "cache"))
    command = ("vmmr", "train", "--data", "photos", "--out", "model", *TINY_NETWORK_OPTIONS)
    assert "VMMR_CACHE" in run_with_small_disk(tmp_path, tmp_path / "cache", size, *command)


def test_data_add_changes_nothing_on_full_disk(cli, tmp_path):
    images = read_all_files(write_colour_dataset(tmp_path / "photos"))
    cli("init", "project")
    project_root, before = tmp_path / "project", read_all_files(tmp_path / "project")
    command = ("vmmr", "data", "add", "web", tmp_path / "photos")
    assert "Free some space" in run_with_small_disk(
        project_root, project_root / "data", "20k", *command
    )
    assert (read_all_files(tmp_path / "photos"), read_all_files(project_root)) == (images, before)


@pytest.mark.parametrize("has_frozen_backbone", [True, False])
def test_truncated_cache_is_rebuilt(cli, tmp_path, monkeypatch, tiny_backbone, has_frozen_backbone):
    monkeypatch.setenv("VMMR_CACHE", str(tmp_path / "cache"))
    recipe = ["-S", f"backbone={tiny_backbone}"] if has_frozen_backbone else TINY_NETWORK_OPTIONS
    command = ["train", "--data", write_colour_dataset(tmp_path / "photos"), *recipe, "--out"]
    cli(*command, "before")
    truncate_files(*read_all_files(tmp_path / "cache"))
    cli(*command, "after")
    assert compute_bundle_hash(tmp_path / "after") == compute_bundle_hash(tmp_path / "before")


def test_truncated_outputs_are_reported_and_restored(sample_copy, cli, monkeypatch):
    monkeypatch.chdir(sample_copy)
    image_file, bundle_directory = (
        next(Path("data/sample/dashcam/images").iterdir()),
        Path("build/models/fusion"),
    )
    model_hash, temporary_directory = (
        compute_bundle_hash(bundle_directory),
        Path("build/models/.vmmr-tmp-left"),
    )
    temporary_directory.mkdir()
    os.utime(temporary_directory, (0, time.time() - 10**6))
    for file, command in {
        bundle_directory / "weights.safetensors": ["predict", image_file, "--model", "fusion"],
        bundle_directory / "bundle.json": ["predict", image_file, "--model", "fusion"],
        Path("build/prepare/manifest.parquet"): ["stage", "fusion"],
    }.items():
        truncate_files(file)
        error = cli(*command, fails=True)
        assert "corrupt" in error and file.name in error
    truncate_files(Path("build/evaluation/studio/scores.json"))
    assert "dvc repro" in cli("promote", "studio", fails=True)
    Path("dvc.lock").unlink()  # the documented fix for a corrupt lock file
    assert run_repro(sample_copy) == set()
    assert compute_bundle_hash(bundle_directory) == model_hash and not temporary_directory.exists()


def test_corrupt_database_is_reported(sample_copy):
    truncate_files(sample_copy / "mlflow.db")
    assert "move it away" in run_command(sample_copy, "dvc", "repro", fails=True).stderr


@pytest.mark.parametrize("recipe", ["robust", "quick"])
def test_backbone_download_error_names_the_network(tmp_path, monkeypatch, recipe):
    write_colour_dataset(tmp_path / "photos")
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{find_free_port()}")
    for name in ("HF_HOME", "HF_HUB_CACHE", "VMMR_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / "empty"))
    command = ("train", "--data", "photos", "--out", "model", "--recipe", recipe)
    error = run_command(
        tmp_path, sys.executable, "-c", RUN_WITHOUT_RETRY_DELAYS, *command, fails=True
    ).stderr.rpartition("Error: Cannot")[2]
    assert "network" in error and "huggingface.co" in error


def test_training_oom_error_names_batch_size(cli, tmp_path, monkeypatch):
    """A real allocation fails: on the GPU if there is one, and otherwise on the CPU."""
    forward = Network.forward

    def allocate_and_forward(network, images):
        torch.empty(2**50 * network.training, device=network.device)
        return forward(network, images)

    monkeypatch.setattr(Network, "forward", allocate_and_forward)
    error = cli(
        "train",
        "--data",
        write_colour_dataset(tmp_path / "a"),
        "--out",
        "b",
        *TINY_NETWORK_OPTIONS,
        fails=True,
    )
    assert "ran out of memory. Lower batch_size, which is 16" in error
    assert ("GPU" in error) == torch.cuda.is_available()


def test_prediction_gpu_oom_error_suggests_the_cpu(cli, tmp_path, monkeypatch):
    def raise_oom_error(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")

    monkeypatch.setattr(Network, "normalise_images", raise_oom_error)
    bundle_directory = Path(__file__).parents[1] / "stored/bundle-1"
    error = cli(
        "predict",
        write_colour_dataset(tmp_path / "a", images_per_class=1),
        "--model",
        bundle_directory,
        fails=True,
    )
    assert "GPU ran out of memory" in error and "CUDA_VISIBLE_DEVICES" in error
