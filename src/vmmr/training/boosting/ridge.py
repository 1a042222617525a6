"""Weighted ridge regression for all classes at once.

Shapes use N for samples, F for features and C for classes.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from vmmr.models.boosting.ensemble import Array, LinearLearner

ROWS_PER_BATCH = 2048
MAX_CG_ITERATIONS = 6  # few are needed, because later boosting rounds correct the remaining error
CG_TOLERANCE = 1e-2  # relative to the initial norm of the preconditioned residual


class WeightedRidge:
    """Fits ridge regressions on fixed features, with different sample weights for each class.

    Args:
        features: An array of shape (N, F).
        sample_weight: The weights, of shape (N,), that define the mean and variance of `features`.
        ridge: The L2 penalty, in units of the mean variance. The intercept is not penalised.
        exact: Whether to solve by Cholesky decomposition instead of conjugate gradients.
    """

    def __init__(self, features: Array, sample_weight: Array, ridge: float, *, exact: bool) -> None:
        self.features = features
        self.exact = exact
        self.total_sample_weight = sample_weight.sum()
        self.mean = (sample_weight @ features / self.total_sample_weight).astype(features.dtype)
        # Features are centred batch by batch, because a centred copy would double the memory use.
        self.batches = [
            slice(start, start + ROWS_PER_BATCH)
            for start in range(0, len(features), ROWS_PER_BATCH)
        ]
        self.scatter = self._compute_scatter_matrix(sample_weight, self.mean)
        mean_variance = np.trace(self.scatter) / len(self.scatter) / self.total_sample_weight
        self.penalty = ridge * (mean_variance or 1.0)

    def fit(self, weights: Array, weighted_responses: Array) -> LinearLearner:
        """Fit one regression per class.

        Both arguments have shape (N, C): the weights w, and the products of w and the responses.
        """
        total_weights = weights.sum(axis=0, dtype=np.float64) + 1e-30
        # The feature mean under each class's weights, minus `self.mean`, of shape (F, C).
        mean_offsets = self._compute_centred_moments(weights) / total_weights
        response_means = weighted_responses.sum(axis=0, dtype=np.float64) / total_weights
        moments = self._compute_centred_moments(weighted_responses)
        right_hand_sides = moments - mean_offsets * (response_means * total_weights)

        class_means = mean_offsets + self.mean[:, None]
        if self.exact:
            coefficients = self._solve_cholesky(weights, class_means, right_hand_sides)
        else:
            coefficients = self._solve_conjugate_gradients(
                weights, total_weights, class_means, right_hand_sides
            )
        intercepts = response_means - (class_means * coefficients).sum(axis=0)
        return LinearLearner(coefficients, intercepts)

    def _solve_cholesky(self, weights: Array, class_means: Array, right_hand_sides: Array) -> Array:
        coefficients = np.empty_like(right_hand_sides)
        for class_index, class_weights in enumerate(weights.T):
            class_mean = class_means[:, class_index].astype(self.mean.dtype)
            matrix = self._compute_scatter_matrix(class_weights, class_mean)
            matrix[np.diag_indices_from(matrix)] += self.penalty
            factorisation = cho_factor(matrix, check_finite=False)
            coefficients[:, class_index] = cho_solve(
                factorisation, right_hand_sides[:, class_index]
            )
        return coefficients

    def _solve_conjugate_gradients(
        self, weights: Array, total_weights: Array, class_means: Array, right_hand_sides: Array
    ) -> Array:
        """Solve all classes together, with two products by the feature matrix per iteration.

        The preconditioner of a class is the inverse that its matrix would have if its weights were
        proportional to `sample_weight`.
        """
        eigenvalues, eigenvectors = self._scatter_eigendecomposition
        weight_ratios = total_weights / self.total_sample_weight
        inverse_eigenvalues = 1 / (np.outer(eigenvalues, weight_ratios) + self.penalty)

        coefficients = np.zeros_like(right_hand_sides)
        direction = np.zeros_like(right_hand_sides)
        residual = right_hand_sides.copy()
        previous_squared_norms = np.full(len(total_weights), np.inf)
        for iteration in range(MAX_CG_ITERATIONS):
            preconditioned = eigenvectors @ (inverse_eigenvalues * (eigenvectors.T @ residual))
            squared_norms = (residual * preconditioned).sum(axis=0) + 1e-300
            if iteration == 0:
                thresholds = CG_TOLERANCE**2 * squared_norms
            if (squared_norms <= thresholds).all():
                break
            direction = preconditioned + direction * (squared_norms / previous_squared_norms)
            scatter_product = self._apply_scatter_matrices(weights, class_means, direction)
            product = scatter_product + self.penalty * direction
            step_sizes = squared_norms / np.maximum((direction * product).sum(axis=0), 1e-300)
            coefficients += step_sizes * direction
            residual -= step_sizes * product
            previous_squared_norms = squared_norms
        return coefficients

    def _apply_scatter_matrices(self, weights: Array, class_means: Array, vectors: Array) -> Array:
        """Multiply each column of `vectors` by its class's scatter matrix, without forming it."""
        cast_vectors = vectors.astype(self.mean.dtype)
        mean_projections = (class_means * vectors).sum(axis=0).astype(self.mean.dtype)
        products = np.zeros_like(vectors)
        projection_sums = np.zeros(vectors.shape[1])
        for rows in self.batches:  # a batch is still in the CPU cache for its second product
            batch = self.features[rows]
            weighted_projections = (batch @ cast_vectors - mean_projections) * weights[rows]
            products += (weighted_projections.T @ batch).T
            projection_sums += weighted_projections.sum(axis=0)
        return products - np.outer(self.mean, projection_sums)

    def _compute_centred_moments(self, values: Array) -> Array:
        """Return (features − mean)ᵀ @ values, of shape (F, C), for `values` of shape (N, C)."""
        return (values.T @ self.features).T - np.outer(self.mean, values.sum(axis=0, dtype=float))

    def _compute_scatter_matrix(self, weights: Array, centre: Array) -> Array:
        """Return the weighted scatter matrix of the features about `centre`, of shape (F, F)."""
        scatter = np.zeros((len(centre), len(centre)))
        sqrt_weights = np.sqrt(weights).astype(centre.dtype)[:, None]
        for rows in self.batches:
            batch = self.features[rows] - centre
            batch *= sqrt_weights[rows]
            scatter += batch.T @ batch
        return scatter

    @cached_property
    def _scatter_eigendecomposition(self) -> tuple[Array, Array]:
        eigenvalues, eigenvectors = np.linalg.eigh(self.scatter)
        return np.maximum(eigenvalues, 0), eigenvectors
