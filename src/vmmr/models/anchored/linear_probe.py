"""A multinomial logistic regression on frozen features, with one row per subclass.

A subclass is a class or one vehicle model within it: the models of a make differ too much in
appearance to share one weight vector.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

MAX_LBFGS_ITERATIONS = 40
CHUNK_SIZE = 4096  # the maximum number of images whose logits are in memory at once
EXEMPLARS_PER_SUBCLASS = 6  # stored to replace the training set when a class is added


@dataclass(frozen=True)
class ProbePrior:
    """A Gaussian prior on each subclass's weights, centred on its scaled text vector."""

    text_init_scale: float  # multiplies the text vector to give the prior mean and initial weights
    prior_std: float


TEXT_PRIOR = ProbePrior(text_init_scale=0.7, prior_std=5.0)
# For uninformative class names, or a backbone without a text encoder.
ZERO_MEAN_PRIOR = ProbePrior(text_init_scale=0.0, prior_std=20.0)


@dataclass(frozen=True)
class LinearProbe:
    """A linear subclass classifier, with the training statistics that the head needs later."""

    weight: Tensor  # (S, D)
    bias: Tensor  # (S,)
    subclass_to_class: Tensor  # (S,)
    centroids: Tensor  # (S, D)
    exemplars: Tensor  # (E, D): the features of a few images per subclass, in float16
    exemplar_subclasses: Tensor  # (E,)
    text_init_scale: Tensor  # scalar: that of the prior used in `fit`

    @classmethod
    def fit(
        cls,
        features: Tensor,
        subclasses: Tensor,
        subclass_to_class: Tensor,
        text_vectors: Tensor,
        prior: ProbePrior,
    ) -> Self:
        """Fit a probe. Subclasses without images are dropped, and the rest are renumbered.

        Args:
            features: L2-normalised image features, (N, D).
            subclasses: The subclass index of each image, (N,).
            subclass_to_class: The class index of each subclass, (S,).
            text_vectors: The text vector of each subclass, (S, D).
            prior: The prior on the weights.
        """
        present_subclasses, subclasses = subclasses.unique(return_inverse=True)
        initial_weight = prior.text_init_scale * text_vectors[present_subclasses]
        initial_bias = torch.zeros(len(initial_weight))
        weight, bias = _fit_parameters(
            features, subclasses, initial_weight, initial_bias, prior.prior_std
        )
        exemplar_indices = _select_exemplars(subclasses)
        return cls(
            weight=weight,
            bias=bias,
            subclass_to_class=subclass_to_class[present_subclasses],
            centroids=_compute_centroids(features, subclasses),
            exemplars=features[exemplar_indices].half(),
            exemplar_subclasses=subclasses[exemplar_indices],
            text_init_scale=torch.tensor(prior.text_init_scale),
        )

    def add_subclass(self, new_features: Tensor, class_index: int, text_vector: Tensor) -> Self:
        """Return a probe with one more subclass of `class_index`. Existing rows do not change.

        The new row starts from `text_vector` (D,), and is fitted to `new_features` (N, D) with
        the exemplars as negatives.
        """
        new_subclass = len(self.subclass_to_class)
        features = torch.cat([self.exemplars.float(), new_features])
        new_subclasses = torch.full((len(new_features),), new_subclass)
        subclasses = torch.cat([self.exemplar_subclasses, new_subclasses])
        weight, bias = _fit_parameters(
            features,
            subclasses,
            initial_weight=torch.cat([self.weight, self.text_init_scale * text_vector[None]]),
            initial_bias=functional.pad(self.bias, (0, 1)),
            prior_std=ZERO_MEAN_PRIOR.prior_std,
            frozen_row_count=new_subclass,
        )
        new_centroid = _compute_centroids(features, subclasses)[new_subclass:]
        exemplar_indices = _select_exemplars(subclasses)
        return replace(
            self,
            weight=weight,
            bias=bias,
            subclass_to_class=functional.pad(self.subclass_to_class, (0, 1), value=class_index),
            centroids=torch.cat([self.centroids, new_centroid]),
            exemplars=features[exemplar_indices].half(),
            exemplar_subclasses=subclasses[exemplar_indices],
        )

    def compute_logits(self, features: Tensor) -> Tensor:
        """Return the subclass logits (N, S) for `features` of shape (N, D)."""
        return torch.addmm(self.bias, features, self.weight.T)

    def compute_centroid_similarity(self, features: Tensor, subclass_logits: Tensor) -> Tensor:
        """Return each image's dot product (N,) with the centroid of its predicted subclass."""
        return (features * self.centroids[subclass_logits.argmax(dim=1)]).sum(dim=1)


def _fit_parameters(
    features: Tensor,
    subclasses: Tensor,
    initial_weight: Tensor,
    initial_bias: Tensor,
    prior_std: float,
    frozen_row_count: int = 0,
) -> tuple[Tensor, Tensor]:
    """Return the MAP weight (S, D) and bias (S,) under a Gaussian prior around `initial_weight`.

    The first `frozen_row_count` rows do not change. The bias is not a free parameter: it keeps
    the logits of the mean feature vector constant.
    """
    feature_mean = features.mean(dim=0)
    feature_std = features.var(dim=0, correction=0).sum().sqrt().clamp(min=1e-3)
    delta_scale = prior_std / feature_std
    # Weight halfway between uniform and balanced: subclass frequencies differ between cameras.
    sample_weights = subclasses.bincount()[subclasses] ** -0.5
    sample_weights /= sample_weights.mean()
    # The change to the trainable rows, in units in which its prior is a standard normal.
    delta = torch.zeros_like(initial_weight[frozen_row_count:], requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [delta], max_iter=MAX_LBFGS_ITERATIONS, history_size=8, line_search_fn="strong_wolfe"
    )

    def compute_parameters() -> tuple[Tensor, Tensor]:
        residual = functional.pad(delta_scale * delta, (0, 0, frozen_row_count, 0))
        return initial_weight + residual, initial_bias - residual @ feature_mean

    def compute_loss_and_gradient() -> Tensor:
        # Start from the prior's term and its gradient, then accumulate the chunks.
        total_loss = delta.detach().square().sum() / 2
        delta.grad = delta.detach().clone()
        for indices in torch.arange(len(subclasses)).split(CHUNK_SIZE):
            logits = functional.linear(features[indices], *compute_parameters())
            losses = functional.cross_entropy(logits, subclasses[indices], reduction="none")
            chunk_loss = losses @ sample_weights[indices]
            chunk_loss.backward()
            total_loss += chunk_loss.detach()
        return total_loss

    optimiser.step(compute_loss_and_gradient)
    with torch.no_grad():
        return compute_parameters()


def _compute_centroids(features: Tensor, subclasses: Tensor) -> Tensor:
    """Return each subclass's mean feature vector, divided by its debiased norm, as (S, D).

    Sampling noise inflates the norm of a mean of few images. Dividing by the plain norm would
    bias the centroid similarity of small subclasses downwards.
    """
    image_counts = subclasses.bincount()
    means = features.new_zeros(len(image_counts), features.shape[1])
    means.index_add_(0, subclasses, features)
    means /= image_counts[:, None]
    squared_norms = means.square().sum(dim=1)
    # The features have unit norm, so their total sum of squares is the image count.
    within_sum_of_squares = len(subclasses) - image_counts.float() @ squared_norms
    pooled_variance = within_sum_of_squares / max(len(subclasses) - len(image_counts), 1)
    debiased_squared_norms = squared_norms - pooled_variance / image_counts
    return means / debiased_squared_norms.clamp(min=squared_norms / 2).sqrt()[:, None]


def _select_exemplars(subclasses: Tensor) -> Tensor:
    """Return the indices of the first `EXEMPLARS_PER_SUBCLASS` images of each subclass."""
    indices_by_subclass = subclasses.argsort(stable=True).split(subclasses.bincount().tolist())
    return torch.cat([indices[:EXEMPLARS_PER_SUBCLASS] for indices in indices_by_subclass])
