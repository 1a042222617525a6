"""The model families, and what each supports. Other code tests a capability, never a name."""

from dataclasses import dataclass
from typing import Literal

type FamilyName = Literal["network", "anchored", "boosting"]


@dataclass(frozen=True)
class ModelFamily:
    """The capabilities of one model architecture, shared by the recipes that train it."""

    name: FamilyName
    # The model is a head on a backbone's cached features. Its bundle has a `head.safetensors`,
    # it accepts a vision-language backbone and new classes, and its seed barely affects it.
    has_frozen_backbone: bool = False
    supports_warm_start: bool = False  # it accepts `weights_from` and `order_from`


FAMILIES: dict[FamilyName, ModelFamily] = {
    "network": ModelFamily("network", supports_warm_start=True),
    "anchored": ModelFamily("anchored", has_frozen_backbone=True),
    "boosting": ModelFamily("boosting"),
}
