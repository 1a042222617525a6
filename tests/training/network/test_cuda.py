"""Tests that need CUDA. The rest of the suite also uses a GPU if one is available."""

import pytest
import torch
from safetensors.torch import load_file
from support.commands import run_predict

import vmmr
from vmmr.core.config.recipes import TrainingConfig
from vmmr.training.network import train_step
from vmmr.training.network.augmentation import augment_batch
from vmmr.training.network.cuda_graphs import CudaGraphRunner

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("optimiser", ["sgd", "adamw"])
def test_cuda_graph_training_matches_eager_training(train_bundle, tmp_path, monkeypatch, optimiser):
    monkeypatch.setenv("VMMR_PRECISION", "float32")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    replayed_graphs = set()
    original_replay = torch.cuda.CUDAGraph.replay

    def record_replay(graph):
        replayed_graphs.add(graph)
        original_replay(graph)

    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", record_replay)
    overrides = {"optimiser": optimiser, "epochs": 4, "head_epochs": 1, "batch_size": 7}
    train_bundle("graph", **overrides)
    assert len(replayed_graphs) >= 3  # one for the head-only epoch, then one per batch size
    monkeypatch.setattr(train_step, "CudaGraphRunner", lambda function: function)
    train_bundle("eager", **overrides)
    graph_weights = load_file(tmp_path / "graph/weights.safetensors")
    eager_weights = load_file(tmp_path / "eager/weights.safetensors")
    torch.testing.assert_close(graph_weights, eager_weights, atol=1e-4, rtol=1e-3)


def test_graph_runner_never_captures_synchronising_function():
    runner = CudaGraphRunner(lambda values: 2 * values if values.sum() > 0 else values)
    outputs = [runner(torch.tensor([value]).cuda()).item() for value in (1, 2, -3, 4)]
    assert outputs == [2, 4, -3, 8]


def test_graph_replay_draws_new_random_numbers():
    runner = CudaGraphRunner(torch.rand_like)
    values = torch.zeros(1, device="cuda")
    assert len({runner(values).item() for _ in range(5)}) == 5


@pytest.mark.parametrize("augmentation", ["paper", "camera"])
def test_augment_batch_never_synchronises(augmentation):
    config = TrainingConfig.parse_values({"recipe": "paper", "augmentation": augmentation}, "test")
    pixels = torch.randint(256, (64, 3, 32, 32), dtype=torch.uint8, device="cuda")
    augment_batch(pixels, config, flip=True)  # the first call copies lookup tables to the GPU
    torch.cuda.set_sync_debug_mode("error")
    try:
        images = augment_batch(pixels, config, flip=True)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert images.is_cuda


def test_gpu_trained_model_predicts_equally_on_cpu(train_bundle, tmp_path, monkeypatch):
    train_bundle(epochs=10, batch_size=8)
    predictor = vmmr.load(tmp_path / "model")
    image_files = sorted((tmp_path / "images").rglob("*.png"))
    assert predictor.classifier.device.type == "cuda"
    gpu_rows = predictor.predict(image_files)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    cpu_rows = run_predict(tmp_path, *image_files, "--model", "model")
    for gpu_row, cpu_row in zip(gpu_rows, cpu_rows, strict=True):
        assert gpu_row["label"] == cpu_row["label"]
        assert gpu_row["confidence"] == pytest.approx(cpu_row["confidence"], abs=0.01)


def test_gpu_out_of_memory_error_suggests_batch_size(train_bundle):
    torch.cuda.empty_cache()
    limit_bytes = torch.cuda.memory_reserved() + 2**28
    _, total_bytes = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction(limit_bytes / total_bytes)
    try:
        error = train_bundle(backbone="resnet18", image_size=1024, fails=True)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "The GPU ran out of memory. Lower batch_size" in error
