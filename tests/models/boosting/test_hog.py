import numpy as np
import pytest
from skimage.feature import hog
from skimage.transform import resize
from support.images import create_scene

import vmmr

IMAGE_CONVERSIONS = {
    "uint8": lambda images: images.astype(np.uint8),
    "uint16": lambda images: images.astype(np.uint16) * 200,
    "float64": lambda images: images / 255,
    "float32": lambda images: (images / 255).astype(np.float32),
    "bool": lambda images: images > 128,
    # Interpolation leaves gradients that are horizontal except for rounding errors.
    "interpolated": lambda images: resize(images[:, :20, :37] / 255, images.shape),
    "non-contiguous": lambda images: images.astype(np.uint8)[:, ::-1, 3:70],
}


def compute_reference_features(images):
    return np.stack([hog(image, 9, (8, 8), (1, 1)) for image in images])


def create_grey_images():
    """Return smooth, blocky, constant and noisy images, of shape (41, 50, 100)."""
    rng = np.random.default_rng(0)
    smooth = [np.asarray(create_scene(seed, (100, 50)).convert("L")) for seed in range(30)]
    blocky = rng.integers(256, size=(5, 5, 10)).repeat(10, axis=1).repeat(10, axis=2)
    constant = np.full((1, 50, 100), 7)
    noisy = rng.integers(256, size=(5, 50, 100))
    return np.concatenate([smooth, blocky, constant, noisy])


@pytest.mark.parametrize("conversion", IMAGE_CONVERSIONS)
def test_hog_matches_scikit_image(conversion):
    images = IMAGE_CONVERSIONS[conversion](create_grey_images())
    assert np.allclose(vmmr.hog(images), compute_reference_features(images), atol=1e-5)


def test_hog_bins_uint8_gradients_near_bin_edges():
    # One single-cell image for every uint8 gradient, which it has at pixel (3, 3).
    gradient_y, gradient_x = np.mgrid[-255:256, -255:256].reshape(2, -1)
    images = np.zeros((len(gradient_y), 8, 8), np.uint8)
    images[:, 2, 3] = np.maximum(-gradient_y, 0)
    images[:, 4, 3] = np.maximum(gradient_y, 0)
    images[:, 3, 2] = np.maximum(-gradient_x, 0)
    images[:, 3, 4] = np.maximum(gradient_x, 0)

    degrees = np.rad2deg(np.arctan2(gradient_y, gradient_x)) % 180
    distance_to_edge = np.abs((degrees + 10) % 20 - 10)
    is_horizontal = gradient_y == 0
    nearest_indices = np.argsort(np.where(is_horizontal, 9, distance_to_edge))[:300]
    images = images[[*nearest_indices, *np.flatnonzero(is_horizontal)[::20]]]
    assert np.allclose(vmmr.hog(images), compute_reference_features(images), atol=1e-5)


def test_hog_returns_648_columns_for_empty_batch():
    assert vmmr.hog(np.zeros((0, 50, 100))).shape == (0, 648)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((50, 100)), r"images must be a numeric array.*shape \(50, 100\)"),
        (np.zeros((2, 50, 100, 3)), r"images must be a numeric array.*shape \(2, 50, 100, 3\)"),
        (np.full((1, 50, 100), np.nan), "images must be finite"),
    ],
)
def test_hog_rejects_invalid_images(images, message):
    with pytest.raises(ValueError, match=message):
        vmmr.hog(images)
