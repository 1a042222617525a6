"""Create timm models by name. Importing timm takes seconds, so import this module on demand."""

from typing import Any

import timm
from torch import nn

from vmmr.core.errors import VmmrError, suggest_alternative


def get_pretrained_config(name: str) -> Any:
    """Return timm's `PretrainedCfg` for `name`, which is `architecture` or `architecture.tag`.

    Raise `VmmrError` if the architecture or the tag is unknown.
    """
    architecture, _, tag = name.partition(".")
    if architecture not in timm.list_models():
        hint = suggest_alternative(
            architecture, timm.list_models(), fallback="See `timm.list_models()`."
        )
        raise VmmrError(f"timm has no backbone '{name}'. {hint}")
    pretrained_names = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in pretrained_names:
        hint = suggest_alternative(name, pretrained_names or [architecture])
        raise VmmrError(f"timm has no pretrained weights '{name}'. {hint}")
    return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def create_model(name: str, image_size: int, class_count: int, pretrained: bool) -> nn.Module:
    """Create the timm model `name`. Only models with a fixed input size use `image_size`."""
    size_options = {"img_size": image_size} if get_pretrained_config(name).fixed_input_size else {}
    return timm.create_model(name, pretrained=pretrained, num_classes=class_count, **size_options)
