"""Training configuration, and the recipes that define which keys apply and their defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from vmmr.core.config.families import FAMILIES, FamilyName, ModelFamily
from vmmr.core.config.schema import StrictModel, to_lower_case
from vmmr.core.errors import suggest_alternative

DEFAULT_RECIPE = "robust"
SAMPLE_RECIPE = "quick"  # for the experiments on the simulated sample
ZERO_SHOT = "zero-shot"  # names a recipe, the experiment that uses it, and the built-in model
BOOSTING = "boosting"
HOG = "hog"  # the value of `backbone` in the boosting recipe
DEFAULT_BACKBONE = "google/siglip2-base-patch16-224"

type Weighting = Literal["none", "standard", "normalised", "log", "class-balanced"]


def _to_lower_case_string(value: Any) -> str:
    """Convert `value` to a string, since YAML parses `views: 25` as an integer."""
    return str(value).lower()


class NetworkConfig(StrictModel):
    """Options for training a whole network. They can be combined."""

    optimiser: Literal["adamw", "sgd"] = "adamw"
    momentum: float = Field(default=0.9, ge=0, lt=1)
    schedule: Literal["cosine", "constant", "step"] = "cosine"
    step_epochs: int = Field(default=10, ge=1)  # the period of the `step` schedule
    head_epochs: int = Field(default=0, ge=0)  # initial epochs that train only the head
    averaging: float = Field(default=0.0, ge=0, lt=1)  # decay of the weights' EMA; 0 disables it
    patience: int = Field(default=0, ge=0)  # of early stopping, in epochs; 0 disables it

    augmentation: Literal["camera", "paper", "flip", "none"] = "camera"
    poisson_peak: float = Field(default=255.0, gt=0, le=1e6)
    speckle: float = Field(default=0.1, ge=0, le=1)
    colour_cast: float = Field(default=0.1, ge=0, le=1)
    colour_jitter: float = Field(default=0.3, ge=0, le=1)

    loss: Literal["cross-entropy", "focal"] = "cross-entropy"
    focal_alpha: float = Field(default=1.0, gt=0)
    focal_gamma: float = Field(default=2.0, ge=0)
    weighting: Weighting = "none"
    weighting_beta: float = Field(default=0.999, ge=0, lt=1)
    logit_adjustment: float = Field(default=0.0, ge=0)
    sampling: Literal["uniform", "balanced"] = "uniform"

    progressive: int = Field(default=0, ge=0)  # classes added per epoch; 0 disables the curriculum
    start_classes: int | None = Field(default=None, ge=2)  # classes in the first epoch
    # None: `easiest` if `order_from` provides a reference model.
    order: Literal["easiest", "hardest", "random"] | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _normalise_network_choice(cls, value: Any, info: ValidationInfo) -> Any:
        # "*" also matches the fields of subclasses, such as the case-sensitive `backbone`.
        return to_lower_case(value) if info.field_name in NetworkConfig.model_fields else value


ViewpointSet = Literal["25", "15", "13a", "13b", "11"]


class LabelMergeConfig(StrictModel):
    """Which viewpoints and vehicle types are merged into one label. Valid in every recipe."""

    views: Annotated[ViewpointSet, BeforeValidator(_to_lower_case_string)] = "25"
    big_vehicles: bool = False  # merge buses and trucks into one type


class BoostingConfig(StrictModel):
    """Options for training a boosted classifier on HOG features."""

    algorithm: Literal["gentleboost", "samme-r"] = "gentleboost"
    # For `weak_learner` and `rounds`, None selects the algorithm's default.
    weak_learner: Literal["linear", "kernel", "stump", "tree"] | None = None
    approach: Literal["joint", "per-type"] = "joint"
    rounds: int | None = Field(default=None, ge=1, le=10_000)
    copies: int = Field(default=20, ge=0, le=1000)  # sheared and rotated augmentations per image
    samples: int = Field(default=75_000, ge=1)  # augmentation stops at this total sample count
    votes: int = Field(default=10, ge=1, le=100)  # test-time augmentations, including the original
    framing: Literal["crop", "squash"] = "crop"  # how an image is fitted to the 2:1 input

    @field_validator("algorithm", "weak_learner", "approach", "framing", mode="before")
    @classmethod
    def _normalise_boosting_choice(cls, value: Any) -> Any:
        return to_lower_case(value)


def _get_field_defaults(config_class: type[StrictModel]) -> dict[str, Any]:
    return {name: field.default for name, field in config_class.model_fields.items()}


_ANCHORED_DEFAULTS = {
    "backbone": DEFAULT_BACKBONE,
    "image_size": None,
    "processes": 1,
    "open_set": None,
}
_OPTIMISATION_DEFAULTS = {"batch_size": 32, "weight_decay": 0.05, "label_smoothing": 0.1, "seed": 0}
_NETWORK_DEFAULTS = {
    **_OPTIMISATION_DEFAULTS,
    "backbone": "resnet18.a1_in1k",
    "pretrained": True,
    "learning_rate": 2e-3,
    "processes": 1,
    **_get_field_defaults(NetworkConfig),
}

# The keys that each recipe accepts, with their default values.
RECIPES: dict[str, dict[str, Any]] = {
    "robust": {**_ANCHORED_DEFAULTS, "seed": 0},
    "robust-finetune": {
        **_ANCHORED_DEFAULTS,
        **_OPTIMISATION_DEFAULTS,
        "epochs": 3,
        "learning_rate": 1e-5,
        "label_smoothing": 0.0,
        "interpolation": 0.5,
    },
    ZERO_SHOT: _ANCHORED_DEFAULTS,
    "finetune": {
        **_NETWORK_DEFAULTS,
        "image_size": 192,
        "epochs": 12,
        "averaging": 0.999,
        "patience": 4,
    },
    "quick": {**_NETWORK_DEFAULTS, "image_size": 96, "epochs": 5, "batch_size": 16},
    "paper": {
        **_NETWORK_DEFAULTS,
        "backbone": "resnet50.tv_in1k",
        "image_size": None,
        "epochs": 50,
        "head_epochs": 2,
        "batch_size": 64,
        "optimiser": "sgd",
        "learning_rate": 0.01,
        "schedule": "step",
        "weight_decay": 1e-4,
        "augmentation": "paper",
        "label_smoothing": 0.0,
    },
    BOOSTING: {**_get_field_defaults(BoostingConfig), "seed": 0},
}
RECIPE_FAMILIES: dict[str, FamilyName] = {
    "robust": "anchored",
    "robust-finetune": "anchored",
    ZERO_SHOT: "anchored",
    "finetune": "network",
    "quick": "network",
    "paper": "network",
    BOOSTING: "boosting",
}


def is_vision_language(backbone: str) -> bool:
    """Return whether `backbone` is a Hugging Face name or a directory. timm names have no slash."""
    return "/" in backbone


class TrainingConfig(NetworkConfig, BoostingConfig, LabelMergeConfig):
    """The configuration of one training run: a recipe's defaults, with the user's overrides.

    The field defaults are placeholders that apply only to keys that the recipe does not have.
    """

    recipe: str
    backbone: str = HOG
    pretrained: bool = True
    image_size: int | None = Field(default=None, ge=32, le=1024)  # None: the backbone's default
    epochs: int = Field(default=1, ge=1, le=10_000)
    batch_size: int = Field(default=32, ge=2)  # summed over all processes
    learning_rate: float = Field(default=1.0, gt=0)
    weight_decay: float = Field(default=0.0, ge=0)
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    interpolation: float = Field(default=0.0, ge=0, le=1)  # 0: pretrained weights; 1: fine-tuned
    open_set: bool | None = False  # None: true if the backbone has a text encoder
    processes: int = Field(default=1, ge=1, le=64)  # one per GPU
    seed: int = Field(default=0, ge=0, lt=2**63)

    @property
    def family(self) -> ModelFamily:
        """The model family that the recipe trains."""
        return FAMILIES[RECIPE_FAMILIES[self.recipe]]

    @property
    def is_open_set(self) -> bool:
        """Whether the model refines the built-in catalogue instead of replacing it."""
        return is_vision_language(self.backbone) if self.open_set is None else self.open_set

    @property
    def head_only_epochs(self) -> int:
        """`head_epochs`, limited so that at least one epoch trains the whole network."""
        return min(self.head_epochs, self.epochs - 1)

    def find_link_error(self, has_weights_from: bool, has_order_from: bool) -> str:
        """Return why the given links conflict with this configuration, or "" if they do not.

        The message has no subject: the caller prefixes the name of the experiment or model.
        """
        if not self.family.supports_warm_start and (has_weights_from or has_order_from):
            return (
                f"has the recipe '{self.recipe}', which supports neither `weights_from` nor "
                "`order_from`. Use the recipe 'paper' or 'finetune'."
            )
        if not self.progressive and (has_order_from or self.order or self.start_classes):
            return (
                "sets `order_from`, `order` or `start_classes`, which have no effect with "
                "progressive=0. Set `progressive`, for example to 10."
            )
        if self.order in ("easiest", "hardest") and not has_order_from:
            return f"has order={self.order}, which requires a reference model. Set `order_from`."
        return ""

    def dump_recipe_values(self) -> dict[str, Any]:
        """Return `recipe`, the values of the recipe's keys, and any non-default label merges."""
        merges = self.model_dump(include=set(LabelMergeConfig.model_fields), exclude_defaults=True)
        values = self.model_dump(include={"recipe", *RECIPES[self.recipe]}, exclude={"open_set"})
        if self.is_open_set:  # otherwise omitted, so that a closed model keeps its bundle hash
            values["open_set"] = True
        return values | merges

    @model_validator(mode="after")
    def _validate_backbone(self) -> Self:
        if self.backbone.startswith("timm/"):
            raise ValueError(
                f"backbone='{self.backbone}' must not have the prefix 'timm/'. "
                f"Use '{self.backbone.removeprefix('timm/')}'."
            )
        has_text_encoder = is_vision_language(self.backbone)
        if self.open_set and not has_text_encoder:
            raise ValueError(
                f"open_set=true needs a text encoder, which the backbone '{self.backbone}' lacks. "
                f"Remove `open_set`, or choose a backbone such as {DEFAULT_BACKBONE}."
            )
        if self.recipe == ZERO_SHOT and not has_text_encoder:
            expected = f"a vision-language backbone such as {DEFAULT_BACKBONE}"
        elif has_text_encoder and not self.family.has_frozen_backbone:
            expected = "a timm backbone"
        else:
            return self
        raise ValueError(
            f"the recipe '{self.recipe}' cannot use the backbone '{self.backbone}'. "
            f"Choose {expected}, or the recipe 'robust'."
        )

    @model_validator(mode="after")
    def _validate_batch_size(self) -> Self:
        min_batch_size = 2 * self.processes
        if "batch_size" in RECIPES[self.recipe] and self.batch_size < min_batch_size:
            raise ValueError(
                f"batch_size={self.batch_size} is too small for processes={self.processes}: each "
                f"process needs two images per batch. Increase `batch_size` to {min_batch_size}."
            )
        return self

    @model_validator(mode="after")
    def _validate_weak_learner(self) -> Self:
        if self.algorithm == "samme-r" and self.weak_learner in ("linear", "kernel"):
            raise ValueError(
                f"algorithm=samme-r does not support weak_learner={self.weak_learner}. "
                "Choose 'stump' or 'tree'."
            )
        return self

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe_defaults(cls, values: Any) -> Any:
        if values is None:  # a YAML key without a value
            values = {}
        if not isinstance(values, dict):
            return values
        recipe = str(values.get("recipe", DEFAULT_RECIPE)).lower()
        if recipe not in RECIPES:
            raise ValueError(f"unknown recipe '{recipe}'. {suggest_alternative(recipe, RECIPES)}")
        if "seed" in values and "seeds" in values:
            raise ValueError("`seed` and `seeds` cannot both be set. Remove one.")
        for key in values:
            supporting_recipes = [name for name, defaults in RECIPES.items() if key in defaults]
            if supporting_recipes and recipe not in supporting_recipes:
                raise ValueError(
                    f"the recipe '{recipe}' does not support `{key}`. Remove it, or choose a "
                    f"recipe that does: {', '.join(supporting_recipes)}."
                )
        return {**RECIPES[recipe], **values, "recipe": recipe}
