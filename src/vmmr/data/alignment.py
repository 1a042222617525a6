"""Align pairs of thumbnails, and measure how well they then agree.

The alignment is the inverse compositional Lucas-Kanade algorithm with an affine warp, from coarse
to fine. All pairs are processed together, since one pair is too little work for a NumPy call.
"""

from itertools import product
from math import cos, sin

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

type FloatArray = NDArray[np.float32]

THUMBNAIL_SIZE = 48  # pixels per side
# Only the centre is compared, since a copy's border may be cropped off or filled in.
TEMPLATE_EXTENT = 0.66  # as a fraction of each side
# The initial warps that are tried, in units of half an image side, and as scale factors.
INITIAL_SHIFTS = (-0.36, -0.18, 0.0, 0.18, 0.36)
INITIAL_SCALES = (0.85, 1.0, 1.18)
INITIAL_ANGLES = (-0.2, 0.0, 0.2)  # radians
MIN_INITIAL_CORRELATION = 0.75
# For each stage: the blur in pixels, the samples per side, the iterations, and the correlation
# below which a pair is rejected.
STAGES = ((3.0, 8, 5, 0.92), (1.5, 12, 3, 0.93), (0.8, 20, 3, 0.93))
MAX_WARP_DEVIATION = 0.6  # of any affine parameter from the identity
COMPARISON_SIZE = 32  # samples per side of the aligned centres
COMPARISON_BLUR = 1.0
REGION_SIZE = 4  # samples per side
MIN_OVERLAP = 0.7  # the fraction of the template that must be inside the other image


def compute_aligned_differences(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> FloatArray:
    """Align each pair of grey thumbnails (N, H, W), also as mirror images, and compare them.

    Return the difference (N,) in the region that differs most, in standard deviations of the
    image, or infinity if the alignment fails. Two cars of one model agree overall, but differ in
    some reflection or number plate.
    """
    differences = np.full(len(first), np.inf, np.float32)
    indices = np.tile(np.arange(len(first)), 2)
    first, second = first[indices], np.concatenate([second, second[:, :, ::-1]])
    warps, correlations = _search_initial_warps(first, second)
    is_kept = correlations > MIN_INITIAL_CORRELATION
    for blur, side, iteration_count, min_correlation in STAGES:
        first, second, indices = first[is_kept], second[is_kept], indices[is_kept]
        templates, images = _blur_images(first, blur), _blur_images(second, blur)
        warps, correlations = _refine_warps(
            templates, images, warps[is_kept], side, iteration_count
        )
        deviations = np.abs(warps - np.eye(3)).max(axis=(1, 2), initial=0)
        is_kept = (correlations > min_correlation) & (deviations < MAX_WARP_DEVIATION)
    aligned_differences = _compare_regions(first[is_kept], second[is_kept], warps[is_kept])
    np.minimum.at(differences, indices[is_kept], aligned_differences)
    return differences


def _search_initial_warps(
    first: NDArray[np.uint8], second: NDArray[np.uint8]
) -> tuple[FloatArray, FloatArray]:
    """Return each pair's best initial warp (N, 3, 3), and its correlation (N,)."""
    blur, side, *_ = STAGES[0]
    rotations = np.array(
        [
            [[cos(angle), -sin(angle), 0], [sin(angle), cos(angle), 0], [0, 0, 1]]
            for angle in INITIAL_ANGLES
        ],
        np.float32,
    )
    points = np.hstack(list(rotations @ _build_grid(side)))
    template_values = _sample_images(_blur_images(first, blur), points[None])
    templates = _normalise_rows(template_values.reshape(-1, len(rotations), side**2))

    # Only the templates are rotated, so sampling `second` on many grids is two matrix products.
    kernel = _build_blur_kernel(THUMBNAIL_SIZE, blur)
    coordinates = np.linspace(-TEMPLATE_EXTENT, TEMPLATE_EXTENT, side)
    shift_count = len(INITIAL_SHIFTS)
    images = second.astype(np.float32)
    correlations_by_scale = []
    for scale in INITIAL_SCALES:
        positions = np.add.outer(INITIAL_SHIFTS, scale * coordinates).ravel()
        pixels = ((positions + 1) * THUMBNAIL_SIZE / 2).astype(int).clip(0, THUMBNAIL_SIZE - 1)
        grids = (kernel[pixels] @ images @ kernel[pixels].T).reshape(
            -1, shift_count, side, shift_count, side
        )
        grids = _normalise_rows(grids.transpose(0, 1, 3, 2, 4).reshape(-1, shift_count**2, side**2))
        products = grids @ templates.transpose(0, 2, 1)
        correlations_by_scale.append(products.reshape(-1, shift_count**2 * len(rotations)))
    correlations = np.hstack(correlations_by_scale)

    parameters = product(INITIAL_SCALES, INITIAL_SHIFTS, INITIAL_SHIFTS)
    placements = np.array(
        [[[scale, 0, x], [0, scale, y], [0, 0, 1]] for scale, y, x in parameters], np.float32
    )
    warps = (placements[:, None] @ rotations.transpose(0, 2, 1)).reshape(-1, 3, 3)
    return warps[correlations.argmax(axis=1)], correlations.max(axis=1)


def _compare_regions(
    first: NDArray[np.uint8], second: NDArray[np.uint8], warps: FloatArray
) -> FloatArray:
    points = _build_grid(COMPARISON_SIZE)
    warped_points = warps @ points
    is_inside = (np.abs(warped_points[:, :2]) < 1 - 1 / THUMBNAIL_SIZE).all(axis=1)
    inside_counts = is_inside.sum(axis=1, keepdims=True).clip(1)

    def standardise_samples(images: NDArray[np.uint8], positions: FloatArray) -> FloatArray:
        values = _sample_images(images.astype(np.float32), positions) * is_inside
        values = (values - values.sum(axis=1, keepdims=True) / inside_counts) * is_inside
        # Blurring after the warp gives both images the same sharpness, whatever their scales.
        values = _blur_images(values.reshape(-1, COMPARISON_SIZE, COMPARISON_SIZE), COMPARISON_BLUR)
        return _normalise_rows(values.reshape(-1, COMPARISON_SIZE**2)) * np.sqrt(inside_counts)

    residuals = standardise_samples(first, points[None]) - standardise_samples(
        second, warped_points
    )
    region_count = COMPARISON_SIZE // REGION_SIZE
    regions = residuals.reshape(-1, region_count, REGION_SIZE, region_count, REGION_SIZE)
    differences = np.sqrt(np.square(regions).mean(axis=(2, 4)).max(axis=(1, 2), initial=0))
    return np.where(is_inside.mean(axis=1) >= MIN_OVERLAP, differences, np.inf)


def _refine_warps(
    templates: FloatArray, images: FloatArray, warps: FloatArray, side: int, iteration_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return improved `warps` (N, 3, 3) from templates to images, and the correlations (N,)."""
    points = _build_grid(side)
    values = _sample_images(templates, points[None])
    norms = np.linalg.norm(values - values.mean(axis=1, keepdims=True), axis=1) + 1e-3
    values = _normalise_rows(values)
    gradients = [
        _sample_images(np.gradient(templates, axis=axis), points[None]) * (THUMBNAIL_SIZE / 2)
        for axis in (2, 1)
    ]
    jacobians = np.concatenate([gradient[:, None] * points for gradient in gradients], axis=1)
    jacobians /= norms[:, None, None]  # (N, 6, P)
    # Changes of brightness and contrast are not motion, so project them out.
    jacobians -= jacobians.mean(axis=2, keepdims=True)
    jacobians -= (jacobians @ values[:, :, None]) * values[:, None]
    hessians = jacobians @ jacobians.transpose(0, 2, 1) + np.float32(0.02) * np.eye(6, dtype="f4")
    solvers = np.linalg.inv(hessians) @ jacobians
    for _ in range(iteration_count):
        errors = _normalise_rows(_sample_images(images, warps @ points)) - values
        updates = np.tile(np.eye(3, dtype=np.float32), (len(warps), 1, 1))
        updates[:, :2] += (solvers @ errors[:, :, None]).reshape(-1, 2, 3).clip(-0.3, 0.3)
        warps = warps @ np.linalg.inv(updates)
    return warps, (_normalise_rows(_sample_images(images, warps @ points)) * values).sum(axis=1)


def _build_grid(side: int) -> FloatArray:
    """Return homogeneous points (3, side²) that cover the template. An image spans -1 to 1."""
    x, y = np.meshgrid(*[np.linspace(-TEMPLATE_EXTENT, TEMPLATE_EXTENT, side)] * 2)
    return np.stack([x.ravel(), y.ravel(), np.ones(side**2)]).astype(np.float32)


def _sample_images(images: FloatArray, points: FloatArray) -> FloatArray:
    """Interpolate `images` (N, H, W) bilinearly at `points` (N or 1, 3, P), giving (N, P)."""
    pixels = ((points[:, :2] + 1) * (THUMBNAIL_SIZE / 2) - 0.5).clip(0, THUMBNAIL_SIZE - 1.001)
    floors = np.floor(pixels)
    x_weights, y_weights = (pixels - floors).transpose(1, 0, 2)
    offsets = (floors[:, 1] * THUMBNAIL_SIZE + floors[:, 0]).astype(np.intp)
    offsets = offsets + np.arange(len(images))[:, None] * THUMBNAIL_SIZE**2
    flat_images = images.ravel()

    def interpolate_row(row_offsets: NDArray[np.intp]) -> FloatArray:
        left = flat_images.take(row_offsets)
        return left + x_weights * (flat_images.take(row_offsets + 1) - left)

    top = interpolate_row(offsets)
    return top + y_weights * (interpolate_row(offsets + THUMBNAIL_SIZE) - top)


def _blur_images(images: NDArray[np.uint8] | FloatArray, sigma: float) -> FloatArray:
    """Apply a Gaussian blur as two matrix products, which is faster than a filter at this size."""
    kernel = _build_blur_kernel(images.shape[1], sigma)
    return kernel @ images.astype(np.float32) @ kernel.T


def _build_blur_kernel(size: int, sigma: float) -> FloatArray:
    return gaussian_filter(np.eye(size, dtype=np.float32), sigma, axes=0)


def _normalise_rows(values: FloatArray) -> FloatArray:
    centred = values - values.mean(axis=-1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + np.float32(1e-3))
