"""Multi-process training with DistributedDataParallel (DDP). With one process, these are no-ops."""

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from vmmr.core.errors import VmmrError
from vmmr.core.utils.distributed import RANK, WORLD_SIZE, init_process_group
from vmmr.models.network.model import Network


def prepare_replicas(network: Network, image_count: int, seed: int) -> None:
    """Join the process group, seed this process and, on CUDA, synchronise batch norm.

    Raise `VmmrError` if `image_count`, the size of the smallest epoch, is under two per process.
    """
    if WORLD_SIZE == 1:
        return
    if image_count < 2 * WORLD_SIZE:
        raise VmmrError(
            f"processes={WORLD_SIZE} needs at least {2 * WORLD_SIZE} training images per epoch, "
            f"but there are {image_count}. Decrease `processes`."
        )
    init_process_group()
    torch.manual_seed(seed + RANK)  # so that the processes draw different augmentations
    # SyncBatchNorm has no CPU implementation, so CPU processes use per-shard statistics.
    if network.device.type == "cuda":
        from timm.layers import convert_sync_batchnorm

        network.model = convert_sync_batchnorm(network.model)


def wrap_ddp(network: Network) -> nn.Module:
    """Return a module that averages the currently trainable gradients over the processes."""
    return DistributedDataParallel(network) if WORLD_SIZE > 1 else network


def broadcast_buffers(network: Network) -> None:
    """Copy the buffers of rank 0, so that every process validates the model that it will save."""
    if WORLD_SIZE > 1:
        for buffer in network.buffers():
            distributed.broadcast(buffer, src=0)
