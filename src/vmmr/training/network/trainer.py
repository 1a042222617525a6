"""Train and validate a network for one epoch at a time."""

import math
import time
from collections.abc import Callable, Mapping
from itertools import batched
from typing import Any, TypedDict

import numpy as np
import torch
from numpy.typing import NDArray
from timm.utils import ModelEmaV3
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.errors import VmmrError
from vmmr.core.outputs import FloatArray
from vmmr.core.utils.distributed import RANK, WORLD_SIZE, all_gather_json, all_reduce_sum
from vmmr.models.network.device import (
    create_autocast,
    disable_malloc_trimming,
    get_random_state,
    set_random_state,
)
from vmmr.models.network.model import Network
from vmmr.training.metrics import EpochMetrics, compute_loss_and_top1
from vmmr.training.network.augmentation import augment_batch
from vmmr.training.network.curriculum import count_batches, sample_batches
from vmmr.training.network.dataset import TrainingDataset
from vmmr.training.network.ddp import broadcast_buffers, prepare_replicas
from vmmr.training.network.losses import ClassificationLoss
from vmmr.training.network.optimisers import (
    compute_lr_multipliers,
    create_optimiser,
    restore_optimiser,
)
from vmmr.training.network.train_step import TrainStep, create_train_step


class TrainerState(TypedDict):
    """Everything that the next epoch depends on."""

    network: dict[str, Tensor]
    ema: dict[str, Tensor]  # empty without weight averaging
    optimiser: dict[str, Any]
    step_count: int
    sampler_rng: Mapping[str, Any]
    torch_rng_by_rank: list[list[list[int]]]


class Trainer:
    """Holds the optimiser, schedule, loss and exponential moving average (EMA) of one run.

    `class_start_epochs` (C,) is the first epoch of each class, and `flip` enables horizontal
    flips. Epochs count from 1. Under torchrun, all processes must call each method together.
    """

    def __init__(
        self,
        network: Network,
        dataset: TrainingDataset,
        config: TrainingConfig,
        class_start_epochs: NDArray[np.int64],
        flip: bool,
    ) -> None:
        self.network = network
        self.dataset = dataset
        self.config = config
        self.class_start_epochs = class_start_epochs
        self.flip = flip
        disable_malloc_trimming(network.device, keeps_large_blocks=True)
        torch.backends.cudnn.benchmark = True

        self.sampler_rng = np.random.default_rng(config.seed)
        epochs = range(1, config.epochs + 1)
        self.epoch_sizes = [len(self._select_train_indices(epoch)) for epoch in epochs]
        prepare_replicas(network, min(self.epoch_sizes), config.seed)

        batches_per_epoch = [count_batches(size, config) for size in self.epoch_sizes]
        self.lr_multipliers = compute_lr_multipliers(batches_per_epoch, config)
        self.optimiser = create_optimiser(network, config)
        # The scheduler reads one more multiplier after the last step.
        self.scheduler = LambdaLR(self.optimiser, [*self.lr_multipliers, 0.0].__getitem__)

        train_targets = dataset.targets[dataset.train_indices]
        image_counts = np.bincount(train_targets, minlength=len(class_start_epochs))
        self.criterion = ClassificationLoss.from_config(
            config, torch.from_numpy(image_counts), network.device
        )
        self.ema = (
            ModelEmaV3(network, config.averaging, use_warmup=True) if config.averaging else None
        )
        self.train_step: TrainStep | None = None

    @property
    def evaluation_model(self) -> Network:
        """The network that is validated and saved: the EMA if there is one."""
        return self.ema.module if self.ema else self.network

    @property
    def step_count(self) -> int:
        """The number of optimiser steps taken so far."""
        return self.scheduler.last_epoch

    def train_epoch(
        self, epoch: int, after_step: Callable[[], None] = lambda: None
    ) -> EpochMetrics:
        """Train and validate `epoch`, and return its metrics. Raise `VmmrError` on divergence."""
        start_time = time.perf_counter()
        network = self.network
        dataset = self.dataset
        config = self.config
        network.set_trainable(head_only=epoch <= config.head_only_epochs)
        is_unfreezing_backbone = epoch == config.head_only_epochs + 1
        if not self.train_step or is_unfreezing_backbone:
            self.train_step = create_train_step(network, self.criterion)
        learning_rate = config.learning_rate * self.lr_multipliers[self.step_count]

        train_indices = self._select_train_indices(epoch)
        batches = sample_batches(train_indices, dataset.targets, config, self.sampler_rng)
        shard_indices = (batch[RANK::WORLD_SIZE] for batch in batches)
        shards = dataset.iterate_batches(shard_indices, network.device)
        totals = torch.zeros(2, device=network.device)
        for batch, (pixels, targets) in zip(batches, shards, strict=True):
            images = augment_batch(pixels, config, flip=self.flip)
            totals += self.train_step(images, targets, len(batch))
            self.optimiser.step()
            self.optimiser.zero_grad()
            self.scheduler.step()
            if self.ema:
                self.ema.update(network, self.step_count)
            after_step()

        broadcast_buffers(self.evaluation_model)
        validation_logits, validation_targets = compute_validation_logits(
            self.evaluation_model, dataset, config.batch_size
        )
        loss_sum, correct_count = all_reduce_sum(totals).tolist()
        metrics = {
            "epoch": epoch,
            "train_loss": loss_sum / len(train_indices),
            "train_top1": correct_count / len(train_indices),
            **compute_loss_and_top1(validation_logits, validation_targets, "validation"),
            "epoch_classes": int((self.class_start_epochs <= epoch).sum()),
            "epoch_rate": learning_rate,
        }
        self._validate_finite(metrics, epoch)
        return metrics | {"seconds": round(time.perf_counter() - start_time, 2)}

    def get_state_dict(self) -> TrainerState:
        """Return the state between two epochs, with the RNG states of all processes."""
        return {
            "network": self.network.state_dict(),
            "ema": self.evaluation_model.state_dict() if self.ema else {},
            "optimiser": self.optimiser.state_dict(),
            "step_count": self.step_count,
            "sampler_rng": self.sampler_rng.bit_generator.state,
            "torch_rng_by_rank": all_gather_json([get_random_state(self.network.device)]),
        }

    def load_state_dict(self, state: TrainerState) -> None:
        """Restore a `state` that `get_state_dict` returned and a `Checkpoint` stored."""
        self.network.load_state_dict(state["network"])
        if self.ema:
            self.evaluation_model.load_state_dict(state["ema"])
        restore_optimiser(self.optimiser, state["optimiser"])
        self.scheduler.last_epoch = state["step_count"]
        self.sampler_rng.bit_generator.state = state["sampler_rng"]
        set_random_state(self.network.device, state["torch_rng_by_rank"][RANK])

    def _select_train_indices(self, epoch: int) -> NDArray[np.intp]:
        """Return the indices of the training images whose class has started by `epoch`."""
        indices = self.dataset.train_indices
        return indices[self.class_start_epochs[self.dataset.targets[indices]] <= epoch]

    def _validate_finite(self, metrics: EpochMetrics, epoch: int) -> None:
        # Check the weights too, because the last step comes after the last loss.
        sums = torch.stack([parameter.detach().sum() for parameter in self.network.parameters()])
        if not (all(map(math.isfinite, metrics.values())) and sums.isfinite().all()):
            raise VmmrError(
                f"Training diverged in epoch {epoch}: the loss or the weights are not finite, so "
                f"no model is saved. Lower learning_rate, which is {self.config.learning_rate}, by "
                "a factor of 10 or more."
            )


def compute_validation_logits(
    network: Network, dataset: TrainingDataset, batch_size: int
) -> tuple[FloatArray, NDArray[np.int64]]:
    """Return the logits (N, C) and the targets (N,) of all N validation images.

    Under torchrun, each process classifies one shard, and all receive the complete result.
    """
    indices = dataset.validation_indices
    targets = dataset.targets[indices]
    if not len(indices):
        return np.empty((0, 0), np.float32), targets
    # The rows of other processes stay zero, so the sum over processes assembles the result.
    logits = np.zeros((len(indices), dataset.targets.max() + 1), np.float32)
    local_rows = range(RANK, len(indices), WORLD_SIZE)
    with create_autocast(network.device):
        for rows in map(list, batched(local_rows, batch_size, strict=False)):
            logits[rows] = network.classify_images(dataset.pixels[indices[rows]]).logits
    return all_reduce_sum(torch.from_numpy(logits)).numpy(), targets
