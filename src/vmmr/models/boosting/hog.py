"""Histograms of oriented gradients (HOG), vectorised over batches of images."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from vmmr.core.utils.parallel import map_in_threads

CELL_SIZE_PIXELS = 8
ORIENTATION_COUNT = 9  # histogram bins over 180 degrees
L2_HYS_CLIP = 0.2
L2_HYS_EPSILON = 1e-5
PIXELS_PER_BATCH = 160_000  # keeps the intermediate arrays in the CPU cache
# In bin widths. Closer to a bin edge than this, float32 rounding could select the adjacent bin.
BIN_EDGE_TOLERANCE = 2e-5

# A cell first accumulates signed orientations, over 360 degrees, in twice as many bins. Two more
# bins follow: one for the full angle itself, and one for gradients that are discarded.
FULL_ANGLE_BIN = 2 * ORIENTATION_COUNT
DISCARD_BIN = FULL_ANGLE_BIN + 1
BINS_PER_CELL = DISCARD_BIN + 1


def hog(images: ArrayLike) -> NDArray[np.float32]:
    """Compute histograms of oriented gradients for a batch of greyscale images.

    Each image is divided into cells of 8 × 8 pixels. Each cell has a histogram of 9 unsigned
    orientations, normalised separately with L2-Hys. Rows and columns that do not fill a cell are
    ignored. Large batches are processed in several threads.

    Parameters
    ----------
    images : array-like of shape (n_images, height, width)
        Greyscale images of a boolean, integer or floating-point dtype, at least 8 pixels on each
        side. `uint8` is the fastest.

    Returns
    -------
    features : ndarray of shape (n_images, n_features), dtype=float32
        The concatenated histograms of each image, with cells in row-major order. `n_features` is
        ``(height // 8) * (width // 8) * 9``, which is 648 for a height of 50 and a width of 100.

    Raises
    ------
    ValueError
        If `images` has another shape or dtype, or contains NaN or infinity.

    Notes
    -----
    Each row equals ``skimage.feature.hog(image, 9, (8, 8), (1, 1))`` to single precision.

    Examples
    --------
    >>> import numpy as np
    >>> import vmmr
    >>> vmmr.hog(np.zeros((4, 50, 100), np.uint8)).shape
    (4, 648)
    """
    pixels = np.asarray(images)
    is_numeric = pixels.dtype.kind in "biuf"
    if pixels.ndim != 3 or min(pixels.shape[1:]) < CELL_SIZE_PIXELS or not is_numeric:
        raise ValueError(
            "images must be a numeric array of shape (n_images, height, width), at least "
            f"{CELL_SIZE_PIXELS} pixels on each side, such as (n_images, 50, 100). "
            f"Got dtype {pixels.dtype} and shape {pixels.shape}."
        )
    image_count, height, width = pixels.shape
    features = np.empty((image_count, count_hog_features(height, width)), np.float32)
    batch_size = max(PIXELS_PER_BATCH // (height * width), 1)

    def fill_batch(start: int) -> None:
        rows = slice(start, start + batch_size)
        features[rows] = _compute_batch_features(pixels[rows], batch_size)

    map_batches = map_in_threads if image_count > batch_size else map
    for _ in map_batches(fill_batch, range(0, image_count, batch_size)):
        pass
    return features


def count_hog_features(height: int, width: int) -> int:
    """Return the number of features that `hog` computes for an image of this size in pixels."""
    return (height // CELL_SIZE_PIXELS) * (width // CELL_SIZE_PIXELS) * ORIENTATION_COUNT


def _compute_batch_features(images: NDArray[Any], max_batch_size: int) -> NDArray[np.float32]:
    image_count, height, width = images.shape
    gradient_y, gradient_x = _compute_gradients(images)
    float32_y = gradient_y.astype(np.float32, copy=False)
    float32_x = gradient_x.astype(np.float32, copy=False)
    orientations = _compute_orientations(float32_y, float32_x)
    if gradient_y.dtype == np.int16:
        bins = orientations.astype(np.int8)  # an integer gradient is never on a bin edge
    else:
        bins = _compute_exact_bins(orientations, gradient_y, gradient_x)
    magnitudes = np.sqrt(float32_y * float32_y + float32_x * float32_x)

    cell_count = image_count * (height // CELL_SIZE_PIXELS) * (width // CELL_SIZE_PIXELS)
    flat_bins = _compute_cell_offsets(max_batch_size, height, width)[: len(bins)] + bins
    sums = np.bincount(flat_bins, magnitudes, minlength=(cell_count + 1) * BINS_PER_CELL)
    signed = sums[BINS_PER_CELL:].reshape(-1, BINS_PER_CELL).astype(np.float32)  # drops cell 0

    # Opposite directions have the same unsigned orientation.
    histograms = signed[:, :ORIENTATION_COUNT] + signed[:, ORIENTATION_COUNT:FULL_ANGLE_BIN]
    histograms[:, 0] += signed[:, FULL_ANGLE_BIN]
    if not np.isfinite(histograms).all():
        raise ValueError(
            "images must be finite. Got NaN, infinity or values that overflow float32."
        )
    clipped = np.minimum(_normalise_rows(histograms / CELL_SIZE_PIXELS**2), L2_HYS_CLIP)
    return _normalise_rows(clipped).reshape(image_count, -1)


def _compute_gradients(images: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the flattened vertical and horizontal central differences, zero at the borders."""
    dtype: DTypeLike
    if images.dtype == np.uint8:
        dtype = np.int16
    elif images.dtype in (np.float16, np.float32):
        dtype = np.float32
    else:
        dtype = np.float64
    width = images.shape[2]
    pixels = images.astype(dtype, copy=False).ravel()
    gradient_y, gradient_x = np.empty((2, pixels.size), dtype)
    np.subtract(pixels[2 * width :], pixels[: -2 * width], out=gradient_y[width:-width])
    np.subtract(pixels[2:], pixels[:-2], out=gradient_x[1:-1])
    gradient_y.reshape(images.shape)[:, [0, -1]] = 0
    gradient_x.reshape(images.shape)[:, :, [0, -1]] = 0
    return gradient_y, gradient_x


def _compute_orientations(
    gradient_y: NDArray[np.float32], gradient_x: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return the direction of each gradient in bin widths, from 0 to `FULL_ANGLE_BIN`."""
    orientations = np.arctan2(gradient_y, gradient_x)
    orientations *= np.float32(ORIENTATION_COUNT / np.pi)
    # The 1e-6 prevents a horizontal gradient from rounding into the bin below.
    orientations += np.float32(ORIENTATION_COUNT + 1e-6)
    return orientations


def _compute_exact_bins(
    orientations: NDArray[np.float32], gradient_y: NDArray[Any], gradient_x: NDArray[Any]
) -> NDArray[np.int8]:
    """Return the bin of each orientation, recomputed in float64 where it is near a bin edge."""
    bins = orientations.astype(np.int8)
    is_near_edge = np.abs(orientations - np.rint(orientations)) < BIN_EDGE_TOLERANCE
    indices = np.flatnonzero(is_near_edge & (gradient_y != 0))
    radians = np.arctan2(gradient_y[indices], gradient_x[indices], dtype=np.float64)
    degrees = np.rad2deg(radians) % 180
    # The remainder can round up to 180, which scikit-image counts in no bin.
    bins[indices] = np.where(degrees < 180, degrees // (180 / ORIENTATION_COUNT), DISCARD_BIN)
    return bins


@cache
def _compute_cell_offsets(batch_size: int, height: int, width: int) -> NDArray[np.intp]:
    """Return, for each pixel of a flattened batch, the index of the first bin of its cell.

    Cells are numbered from 1. Cell 0 collects the pixels outside all complete cells.
    """
    image, y, x = np.ogrid[:batch_size, :height, :width]
    row_count = height // CELL_SIZE_PIXELS
    column_count = width // CELL_SIZE_PIXELS
    row = y // CELL_SIZE_PIXELS
    column = x // CELL_SIZE_PIXELS
    cell = 1 + (image * row_count + row) * column_count + column
    is_in_cell = (row < row_count) & (column < column_count)
    return (np.where(is_in_cell, cell, 0) * BINS_PER_CELL).ravel()


def _normalise_rows(histograms: NDArray[np.float32]) -> NDArray[np.float32]:
    squared_norms = np.einsum("ij,ij->i", histograms, histograms)
    return histograms / np.sqrt(squared_norms + L2_HYS_EPSILON**2)[:, None]
