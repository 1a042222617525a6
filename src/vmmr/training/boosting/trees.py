"""Build many shallow least-squares trees at once from feature histograms.

Shapes use N for samples, F for features, T for trees and K for the outputs of each tree.
"""

import numpy as np
from scipy.sparse import csr_array

from vmmr.core.utils.parallel import map_in_threads
from vmmr.models.boosting.ensemble import Array

BIN_COUNT = 32
BINNING_SAMPLE_SIZE = 20_000  # the approximate number of rows from which bin edges are computed
FEATURES_PER_BLOCK = 64
GAIN_TOLERANCE = 1e-9  # relative; closer gains are tied, so that rounding never selects a split


class HistogramTreeBuilder:
    """Builds complete binary regression trees of a fixed depth, on features that are binned once.

    `features` has shape (N, F). `sample_weight`, of shape (N,), only affects the bin edges.
    """

    def __init__(self, features: Array, sample_weight: Array, depth: int) -> None:
        self.depth = depth
        stride = max(len(features) // BINNING_SAMPLE_SIZE, 1)
        self.bin_edges = np.array(  # (F, BIN_COUNT − 1)
            [_compute_bin_edges(column, sample_weight[::stride]) for column in features[::stride].T]
        )
        self.binned_features = np.array(  # (F, N)
            [
                edges.searchsorted(column).astype(np.uint8)
                for edges, column in zip(self.bin_edges, features.T, strict=True)
            ]
        )
        ones = np.ones(len(features) * FEATURES_PER_BLOCK, features.dtype)  # shared by all blocks
        self.indicator_blocks = [
            _build_indicator_matrix(self.binned_features[start : start + FEATURES_PER_BLOCK], ones)
            for start in range(0, len(self.binned_features), FEATURES_PER_BLOCK)
        ]

    def build_trees(self, weights: Array, weighted_responses: Array) -> tuple[Array, Array, Array]:
        """Build T trees, level by level.

        Args:
            weights: The weight of each sample in each tree, of shape (N, T).
            weighted_responses: The responses multiplied by those weights, of shape (N, T, K).

        Returns:
            The feature index and the threshold of each split, both of shape (T, internal nodes),
            and the weighted mean response of each leaf, of shape (T, leaves, K).
        """
        sample_count, tree_count = weights.shape
        # The last axis holds the weight, then the K weighted responses.
        statistics = np.concatenate([weights[..., None], weighted_responses], axis=2)
        sample_indices, tree_indices = np.ogrid[:sample_count, :tree_count]
        nodes = np.zeros((sample_count, tree_count), np.intp)  # indices within the current level
        split_features = []
        thresholds = []
        for level in range(self.depth):
            shape = (sample_count, tree_count, 2**level, statistics.shape[2])
            node_statistics = np.zeros(shape, self.indicator_blocks[0].dtype)
            node_statistics[sample_indices, tree_indices, nodes] = statistics
            best_features, best_bins = self._find_best_splits(node_statistics)
            split_features.append(best_features)
            thresholds.append(self.bin_edges[best_features, best_bins])
            sample_bins = self.binned_features[best_features[tree_indices, nodes], sample_indices]
            nodes = 2 * nodes + (sample_bins > best_bins[tree_indices, nodes])

        leaf_sums = np.stack(
            [
                (statistics * (nodes == leaf)[..., None]).sum(axis=0, dtype=float)
                for leaf in range(2**self.depth)
            ],
            axis=1,
        )
        leaf_means = leaf_sums[..., 1:] / (leaf_sums[..., :1] + 1e-30)
        return np.hstack(split_features), np.hstack(thresholds), leaf_means

    def _find_best_splits(self, node_statistics: Array) -> tuple[Array, Array]:
        """Return the best feature of each node and its last left bin, both of shape (T, nodes).

        `node_statistics` has shape (N, T, nodes, 1 + K), and is zero outside each sample's node.
        """

        def compute_gains(indicator: csr_array) -> Array:
            histograms = indicator.T @ node_statistics.reshape(len(node_statistics), -1)
            histograms = histograms.reshape(-1, BIN_COUNT, *node_statistics.shape[1:])
            cumulative_sums = histograms.cumsum(axis=1, dtype=float)
            left_sums = cumulative_sums[:, :-1]
            right_sums = cumulative_sums[:, -1:] - left_sums
            return _compute_explained_squares(left_sums) + _compute_explained_squares(right_sums)

        gains = np.concatenate(list(map_in_threads(compute_gains, self.indicator_blocks)))
        gains = gains.reshape(-1, *gains.shape[2:])  # (F × (BIN_COUNT − 1), T, nodes)
        is_best = gains >= gains.max(axis=0) * (1 - GAIN_TOLERANCE)
        return np.divmod(is_best.argmax(axis=0), BIN_COUNT - 1)


def _compute_explained_squares(sums: Array) -> Array:
    """Return the sum of squares that a leaf's mean explains, from its summed statistics."""
    total_weights = sums[..., 0]
    total_responses = sums[..., 1:]
    return np.square(total_responses).sum(axis=-1) / np.maximum(total_weights, 1e-30)


def _compute_bin_edges(column: Array, sample_weight: Array) -> Array:
    """Return `BIN_COUNT` − 1 edges that give each bin about the same weight.

    Each edge is midway between two adjacent distinct values. Unused edges are infinite.
    """
    values, value_indices = np.unique(column, return_inverse=True)
    if len(values) > BIN_COUNT:
        cumulative_weight = np.bincount(value_indices, sample_weight).cumsum() / sample_weight.sum()
        quantiles = np.arange(1, BIN_COUNT) / BIN_COUNT
        lower_indices = np.unique(cumulative_weight[:-2].searchsorted(quantiles))
    else:
        lower_indices = np.arange(len(values) - 1)
    edges = (values[lower_indices].astype(float) + values[lower_indices + 1]) / 2
    return np.pad(edges, (0, BIN_COUNT - 1 - len(edges)), constant_values=np.inf)


def _build_indicator_matrix(binned_features: Array, ones: Array) -> csr_array:
    """One-hot encode bins of shape (F, N) as a sparse matrix of shape (N, F × `BIN_COUNT`).

    One product with this matrix computes the histograms of all F features.
    """
    feature_count, sample_count = binned_features.shape
    feature_offsets = BIN_COUNT * np.arange(feature_count, dtype=np.int32)
    column_indices = (binned_features.T + feature_offsets).ravel()
    row_starts = feature_count * np.arange(sample_count + 1, dtype=np.int32)
    return csr_array(
        (ones[: binned_features.size], column_indices, row_starts),
        shape=(sample_count, feature_count * BIN_COUNT),
    )
