"""The training loop: best-epoch selection, early stopping and resuming from a checkpoint."""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.constants import VIEW_LEVELS, Level
from vmmr.core.utils.console import create_progress_bar, log_info
from vmmr.core.utils.distributed import IS_MAIN_PROCESS, WORLD_SIZE, all_gather_json
from vmmr.core.utils.files import compute_digest
from vmmr.core.utils.fingerprint import compute_code_fingerprint
from vmmr.models.network.device import select_dtype, translate_oom_errors
from vmmr.models.network.model import Network
from vmmr.models.network.serialisation import serialise_tensors
from vmmr.training.metrics import EpochMetrics
from vmmr.training.network.checkpoint import Checkpoint
from vmmr.training.network.dataset import TrainingDataset
from vmmr.training.network.trainer import Trainer


@dataclass
class TrainingProgress:
    """The metrics of the completed epochs, and the best weights so far. Epochs count from 1."""

    history: list[EpochMetrics] = field(default_factory=list)
    best_state_dict: dict[str, Tensor] = field(default_factory=dict)
    best_epoch: int = 0
    best_score: float = -1.0
    last_improved_epoch: int = 0
    is_finished: bool = False

    def update_best(self, network: Network) -> None:
        """Copy the weights of `network` if the latest epoch is the best so far.

        A tie goes to the later epoch, but does not count as an improvement for early stopping.
        Without validation images, the latest epoch is always the best.
        """
        epoch = len(self.history)
        score = self.history[-1].get("validation_top1", epoch)
        if score > self.best_score:
            self.last_improved_epoch = epoch
        if score >= self.best_score:
            self.best_score = score
            self.best_epoch = epoch
            self.best_state_dict = deepcopy(network.state_dict())


def fit_network(
    network: Network,
    dataset: TrainingDataset,
    level: Level,
    config: TrainingConfig,
    checkpoint_file: Path,
    class_start_epochs: NDArray[np.int64] | None = None,
) -> tuple[list[EpochMetrics], int]:
    """Train `network` in place, and leave it with the weights of its best epoch.

    Training resumes from `checkpoint_file` if that is from an identical run. `class_start_epochs`
    (C,) is the first epoch of each class, by default 1. Return each epoch's metrics and the
    number of the best epoch.
    """
    image_count = len(dataset.train_indices)
    log_info(f"Fine-tuning {config.backbone} on {image_count} images, on {network.device}")
    if class_start_epochs is None:
        class_start_epochs = np.ones(dataset.targets.max() + 1, np.int64)
    flip = level not in VIEW_LEVELS  # mirroring would turn a left view into a right view
    with translate_oom_errors(f"Lower batch_size, which is {config.batch_size}, or image_size."):
        trainer = Trainer(network, dataset, config, class_start_epochs, flip)
        checkpoint = Checkpoint(checkpoint_file, _compute_checkpoint_key(trainer))
        progress = _restore_checkpoint(trainer, checkpoint)
        _run_remaining_epochs(trainer, progress, checkpoint)
    network.load_state_dict(progress.best_state_dict)
    return progress.history, progress.best_epoch


def _restore_checkpoint(trainer: Trainer, checkpoint: Checkpoint) -> TrainingProgress:
    """Restore `trainer` and return the saved progress, or new progress if there is none."""
    if not (state := checkpoint.load_state()):
        return TrainingProgress()
    progress = TrainingProgress(**state["progress"])
    log_info(f"Resuming after epoch {len(progress.history)} of {trainer.config.epochs}.")
    if not progress.is_finished:
        trainer.load_state_dict(state["trainer"])
    return progress


def _run_remaining_epochs(
    trainer: Trainer, progress: TrainingProgress, checkpoint: Checkpoint
) -> None:
    config = trainer.config
    remaining_step_count = len(trainer.lr_multipliers) - trainer.step_count
    with create_progress_bar() as progress_bar:
        task = progress_bar.add_task("Training", total=remaining_step_count)
        while not progress.is_finished:
            epoch = len(progress.history) + 1
            metrics = trainer.train_epoch(epoch, after_step=lambda: progress_bar.advance(task))
            progress.history.append(metrics)
            progress.is_finished = epoch == config.epochs
            # Only a model that has been trained on every class can be the best.
            if epoch >= trainer.class_start_epochs.max():
                progress.update_best(trainer.evaluation_model)
                stalled_epochs = epoch - max(progress.last_improved_epoch, config.head_only_epochs)
                if config.patience and stalled_epochs >= config.patience:
                    progress.is_finished = True
            trainer_state = None if progress.is_finished else trainer.get_state_dict()
            if IS_MAIN_PROCESS:
                checkpoint.save_state({"progress": vars(progress), "trainer": trainer_state})
            # Log after saving, so that a reported epoch survives an interruption.
            log_info(_format_epoch_summary(trainer, epoch, metrics))
    if len(progress.history) < config.epochs:
        log_info(f"Stopped early: validation_top1 did not improve for {config.patience} epochs.")


def _format_epoch_summary(trainer: Trainer, epoch: int, metrics: EpochMetrics) -> str:
    summary = "  ".join(
        f"{name} {value:.3f}"
        for name, value in metrics.items()
        if name.startswith(("train", "validation"))
    )
    seconds_per_image = metrics["seconds"] / trainer.epoch_sizes[epoch - 1]
    remaining_seconds = seconds_per_image * sum(trainer.epoch_sizes[epoch:])
    return f"Epoch {epoch}/{trainer.config.epochs}  {summary}  about {remaining_seconds:.0f} s left"


def _compute_checkpoint_key(trainer: Trainer) -> str:
    """Hash the loop's direct inputs, so that any upstream change invalidates the checkpoint."""
    network = trainer.network
    dataset = trainer.dataset
    run_description = (
        compute_code_fingerprint(__name__),
        torch.__version__,
        WORLD_SIZE,
        select_dtype(network.device),
        network.device.type,
        network.preprocessing,
        trainer.config,
        trainer.flip,
        dataset.content_hash,
    )
    key = compute_digest(
        [
            repr(run_description).encode(),
            dataset.targets.tobytes(),
            dataset.train_indices.tobytes(),
            dataset.validation_indices.tobytes(),
            trainer.class_start_epochs.tobytes(),
            serialise_tensors(network.state_dict()),
        ]
    )
    return all_gather_json([key])[0]  # use the key of rank 0, so that all processes resume or none
