"""Extend a fitted head with the catalogue, and fit the factors for its trained classes.

The factors are fitted by holding out each vehicle model in turn. If no other model has its class,
that simulates an image of a class that is only in the catalogue.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from vmmr.core.constants import Level
from vmmr.core.taxonomy.normalisation import get_spelling_key
from vmmr.core.taxonomy.parser import VehicleLabel
from vmmr.core.taxonomy.vehicle_types import find_covering_classes
from vmmr.models.anchored.head import AnchoredHead
from vmmr.models.anchored.linear_probe import CHUNK_SIZE
from vmmr.models.anchored.open_set import OpenSetMixer, TextMass
from vmmr.models.anchored.text_classifier import compute_clamped_log
from vmmr.training.anchored.feature_dataset import FeatureDataset
from vmmr.training.anchored.fit_head import HeadFitResult, OutOfFoldPredictions
from vmmr.training.calibration import compute_smoothed_log_loss
from vmmr.training.metrics import compute_loss_and_top1

# The base factor if every held-out vehicle model belongs to a class that is still trained.
MAX_BASE_LOG_FACTOR = 1.2
CANDIDATE_FAMILIAR_LOG_FACTORS = torch.arange(0, 8.01, 0.25)
CANDIDATE_TEMPERATURES = torch.logspace(-1, 1, 17, base=2)
NEW_MODEL_WEIGHT = 0.3  # of the held-out vehicle models in the loss, relative to familiar images
OFFSET_QUANTILE = 0.25  # a class's offset lifts this quantile of its images' log-odds to 0
# For a dataset that is too small to hold any image out. Typical of the default backbone.
DEFAULT_SIMILARITY_MEAN = 0.9
DEFAULT_SIMILARITY_STD = 0.04
DEFAULT_FAMILIAR_LOG_FACTOR = 4.0


def fit_open_set(
    fit_result: HeadFitResult, dataset: FeatureDataset, trained_classes: list[str], level: Level
) -> tuple[list[str], HeadFitResult]:
    """Return the catalogue's classes at `level` plus `trained_classes`, and a head for them.

    The head of `fit_result` must have a catalogue. The new head's logits are calibrated.
    """
    head = fit_result.head
    assert head.catalogue
    vehicle_classes = _assign_vehicle_classes(
        head.catalogue.labels.vehicles, trained_classes, level
    )
    classes = sorted({*trained_classes, *vehicle_classes})
    class_indices = {label: index for index, label in enumerate(classes)}
    mixer = OpenSetMixer(
        trained_to_class=torch.tensor([class_indices[label] for label in trained_classes]),
        vehicle_to_class=torch.tensor([class_indices[label] for label in vehicle_classes]),
        base_log_factor=torch.tensor(0.0),
        familiar_log_factor=torch.tensor(DEFAULT_FAMILIAR_LOG_FACTOR),
        class_offsets=torch.zeros(len(trained_classes)),
        similarity_mean=torch.tensor(DEFAULT_SIMILARITY_MEAN),
        similarity_std=torch.tensor(DEFAULT_SIMILARITY_STD),
        familiar_temperature=torch.tensor(1.0),
    )
    head = replace(head, open_set=mixer)
    log_odds = compute_log_odds(head, dataset.features, len(classes))
    class_offsets = [
        compute_class_offset(log_odds[dataset.targets == index])
        for index in range(len(trained_classes))
    ]
    mixer = replace(mixer, class_offsets=torch.stack(class_offsets))
    predictions = fit_result.out_of_fold
    if predictions is None:
        return classes, HeadFitResult(replace(head, open_set=mixer))

    text_mass = _compute_text_mass(head, dataset.features[predictions.indices], len(classes))
    trained_targets = dataset.targets[predictions.indices]
    mixer = _fit_factors(mixer, predictions, text_mass, trained_targets)
    if level == "type":  # no held-out vehicle model resembles an untrained type, such as motorcycle
        mixer = replace(mixer, base_log_factor=torch.tensor(0.0))
    targets = mixer.trained_to_class[trained_targets]
    mixer, logits = _fit_familiar_temperature(mixer, predictions, text_mass, targets)
    predicted_classes = logits.argmax(dim=1).tolist()
    return classes, HeadFitResult(
        replace(head, open_set=mixer),
        validation_metrics=compute_loss_and_top1(logits.numpy(), targets.numpy(), "validation"),
        predicted_classes=dict(zip(predictions.indices.tolist(), predicted_classes, strict=True)),
    )


def compute_log_odds(head: AnchoredHead, features: Tensor, class_count: int) -> Tensor:
    """Return the zero-shot log-odds (N,) of the trained classes of an open-set `head`."""
    masses = (_compute_text_mass(head, chunk, class_count) for chunk in features.split(CHUNK_SIZE))
    return torch.cat([text_mass.compute_log_odds() for text_mass in masses])


def compute_class_offset(log_odds: Tensor) -> Tensor:
    """Return a class's entry in `class_offsets` from the `log_odds` (N,) of its images."""
    return (-log_odds.quantile(OFFSET_QUANTILE)).clamp(min=0)


def _assign_vehicle_classes(
    vehicles: list[VehicleLabel], trained_classes: list[str], level: Level
) -> list[str]:
    """Return each vehicle's class: a trained class that covers it, or else its label at `level`."""
    classes_by_key = {get_spelling_key(label): label for label in trained_classes}

    def find_class(label: str) -> str:
        if level == "type":  # a trained `car` replaces `sedan`, `suv` and so on
            return next(iter(find_covering_classes(label, trained_classes)), label)
        return classes_by_key.get(get_spelling_key(label), label)

    return [find_class(vehicle.get_label(level)) for vehicle in vehicles]


def _compute_text_mass(head: AnchoredHead, features: Tensor, class_count: int) -> TextMass:
    assert head.open_set and head.catalogue and head.text_classifier
    masses = [
        head.open_set.compute_text_mass(chunk, head.catalogue, head.text_classifier, class_count)
        for chunk in features.split(CHUNK_SIZE)
    ]
    return TextMass(*map(torch.cat, zip(*masses, strict=True)))


def _fit_factors(
    mixer: OpenSetMixer, predictions: OutOfFoldPredictions, text_mass: TextMass, targets: Tensor
) -> OpenSetMixer:
    """Fit the similarity statistics and both factors. `targets` (M,) index the trained classes."""
    is_trained = predictions.is_class_still_trained
    mixer = replace(
        mixer,
        base_log_factor=MAX_BASE_LOG_FACTOR * is_trained.float().mean(),
        similarity_mean=predictions.centroid_similarity.mean(),
        similarity_std=predictions.centroid_similarity.std(correction=0) + 1e-4,
    )
    log_odds = text_mass.compute_log_odds()
    # Without its class, the mass of an image's own prompts moves to the untrained side.
    target_mass = text_mass.trained.gather(1, targets[:, None])[:, 0]
    remaining_mass = text_mass.trained.scatter(1, targets[:, None], 0).sum(dim=1)
    untrained_mass = text_mass.untrained.sum(dim=1) + target_mass
    removed_log_odds = compute_clamped_log(remaining_mass) - compute_clamped_log(untrained_mass)
    new_model_log_odds = torch.where(is_trained, log_odds, removed_log_odds)
    predicted_classes = predictions.probabilities.argmax(dim=1)

    def compute_loss(candidate: OpenSetMixer) -> float:
        familiar_logits = log_odds + candidate.compute_log_factor(
            predictions.centroid_similarity, predicted_classes
        )
        new_model_logits = new_model_log_odds + candidate.compute_log_factor(
            predictions.new_model_similarity, predictions.new_model_classes
        )
        familiar_loss = -functional.logsigmoid(familiar_logits).mean()
        new_model_loss = functional.binary_cross_entropy_with_logits(
            new_model_logits, is_trained.float()
        )
        return float(familiar_loss + NEW_MODEL_WEIGHT * new_model_loss)

    candidates = (
        replace(mixer, familiar_log_factor=factor) for factor in CANDIDATE_FAMILIAR_LOG_FACTORS
    )
    return min(candidates, key=compute_loss)


def _fit_familiar_temperature(
    mixer: OpenSetMixer, predictions: OutOfFoldPredictions, text_mass: TextMass, targets: Tensor
) -> tuple[OpenSetMixer, Tensor]:
    """Return the mixer with the lowest held-out log loss, and its held-out logits (M, C)."""

    def compute_logits(temperature: Tensor) -> Tensor:
        return replace(mixer, familiar_temperature=temperature).compute_logits(
            predictions.probabilities, predictions.centroid_similarity, text_mass
        )

    def compute_loss(temperature: Tensor) -> float:
        return compute_smoothed_log_loss(compute_logits(temperature).numpy(), targets.numpy())

    temperature = min(CANDIDATE_TEMPERATURES, key=compute_loss)
    return replace(mixer, familiar_temperature=temperature), compute_logits(temperature)
