"""Fitted boosting ensembles, stored as plain NumPy arrays.

Shapes use N for samples, F for features, C for classes, T for trees and L for landmarks.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmmr.core.outputs import log_softmax

type Array = NDArray[Any]

VALUES_PER_BATCH = 2_000_000  # limits the size of intermediate arrays
# The lower bound on exponents. Products of smaller values are subnormal, which is slow on a CPU.
MIN_LOG_VALUE = -40.0


@dataclass(frozen=True)
class LinearLearner:
    """An affine function from features to class scores."""

    weights: Array  # (F, C)
    bias: Array  # (C,)

    def compute_scores(self, features: Array) -> Array:
        """Return scores of shape (N, C) for `features` of shape (N, F)."""
        return features @ self.weights.astype(features.dtype, copy=False) + self.bias

    def transform_outputs(self, matrix: Array) -> Self:
        """Return a learner whose scores are right-multiplied by `matrix`, of shape (C, C)."""
        return type(self)(self.weights @ matrix, self.bias @ matrix)

    @classmethod
    def sum_learners(cls, learners: list[Self]) -> Self:
        """Sum `learners` into one, so that prediction time is independent of their number."""
        return cls(
            weights=np.sum([learner.weights for learner in learners], axis=0),
            bias=np.sum([learner.bias for learner in learners], axis=0),
        )


@dataclass(frozen=True)
class TreeLearner:
    """A sum of complete binary trees of equal depth.

    Node i has the children 2i + 1 and 2i + 2. A sample goes to the second if its feature value is
    above the node's threshold.
    """

    split_features: Array  # (T, internal nodes): the index of the feature that each node tests
    thresholds: Array  # (T, internal nodes)
    leaf_scores: Array  # (T, leaves, C)

    def compute_scores(self, features: Array) -> Array:
        """Return scores of shape (N, C) for `features` of shape (N, F)."""
        tree_count, _, class_count = self.leaf_scores.shape
        tree_indices = np.arange(tree_count)
        batch_size = max(VALUES_PER_BATCH // (tree_count * class_count), 1)
        batch_scores = []
        for start in range(0, len(features), batch_size):
            leaf_indices = self._find_leaves(features[start : start + batch_size])
            batch_scores.append(self.leaf_scores[tree_indices, leaf_indices].sum(axis=1))
        return np.concatenate(batch_scores)

    def transform_outputs(self, matrix: Array) -> Self:
        """Return a learner whose scores are right-multiplied by `matrix`, of shape (C, C)."""
        return type(self)(self.split_features, self.thresholds, self.leaf_scores @ matrix)

    @classmethod
    def sum_learners(cls, learners: list[Self]) -> Self:
        """Sum `learners` into a single one by concatenating their trees."""
        return cls(
            split_features=np.concatenate([learner.split_features for learner in learners]),
            thresholds=np.concatenate([learner.thresholds for learner in learners]),
            leaf_scores=np.concatenate([learner.leaf_scores for learner in learners]),
        )

    def _find_leaves(self, features: Array) -> Array:
        """Return the index of the leaf that each sample reaches in each tree, of shape (N, T)."""
        tree_count, internal_node_count = self.split_features.shape
        depth = internal_node_count.bit_length()
        tree_indices = np.arange(tree_count)
        nodes = np.zeros((len(features), tree_count), np.intp)
        for _ in range(depth):
            values = np.take_along_axis(features, self.split_features[tree_indices, nodes], axis=1)
            nodes = 2 * nodes + 1 + (values > self.thresholds[tree_indices, nodes])
        return nodes - internal_node_count


@dataclass(frozen=True)
class RbfFeatureMap:
    """The Gaussian kernel exp(−gamma ‖x − landmark‖²) between a sample x and fixed landmarks."""

    landmarks: Array  # (L, F)
    gamma: Array  # a scalar array

    def transform(self, features: Array) -> Array:
        """Return kernel values of shape (N, L) for `features` of shape (N, F)."""
        gamma = float(self.gamma)
        mean = self.landmarks.mean(axis=0)
        landmarks = self.landmarks - mean
        landmark_squared_norms = np.square(landmarks).sum(axis=1)
        kernel_values = np.empty((len(features), len(landmarks)), features.dtype)
        batch_size = max(VALUES_PER_BATCH // len(landmarks), 1)
        for start in range(0, len(features), batch_size):
            rows = slice(start, start + batch_size)
            batch = features[rows] - mean
            squared_norms = np.square(batch).sum(axis=1)[:, None]
            squared_distances = squared_norms + landmark_squared_norms - 2 * batch @ landmarks.T
            np.exp(np.maximum(-gamma * squared_distances, MIN_LOG_VALUE), out=kernel_values[rows])
        return kernel_values


type Learner = LinearLearner | TreeLearner

# The key of each field in `weights.safetensors`, after the classifier's index.
STORED_KEYS: dict[type, dict[str, str]] = {
    LinearLearner: {"weights": "weights", "bias": "bias"},
    TreeLearner: {
        "split_features": "features",
        "thresholds": "thresholds",
        "leaf_scores": "leaves",
    },
    RbfFeatureMap: {"landmarks": "points", "gamma": "sharpness"},
}


@dataclass(frozen=True)
class Ensemble:
    """The sum of the weak learners of all boosting rounds, with an optional input feature map."""

    learner: Learner
    feature_map: RbfFeatureMap | None = None

    def compute_scores(self, features: Array) -> Array:
        """Return scores of shape (N, C) for `features` of shape (N, F)."""
        if self.feature_map is not None:
            features = self.feature_map.transform(features)
        return self.learner.compute_scores(features)

    def to_arrays(self) -> dict[str, Array]:
        """Return the parameters by their keys in `STORED_KEYS`."""
        return {
            key: getattr(component, field)
            for component in (self.learner, self.feature_map)
            if component is not None
            for field, key in STORED_KEYS[type(component)].items()
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        """Build an ensemble from the result of `to_arrays`. Raises KeyError for a missing array."""

        def build_component[T](component_class: type[T]) -> T:
            keys = STORED_KEYS[component_class]
            return component_class(**{field: arrays[key] for field, key in keys.items()})

        feature_map = build_component(RbfFeatureMap) if "points" in arrays else None
        if "leaves" in arrays:
            return cls(build_component(TreeLearner), feature_map)
        return cls(build_component(LinearLearner), feature_map)


def compute_gentleboost_logits(scores: Array, temperature: float) -> Array:
    """Convert GentleBoost.C scores of shape (N, C) to unnormalised log-probabilities.

    This inverts the minimiser of the coherence loss. A softmax of `scores` would be overconfident.
    """
    log_probabilities = log_softmax(scores / temperature)
    log_complements = np.log(np.maximum(-np.expm1(log_probabilities), 1e-300, dtype=np.float64))
    # The margin, 1 / temperature, applies to the sum over all other classes only.
    return log_probabilities + np.logaddexp(log_probabilities, log_complements + 1 / temperature)


def compute_samme_logits(scores: Array) -> Array:
    """Convert SAMME.R scores of shape (N, C) to unnormalised log-probabilities."""
    return scores / max(scores.shape[1] - 1, 1)
