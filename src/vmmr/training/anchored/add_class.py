"""Add a class to an anchored model from its name and optional images, without retraining."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn import functional

from vmmr.core.bundle import (
    HEAD_FILENAME,
    WEIGHTS_FILENAME,
    AddedClass,
    BundleMetadata,
    TrainingResult,
)
from vmmr.core.errors import VmmrError
from vmmr.data.image_record import ImageRecord
from vmmr.models.anchored.model import AnchoredModel
from vmmr.models.anchored.prompts import build_plain_prompt, build_prompts
from vmmr.models.anchored.text_classifier import TextClassifier, compute_text_vectors
from vmmr.training.anchored.fit_open_set import compute_class_offset, compute_log_odds


def add_class(
    metadata: BundleMetadata, model: AnchoredModel, label: str, records: Sequence[ImageRecord]
) -> TrainingResult:
    """Return the bundle content of `model`, extended by the class `label`.

    A new `label` adds prompts to the text classifier. The images in `records` add a subclass to
    the probe, even if the model already has `label`. In an open-set model, a class that was only
    in the catalogue becomes a trained class. Raise `VmmrError` if there is nothing to add,
    or if the head lacks the component that would be extended.
    """
    head = model.head
    trained_classes = metadata.classes
    if head.open_set:
        trained_classes = [metadata.classes[index] for index in head.open_set.trained_to_class]
    is_new_class = label not in trained_classes
    if not records and not is_new_class:
        raise VmmrError(f"The model already has the class '{label}'. Pass images to extend it.")
    if not records and head.text_classifier is None:
        raise VmmrError(
            f"The backbone {metadata.backbone.name} has no text encoder, so a name is not enough. "
            f"Pass a few images of '{label}'."
        )
    if records and head.probe is None:
        raise VmmrError(
            "A zero-shot model cannot learn a class from images. Omit the images, or train a model "
            "with the recipe 'robust'."
        )
    classes = list(dict.fromkeys([*metadata.classes, label]))
    trained_classes = list(dict.fromkeys([*trained_classes, label]))
    class_index = trained_classes.index(label)

    if head.text_classifier and is_new_class:
        prompts = build_prompts(label, frozenset(trained_classes))
        addition = TextClassifier.from_prompts(metadata.backbone, [prompts])
        text_classifier = _append_prompts(head.text_classifier, addition, class_index)
        head = replace(head, text_classifier=text_classifier)

    if records and head.probe:
        features = model.backbone.compute_features(records)
        if head.text_classifier:
            text_vector = compute_text_vectors(metadata.backbone, [build_plain_prompt(label)])[0]
        else:
            text_vector = torch.zeros(features.shape[1])
        head = replace(head, probe=head.probe.add_subclass(features, class_index, text_vector))

    if head.text_classifier and head.weighting and is_new_class:
        new_min_weight = head.weighting.min_weight.min()
        if records:
            text_miss_rate = head.text_classifier.compute_text_miss_rate(features, class_index)
            new_min_weight = text_miss_rate.clamp(min=new_min_weight)
        min_weight = torch.cat([head.weighting.min_weight, new_min_weight[None]])
        head = replace(head, weighting=replace(head.weighting, min_weight=min_weight))

    if head.open_set and is_new_class:
        mixer = replace(
            head.open_set,
            trained_to_class=functional.pad(
                head.open_set.trained_to_class, (0, 1), value=classes.index(label)
            ),
            class_offsets=functional.pad(head.open_set.class_offsets, (0, 1)),
        )
        head = replace(head, open_set=mixer)
    if head.open_set and records:
        offsets = head.open_set.class_offsets.clone()
        new_offset = compute_class_offset(compute_log_odds(head, features, len(classes)))
        offsets[class_index] = torch.maximum(offsets[class_index], new_offset)
        head = replace(head, open_set=replace(head.open_set, class_offsets=offsets))

    added_classes = [*metadata.added, AddedClass(label=label, photos=len(records))]
    metadata = metadata.model_copy(update={"classes": classes, "added": added_classes})
    tensor_files = {WEIGHTS_FILENAME: model.backbone.weights, HEAD_FILENAME: head.to_bytes()}
    return TrainingResult(metadata, tensor_files)


def _append_prompts(
    classifier: TextClassifier, addition: TextClassifier, class_index: int
) -> TextClassifier:
    """Return `classifier` with the prompts of the single-class `addition`, as `class_index`."""
    added_prompt_to_class = addition.prompt_to_class + class_index
    return replace(
        classifier,
        vectors=torch.cat([classifier.vectors, addition.vectors]),
        bias=torch.cat([classifier.bias, addition.bias]),
        prompt_to_class=torch.cat([classifier.prompt_to_class, added_prompt_to_class]),
    )
