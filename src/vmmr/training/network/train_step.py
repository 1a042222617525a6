"""The forward and backward pass of one batch, with autocast, DDP and CUDA graphs."""

from collections.abc import Callable

import torch
from torch import Tensor

from vmmr.core.utils.distributed import WORLD_SIZE
from vmmr.models.network.device import create_autocast
from vmmr.models.network.model import Network
from vmmr.training.network.cuda_graphs import CudaGraphRunner
from vmmr.training.network.ddp import wrap_ddp
from vmmr.training.network.losses import ClassificationLoss

type TrainStep = Callable[[Tensor, Tensor, int], Tensor]


def create_train_step(network: Network, criterion: ClassificationLoss) -> TrainStep:
    """Return a function that sets the gradients of the currently trainable parameters.

    It takes this process's images (B, 3, H, W) and targets (B,), and the batch size over all
    processes. It returns the tensor `[loss_sum, correct_count]` for this process's images.
    Create a new function whenever the set of trainable parameters changes.
    """
    model = wrap_ddp(network)
    parameters = list(network.parameters())

    def compute_gradients(
        images: Tensor, targets: Tensor, shard_weight: Tensor
    ) -> tuple[Tensor, list[Tensor | None]]:
        with create_autocast(network.device):
            logits = model(images).float()
        loss = criterion(logits, targets)
        (loss * shard_weight).backward()
        loss_sum = loss.detach() * len(targets)
        correct_count = (logits.argmax(dim=1) == targets).sum()
        return torch.stack([loss_sum, correct_count]), [parameter.grad for parameter in parameters]

    is_single_gpu = network.device.type == "cuda" and WORLD_SIZE == 1
    runner = CudaGraphRunner(compute_gradients) if is_single_gpu else compute_gradients

    def run_train_step(images: Tensor, targets: Tensor, global_batch_size: int) -> Tensor:
        # DDP weights the processes equally, but their shards may differ in size by one image.
        shard_weight = images.new_full((), WORLD_SIZE * len(targets) / global_batch_size)
        totals, gradients = runner(images, targets, shard_weight)
        # A graph replay fills the gradient tensors, but does not assign them to the parameters.
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        return totals

    return run_train_step
