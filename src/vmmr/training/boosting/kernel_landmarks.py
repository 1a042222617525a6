"""Select landmarks for the Gaussian kernel that makes a linear weak learner non-linear."""

import numpy as np

from vmmr.models.boosting.ensemble import Array, RbfFeatureMap

MAX_LANDMARK_COUNT = 1500  # divided equally among the classes, each of which has at least one
MIN_SAMPLES_PER_LANDMARK = 3
KMEANS_ITERATIONS = 2  # averaging out noise improves accuracy far more than convergence does
VARIANCE_SAMPLE_SIZE = 10_000
# Gamma times the total variance. At 1, the kernel is 1/e at the root-mean-square distance between
# the samples and their mean.
RELATIVE_GAMMA = 1.0


def fit_rbf_feature_map(features: Array, targets: Array) -> RbfFeatureMap:
    """Fit a feature map whose landmarks are k-means centroids within each class.

    `features` has shape (N, F), and `targets` has shape (N,).
    """
    class_indices = np.unique(targets)
    max_per_class = max(MAX_LANDMARK_COUNT // len(class_indices), 1)
    landmarks = np.vstack(
        [_compute_centroids(features[targets == index], max_per_class) for index in class_indices]
    )
    stride = max(len(features) // VARIANCE_SAMPLE_SIZE, 1)
    total_variance = features[::stride].var(axis=0, dtype=float).sum()
    return RbfFeatureMap(landmarks, gamma=np.array(RELATIVE_GAMMA / (total_variance or 1.0)))


def _compute_centroids(samples: Array, max_count: int) -> Array:
    """Run k-means from evenly spaced rows of `samples`. Empty clusters are dropped."""
    centroid_count = min(max_count, len(samples) // MIN_SAMPLES_PER_LANDMARK + 1)
    mean = samples.mean(axis=0)
    samples = samples - mean
    centroids = samples[np.linspace(0, len(samples) - 1, centroid_count).astype(int)]
    for _ in range(KMEANS_ITERATIONS):
        # Maximising x·c − ‖c‖² / 2 over centroids c minimises ‖x − c‖.
        assignments = (samples @ centroids.T - np.square(centroids).sum(axis=1) / 2).argmax(axis=1)
        membership = (assignments == np.unique(assignments)[:, None]).astype(samples.dtype)
        centroids = membership @ samples / membership.sum(axis=1, keepdims=True)
    return centroids + mean
