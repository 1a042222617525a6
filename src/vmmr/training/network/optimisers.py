"""Optimisers and learning rate schedules."""

import math
from typing import Any

import torch

from vmmr.core.config.recipes import TrainingConfig
from vmmr.models.network.model import Network

WARM_UP_FRACTION = 0.1  # of the steps of the cosine schedule
STEP_DECAY_FACTOR = 0.1
# The head is randomly initialised, so it needs a high rate even if the backbone's is low.
MIN_ADAMW_HEAD_LEARNING_RATE = 3e-3


def create_optimiser(network: Network, config: TrainingConfig) -> torch.optim.Optimizer:
    """Create a fused SGD or AdamW optimiser, with separate groups for the head and the backbone."""
    head_ids = set(map(id, network.get_head_parameters()))
    parameters = list(network.parameters())
    head_parameters = [parameter for parameter in parameters if id(parameter) in head_ids]
    backbone_parameters = [parameter for parameter in parameters if id(parameter) not in head_ids]
    if config.optimiser == "sgd":
        # The parameters of a fused group must take their first step together, but the backbone
        # may be frozen at first.
        return torch.optim.SGD(
            [{"params": head_parameters}, {"params": backbone_parameters}],
            lr=config.learning_rate,
            momentum=config.momentum,
            weight_decay=config.weight_decay,
            fused=True,
        )
    head_learning_rate = max(config.learning_rate, MIN_ADAMW_HEAD_LEARNING_RATE)
    groups = [
        *_group_by_weight_decay(head_parameters, head_learning_rate, config.weight_decay),
        *_group_by_weight_decay(backbone_parameters, config.learning_rate, config.weight_decay),
    ]
    return torch.optim.AdamW(groups, betas=(config.momentum, 0.999), fused=True)


def _group_by_weight_decay(
    parameters: list[torch.nn.Parameter], learning_rate: float, weight_decay: float
) -> list[dict[str, Any]]:
    """Return two parameter groups, so that biases and norm layers get no weight decay."""
    matrices = [parameter for parameter in parameters if parameter.ndim > 1]
    vectors = [parameter for parameter in parameters if parameter.ndim <= 1]
    return [
        {"params": matrices, "lr": learning_rate, "weight_decay": weight_decay},
        {"params": vectors, "lr": learning_rate, "weight_decay": 0.0},
    ]


def restore_optimiser(optimiser: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """Load a `state_dict` from a checkpoint, which has string keys and contiguous tensors."""
    states_by_index = {int(index): state for index, state in state_dict["state"].items()}
    optimiser.load_state_dict(state_dict | {"state": states_by_index})
    # Fused kernels ignore strides, so each buffer must have its parameter's memory format.
    for parameter, state in optimiser.state.items():
        for name in state.keys() - {"step"}:
            state[name] = torch.empty_like(parameter).copy_(state[name])


def compute_lr_multipliers(batches_per_epoch: list[int], config: TrainingConfig) -> list[float]:
    """Return the learning rate multiplier of every step under `config.schedule`."""
    step_count = sum(batches_per_epoch)
    if config.schedule == "cosine":
        warm_up_steps = WARM_UP_FRACTION * step_count
        return [
            min(1.0, (step + 1) / warm_up_steps) * (1 + math.cos(math.pi * step / step_count)) / 2
            for step in range(step_count)
        ]
    if config.schedule == "step":
        multipliers = []
        for epoch_index, batch_count in enumerate(batches_per_epoch):
            # The head-only epochs do not count towards the first decay.
            decay_count = max(epoch_index - config.head_only_epochs, 0) // config.step_epochs
            multipliers += [STEP_DECAY_FACTOR**decay_count] * batch_count
        return multipliers
    return [1.0] * step_count
