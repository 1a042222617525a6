"""Train the recipes of the `network` family: `paper`, `finetune` and `quick`.

A network starts from timm's weights, or from those of a parent bundle (a warm start).
"""

from pathlib import Path

import pandas as pd
import safetensors.torch
import torch

from vmmr.core.bundle import (
    WEIGHTS_FILENAME,
    BundleMetadata,
    TrainingResult,
    WarmStart,
    compute_bundle_hash,
    read_metadata,
    translate_load_errors,
)
from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError
from vmmr.core.utils.console import log_warning
from vmmr.data.training_set import summarise_training_data, validate_not_mixed
from vmmr.models.network.model import Network
from vmmr.models.network.serialisation import serialise_tensors
from vmmr.models.network.timm_factory import get_pretrained_config
from vmmr.training.calibration import fit_temperature
from vmmr.training.network.curriculum import compute_class_start_epochs
from vmmr.training.network.dataset import TrainingDataset
from vmmr.training.network.loop import fit_network
from vmmr.training.network.trainer import compute_validation_logits


def train_network(
    rows: pd.DataFrame,
    level: Level,
    config: TrainingConfig,
    image_root: Path,
    warm_start: WarmStart,
    checkpoint_file: Path,
) -> TrainingResult:
    """Train a timm network on the training `rows`, and calibrate it on the validation `rows`."""
    targets, labels = pd.factorize(rows["label"], sort=True)
    classes = list(labels)
    training_data = summarise_training_data(rows)
    recipe_values = config.dump_recipe_values()
    parent_bundle = warm_start.parent_bundle

    torch.manual_seed(config.seed)
    image_size = config.image_size or get_pretrained_config(config.backbone).input_size[-1]
    pretrained = config.pretrained and not parent_bundle
    network = Network.from_timm(config.backbone, image_size, len(classes), pretrained)
    known_classes: list[str] = []
    if parent_bundle:
        parent_metadata = _load_parent_weights(network, parent_bundle, classes, level)
        validate_not_mixed(
            {
                f"the training set of {parent_bundle}": parent_metadata.data.simulated,
                "the new training set": training_data.simulated,
            }
        )
        if parent_metadata.level == level:
            known_classes = parent_metadata.classes
        # Record the parent's sources too, so that they are never scored as out-of-domain.
        sources = sorted({*training_data.sources, *parent_metadata.data.sources})
        training_data = training_data.model_copy(update={"sources": sources})
        recipe_values["weights_from"] = compute_bundle_hash(parent_bundle)

    class_start_epochs = compute_class_start_epochs(
        classes, config, warm_start.class_accuracy, known_classes
    )
    dataset = TrainingDataset.from_rows(rows, targets, image_size, image_root)
    history, best_epoch = fit_network(
        network, dataset, level, config, checkpoint_file, class_start_epochs
    )

    temperature = fit_temperature(*compute_validation_logits(network, dataset, config.batch_size))
    metadata = BundleMetadata(
        family="network",
        level=level,
        classes=classes,
        backbone=network.backbone,
        preprocessing=network.preprocessing,
        temperature=temperature,
        data=training_data,
        settings=recipe_values,
        best_epoch=best_epoch,
    )
    tensor_files = {WEIGHTS_FILENAME: serialise_tensors(network.model.state_dict())}
    return TrainingResult(metadata, tensor_files, history)


@torch.no_grad()
def _load_parent_weights(
    network: Network, parent_bundle: Path, classes: list[str], level: Level
) -> BundleMetadata:
    """Copy the parent's backbone, and its head rows for the shared `classes`, into `network`.

    Return the parent's metadata. Raise `VmmrError` if the architectures are incompatible.
    """
    metadata = read_metadata(parent_bundle)
    backbone_name = network.backbone.name
    if not metadata.model_family.supports_warm_start or metadata.backbone.name != backbone_name:
        raise VmmrError(
            f"Cannot initialise {backbone_name} from {parent_bundle}, which has the recipe "
            f"'{metadata.settings['recipe']}' and the backbone {metadata.backbone.name}. Set "
            "`weights_from` to a paper, finetune or quick model with the same backbone."
        )
    parent_classes = metadata.classes if metadata.level == level else []
    parent_indices = {name: index for index, name in enumerate(parent_classes)}
    target_rows = [index for index, name in enumerate(classes) if name in parent_indices]
    source_rows = [parent_indices[classes[index]] for index in target_rows]
    head_ids = set(map(id, network.get_head_parameters()))
    weights_file = parent_bundle / WEIGHTS_FILENAME
    with translate_load_errors(weights_file):
        parent_state = safetensors.torch.load(weights_file.read_bytes())
        for key, tensor in network.model.state_dict(keep_vars=True).items():
            if id(tensor) in head_ids:
                tensor[target_rows] = parent_state[key][source_rows].to(tensor)
            elif tensor.shape == parent_state[key].shape:
                tensor.copy_(parent_state[key])
            else:
                raise VmmrError(
                    f"The weights of {parent_bundle} do not fit image_size="
                    f"{network.preprocessing.size}. Set image_size={metadata.preprocessing.size}."
                )
    if dropped_classes := sorted(parent_indices.keys() - set(classes)):
        log_warning(
            f"These classes of {parent_bundle} have no training images, so the new model drops "
            f"them: {', '.join(dropped_classes)}."
        )
    return metadata
