"""The built-in zero-shot model: a text classifier on the default backbone, with no training."""

from collections.abc import Sequence
from itertools import chain

from vmmr.core.bundle import BackboneMetadata, BundleMetadata, TrainingData
from vmmr.core.config.recipes import ZERO_SHOT, TrainingConfig
from vmmr.core.constants import ATTRIBUTES, VIEW_LEVELS, Level
from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.catalogue import load_catalogue
from vmmr.models.anchored.backbone import FrozenBackbone
from vmmr.models.anchored.catalogue_classifier import CatalogueClassifier
from vmmr.models.anchored.head import AnchoredHead
from vmmr.models.anchored.model import AnchoredModel
from vmmr.models.anchored.prompts import (
    COLOUR_SHADES,
    Prompt,
    build_catalogue_prompts,
    build_class_prompts,
)
from vmmr.models.anchored.text_classifier import TextClassifier


def create_zero_shot_model(
    level: Level, class_names: Sequence[str] | None
) -> tuple[BundleMetadata, AnchoredModel]:
    """Return the built-in model's metadata and classifier, as for `build_zero_shot_head`."""
    if class_names is None and level not in ATTRIBUTES:
        raise VmmrError(
            f"The built-in catalogue has no classes at level '{level}'. List the classes with "
            "--classes FILE."
        )
    if class_names is not None and not class_names:
        raise VmmrError("`classes` is empty. List at least one class, or omit it.")
    config = TrainingConfig.parse_values({"recipe": ZERO_SHOT}, ZERO_SHOT)
    backbone = FrozenBackbone.from_pretrained(config.backbone, config.image_size)
    classes, head = build_zero_shot_head(backbone.metadata, level, class_names)
    metadata = BundleMetadata(
        family="anchored",
        level=level,
        classes=classes,
        backbone=backbone.metadata,
        preprocessing=backbone.preprocessing,
        data=TrainingData(),
        settings=config.dump_recipe_values(),
    )
    return metadata, AnchoredModel(backbone, head, len(classes))


def build_zero_shot_head(
    backbone: BackboneMetadata, level: Level, class_names: Sequence[str] | None
) -> tuple[list[str], AnchoredHead]:
    """Return the classes and the head for `class_names`, grouped into classes at `level`.

    None selects every make in the catalogue or, at the level `colour`, every colour.
    """
    if class_names is None:
        class_names = list(COLOUR_SHADES if level == "colour" else load_catalogue())
    prompts_by_label: dict[str, list[Prompt]] = {}
    for name, prompts in zip(class_names, build_class_prompts(list(class_names)), strict=True):
        for prompt in prompts:
            # A name with no label at this level, such as `ambulance`, is used unchanged.
            label = name if level == "class" else prompt.vehicle.get_label(level) or name
            prompts_by_label.setdefault(label, []).append(prompt)
    classes = sorted(prompts_by_label)
    prompts_by_class = [list(dict.fromkeys(prompts_by_label[label])) for label in classes]

    if level in ("colour", *VIEW_LEVELS):  # these classes do not restrict the make and the model
        catalogue = CatalogueClassifier.from_prompts(backbone, build_catalogue_prompts())
    else:
        prompt_classes = [
            label for label, prompts in zip(classes, prompts_by_class, strict=True) for _ in prompts
        ]
        prompts = list(chain.from_iterable(prompts_by_class))
        catalogue = CatalogueClassifier.from_prompts(backbone, prompts, prompt_classes)
    text_classifier = TextClassifier.from_prompts(backbone, prompts_by_class)
    return classes, AnchoredHead(text_classifier, catalogue=catalogue)
