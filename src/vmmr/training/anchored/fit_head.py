"""Fit an anchored head, choosing its prior, mixing weights and temperatures on held-out folds."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from vmmr.models.anchored.head import AnchoredHead, ProbeWeighting
from vmmr.models.anchored.linear_probe import CHUNK_SIZE, TEXT_PRIOR, ZERO_MEAN_PRIOR, ProbePrior
from vmmr.models.anchored.text_classifier import compute_clamped_log, sum_by_class
from vmmr.training.anchored.feature_dataset import FeatureDataset
from vmmr.training.calibration import fit_temperature
from vmmr.training.metrics import EpochMetrics, compute_loss_and_top1

# `similarity_low` and `similarity_high`, as z-scores of the out-of-fold centroid similarity.
# The range for makes is higher, because the probe assigns an unseen model to the make of a similar
# model that it was trained on. For other classes, only a distant outlier misleads it.
MAKE_Z_SCORE_RANGE = (-2.5, 0.5)
DEFAULT_Z_SCORE_RANGE = (-6.0, -3.0)


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The predictions for M held-out images, each by a probe that was not trained on it."""

    indices: Tensor  # (M,), into the dataset
    probabilities: Tensor  # (M, C)
    centroid_similarity: Tensor  # (M,)
    # Each (M,). The results if the probe also lacks the subclasses of the image's vehicle model:
    new_model_similarity: Tensor
    new_model_classes: Tensor  # the predicted class
    is_class_still_trained: Tensor  # whether another vehicle model has the image's class


@dataclass(frozen=True)
class HeadFitResult:
    """A fitted head, with its calibration and its results on the held-out images."""

    head: AnchoredHead
    temperature: float = 1.0
    validation_metrics: EpochMetrics = field(default_factory=dict)
    predicted_classes: dict[int, int] = field(default_factory=dict)  # by index into the dataset
    out_of_fold: OutOfFoldPredictions | None = None  # with the whole head's probabilities


def fit_head(dataset: FeatureDataset, *, calibrate_text: bool = True) -> HeadFitResult:
    """Choose the head's hyperparameters on `dataset.folds`, then fit its probe to all images.

    Without `calibrate_text`, the text classifier keeps a temperature of 1.
    """
    text_classifier = dataset.text_classifier
    priors = (TEXT_PRIOR, ZERO_MEAN_PRIOR) if text_classifier else (ZERO_MEAN_PRIOR,)
    if not dataset.folds:  # too few images to hold any out
        probe = dataset.fit_probe(priors[0])
        return HeadFitResult(AnchoredHead(text_classifier, probe, _create_full_weighting(dataset)))

    predictions_by_prior = {prior: _cross_validate_probe(dataset, prior) for prior in priors}
    best_prior = min(
        priors, key=lambda prior: _compute_calibrated_loss(dataset, predictions_by_prior[prior])
    )
    predictions = predictions_by_prior[best_prior]
    probe = dataset.fit_probe(best_prior)
    targets = dataset.targets[predictions.indices]
    probabilities = predictions.probabilities
    weighting = None
    if text_classifier:
        held_out_features = dataset.features[predictions.indices]
        text_logits = text_classifier.compute_logits(held_out_features, dataset.class_count)
        text_temperature = 1.0
        if calibrate_text:
            text_temperature = fit_temperature(text_logits.numpy(), targets.numpy())
        text_classifier = replace(text_classifier, temperature=torch.tensor(text_temperature))
        text_probabilities = (text_logits / text_temperature).softmax(dim=1)
        weighting = _fit_weighting(dataset, text_probabilities, predictions)
        probe_weights = weighting.compute_weights(predictions.centroid_similarity, probabilities)
        probabilities = torch.lerp(text_probabilities, probabilities, probe_weights[:, None])

    temperature, validation_metrics = _calibrate_probabilities(probabilities, targets)
    predicted_classes = dict(
        zip(predictions.indices.tolist(), probabilities.argmax(dim=1).tolist(), strict=True)
    )
    head = AnchoredHead(text_classifier, probe, weighting)
    out_of_fold = replace(predictions, probabilities=probabilities)
    return HeadFitResult(head, temperature, validation_metrics, predicted_classes, out_of_fold)


def _cross_validate_probe(dataset: FeatureDataset, prior: ProbePrior) -> OutOfFoldPredictions:
    chunks = []
    model_ids = dataset.subclass_to_model
    if model_ids is None:
        model_ids = torch.arange(len(dataset.subclass_to_class))
    for validation_mask in dataset.folds:
        probe = dataset.fit_probe(prior, ~validation_mask)
        probe_model_ids = model_ids[dataset.subclasses[~validation_mask].unique()]
        for indices in validation_mask.nonzero().flatten().split(CHUNK_SIZE):
            features = dataset.features[indices]
            subclass_logits = probe.compute_logits(features)
            probabilities = sum_by_class(
                subclass_logits.softmax(dim=1), probe.subclass_to_class, dataset.class_count
            )
            centroid_similarity = probe.compute_centroid_similarity(features, subclass_logits)

            is_same_model = probe_model_ids == model_ids[dataset.subclasses[indices], None]
            is_same_class = probe.subclass_to_class == dataset.targets[indices, None]
            new_model_logits = subclass_logits.masked_fill(is_same_model, -torch.inf)
            new_model_similarity = probe.compute_centroid_similarity(features, new_model_logits)
            chunks.append(
                (
                    indices,
                    probabilities,
                    centroid_similarity,
                    new_model_similarity * ~is_same_model.all(dim=1),
                    probe.subclass_to_class[new_model_logits.argmax(dim=1)],
                    (is_same_class & ~is_same_model).any(dim=1),
                )
            )
    return OutOfFoldPredictions(*map(torch.cat, zip(*chunks, strict=True)))


def _fit_weighting(
    dataset: FeatureDataset, text_probabilities: Tensor, predictions: OutOfFoldPredictions
) -> ProbeWeighting:
    """Fit the mixing weights. `text_probabilities` (M, C) are for the images of `predictions`."""
    assert dataset.text_classifier
    similarity_mean = predictions.centroid_similarity.mean()
    similarity_std = predictions.centroid_similarity.std(correction=0) + 1e-4
    z_scores = torch.tensor(MAKE_Z_SCORE_RANGE if dataset.has_makes else DEFAULT_Z_SCORE_RANGE)
    similarity_low, similarity_high = similarity_mean + similarity_std * z_scores

    # A class's minimum probe weight is the larger of its name's miss rate and the text
    # classifier's relative accuracy deficit, with add-one smoothing.
    targets = dataset.targets[predictions.indices]
    text_correct_count = (text_probabilities.argmax(dim=1) == targets).sum()
    probe_correct_count = (predictions.probabilities.argmax(dim=1) == targets).sum()
    accuracy_deficit = 1 - (text_correct_count + 1) / (probe_correct_count + 1)
    text_miss_rates = [
        dataset.text_classifier.compute_text_miss_rate(
            dataset.features[dataset.targets == class_index], class_index
        )
        for class_index in range(dataset.class_count)
    ]
    min_weight = torch.stack(text_miss_rates).clamp(min=accuracy_deficit)
    return ProbeWeighting(similarity_low, similarity_high, min_weight)


def _create_full_weighting(dataset: FeatureDataset) -> ProbeWeighting | None:
    """Give the probe a weight of 1 everywhere: with so few images, it stays near its text prior."""
    if dataset.text_classifier is None:
        return None
    return ProbeWeighting(
        similarity_low=torch.tensor(0.0),
        similarity_high=torch.tensor(1.0),
        min_weight=torch.ones(dataset.class_count),
    )


def _calibrate_probabilities(probabilities: Tensor, targets: Tensor) -> tuple[float, EpochMetrics]:
    """Return the temperature for `probabilities` (M, C), and the validation metrics under it."""
    logits = compute_clamped_log(probabilities).numpy()
    temperature = fit_temperature(logits, targets.numpy())
    return temperature, compute_loss_and_top1(logits / temperature, targets.numpy(), "validation")


def _compute_calibrated_loss(dataset: FeatureDataset, predictions: OutOfFoldPredictions) -> float:
    targets = dataset.targets[predictions.indices]
    _, metrics = _calibrate_probabilities(predictions.probabilities, targets)
    return metrics["validation_loss"]
