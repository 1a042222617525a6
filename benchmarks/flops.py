"""The machine's peak matrix multiplication throughput, and the operation counts of the models."""

import torch
from torch.utils.flop_counter import FlopCounterMode

import vmmr
from benchmarks.baselines import IMAGE_SIZE, PAPER_CONFIG
from benchmarks.timing import time_call
from vmmr.core.config.recipes import ZERO_SHOT
from vmmr.models.anchored.model import AnchoredModel
from vmmr.models.network.device import select_device, select_dtype
from vmmr.models.network.model import Network

# A CPU without bfloat16 takes three times as long, so the benchmarks give it smaller workloads.
IS_FLOAT32_CPU = not torch.cuda.is_available() and select_dtype(select_device()) == torch.float32


def measure_peak_gflops() -> float:
    """Return the GFLOP/s of the fastest of 20 matrix products, at the precision of training."""
    device = select_device()
    size = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(size, size, device=device).to(select_dtype(device))
    # Reading an element waits for an asynchronous device to finish.
    seconds = min(time_call(lambda: (matrix @ matrix.T)[0, 0].item())[0] for _ in range(20))
    return 2 * size**3 / seconds / 1e9


def count_training_gflop() -> float:
    """Return the GFLOP per image of a forward and a backward pass in the `paper` recipe."""
    batch_size = 2
    network = Network.from_timm(PAPER_CONFIG.backbone, IMAGE_SIZE, class_count=13, pretrained=False)
    images = torch.rand(batch_size, 3, IMAGE_SIZE, IMAGE_SIZE, device=network.device)
    with FlopCounterMode(display=False) as counter:
        network(images).sum().backward()
    return counter.get_total_flops() / (batch_size * 1e9)


def count_prediction_gflop() -> float:
    """Return the GFLOP per image of a forward pass through the zero-shot model's backbone."""
    classifier = vmmr.load(ZERO_SHOT).classifier
    assert isinstance(classifier, AnchoredModel)
    network = classifier.backbone.network
    images = torch.rand(1, 3, IMAGE_SIZE, IMAGE_SIZE, device=network.device)
    with FlopCounterMode(display=False) as counter:
        network(images)
    return counter.get_total_flops() / 1e9
