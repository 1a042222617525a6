"""Fine-tune a backbone from a fitted probe (LP-FT), then interpolate its weights (WiSE-FT)."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from vmmr.core.config.recipes import TrainingConfig
from vmmr.core.constants import Level
from vmmr.models.anchored.backbone import FrozenBackbone
from vmmr.models.anchored.linear_probe import TEXT_PRIOR, ZERO_MEAN_PRIOR
from vmmr.models.network.model import Network
from vmmr.models.network.serialisation import serialise_tensors
from vmmr.training.anchored.feature_dataset import FeatureDataset
from vmmr.training.metrics import EpochMetrics
from vmmr.training.network.dataset import TrainingDataset
from vmmr.training.network.loop import fit_network


class BackboneWithProbe(nn.Module):
    """A backbone with a linear head that starts from a probe's `weight` (S, D) and `bias` (S,).

    A head that already fits yields small gradients, which preserves the pretrained features.
    """

    def __init__(self, backbone: nn.Module, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Linear(weight.shape[1], len(weight))
        self.head.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, images: Tensor) -> Tensor:
        """Return the subclass logits (N, S) for normalised `images` of shape (N, 3, H, W)."""
        features = functional.normalize(self.backbone(images).float())
        # The logit scale is about 100, at which bfloat16 is too coarse.
        with torch.autocast(images.device.type, enabled=False):
            return self.head(features)

    def get_classifier(self) -> nn.Module:
        """Return the head, as timm's models do."""
        return self.head


def finetune_backbone(
    backbone: FrozenBackbone,
    feature_dataset: FeatureDataset,
    rows: pd.DataFrame,
    level: Level,
    config: TrainingConfig,
    image_root: Path,
    checkpoint_file: Path,
) -> tuple[FrozenBackbone, list[EpochMetrics]]:
    """Fine-tune a copy of `backbone` on the subclasses of `feature_dataset`.

    Return a backbone whose weights are `config.interpolation` of the way from the original to the
    fine-tuned ones, and each epoch's metrics, which measure subclasses rather than classes.
    """
    train_mask = torch.tensor((rows["split"] == "train").to_numpy())
    prior = TEXT_PRIOR if feature_dataset.text_classifier else ZERO_MEAN_PRIOR
    probe = feature_dataset.fit_probe(prior, train_mask)
    # The probe drops the subclasses without training images, so drop and renumber likewise.
    probe_subclasses = feature_dataset.subclasses[train_mask].unique()
    is_in_probe = torch.isin(feature_dataset.subclasses, probe_subclasses).numpy()
    targets = torch.searchsorted(probe_subclasses, feature_dataset.subclasses).numpy()
    dataset = TrainingDataset.from_rows(
        rows[is_in_probe], targets[is_in_probe], backbone.preprocessing.size, image_root
    )

    torch.manual_seed(config.seed)
    # `replace` drops the cached network, so training does not modify that of `backbone`.
    encoder = replace(backbone).network.model
    model = BackboneWithProbe(encoder, probe.weight, probe.bias)
    network = Network(model, backbone.metadata, backbone.preprocessing)
    history, _ = fit_network(network, dataset, level, config, checkpoint_file)

    original_state = backbone.network.model.state_dict()
    state_dict = encoder.state_dict()
    for key, tensor in state_dict.items():
        if tensor.is_floating_point():
            state_dict[key] = original_state[key].lerp(tensor, config.interpolation)
    return replace(backbone, weights=serialise_tensors(state_dict, half=True)), history
