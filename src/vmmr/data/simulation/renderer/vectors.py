"""Vector operations on batches of shape (3, N), since NumPy is fastest along a long last axis."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.floating]
type Colour = tuple[float, float, float]  # sRGB, each channel in [0, 1]


def to_column(vector: ArrayLike) -> FloatArray:
    """Convert `vector` to a float32 array of shape (3, 1), which broadcasts against a batch."""
    return np.asarray(vector, np.float32).reshape(3, 1)


def compute_dot_product(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return the dot products, of shape (N,), of two batches of vectors."""
    # A matrix product would start BLAS threads in every worker process.
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def normalise_vectors(vectors: FloatArray) -> FloatArray:
    """Scale each vector to unit length. Zero vectors stay zero."""
    return vectors / np.sqrt(compute_dot_product(vectors, vectors) + 1e-20)


def compute_direction(azimuth: float, inclination: float) -> FloatArray:
    """Return the unit vector, of shape (3, 1), that points from the vehicle at the given angles.

    Both are in degrees. `azimuth` is 0 at the vehicle's rear and 90 at its left side, and
    `inclination` is measured up from the horizontal.
    """
    azimuth_radians, inclination_radians = np.radians([azimuth, inclination])
    x = -np.cos(azimuth_radians) * np.cos(inclination_radians)
    y = np.sin(azimuth_radians) * np.cos(inclination_radians)
    z = np.sin(inclination_radians)
    return to_column([x, y, z])
