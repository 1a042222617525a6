"""Convert an image to the grey input of HOG, with random affine warps and horizontal flips."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from vmmr.data.images import Pixels

# The size of the input of HOG, in pixels.
HOG_IMAGE_WIDTH = 100
HOG_IMAGE_HEIGHT = 50
SUPERSAMPLING_FACTOR = (
    2  # images are loaded and warped at this multiple of that size, then downsampled
)

MAX_ROTATION_RADIANS = math.radians(7)
MAX_SHEAR = 0.1
MAX_ZOOM_FRACTION = 0.06
MAX_SHIFT_FRACTION = 0.02
PADDING_PIXELS = 32  # added before warping, to fill the corners that a rotation exposes
UNWARPED_COUNT = 2  # the original image and its horizontal flip


def get_flip_mask(augmentation_count: int) -> NDArray[np.bool_]:
    """Return a mask of the augmentations to flip horizontally: those with an odd index."""
    return np.arange(augmentation_count) % 2 == 1


def create_grey_augmentations(
    pixels: Pixels, flip_mask: NDArray[np.bool_], rng: Generator
) -> Pixels:
    """Create one downsampled grey augmentation of an image for each element of `flip_mask`.

    `pixels` is an RGB image of shape (100, 200, 3), and the result has shape
    (len(flip_mask), 50, 100). All but the first `UNWARPED_COUNT` augmentations are randomly warped.
    """
    grey_image = Image.fromarray(pixels).convert("L")
    augmentations = np.empty((len(flip_mask), HOG_IMAGE_HEIGHT, HOG_IMAGE_WIDTH), np.uint8)
    augmentations[:UNWARPED_COUNT] = np.asarray(grey_image.reduce(SUPERSAMPLING_FACTOR))
    if len(flip_mask) > UNWARPED_COUNT:
        padded_image = Image.fromarray(np.pad(np.asarray(grey_image), PADDING_PIXELS, "edge"))
        transforms = _draw_affine_transforms(len(flip_mask) - UNWARPED_COUNT, rng)
        for index, transform in enumerate(transforms, start=UNWARPED_COUNT):
            warped = padded_image.transform(grey_image.size, Image.Transform.AFFINE, transform)
            augmentations[index] = np.asarray(warped.reduce(SUPERSAMPLING_FACTOR))
    augmentations[flip_mask] = augmentations[flip_mask, :, ::-1]
    return augmentations


def _draw_affine_transforms(count: int, rng: Generator) -> list[list[float]]:
    """Draw `count` affine maps from output to padded-image coordinates, as Pillow's 6-tuples."""
    image_size = SUPERSAMPLING_FACTOR * np.array([HOG_IMAGE_WIDTH, HOG_IMAGE_HEIGHT])
    draws = rng.uniform(-1, 1, (5, count))
    angle = MAX_ROTATION_RADIANS * draws[0]
    shear = MAX_SHEAR * draws[1]
    zoom = 1 + MAX_ZOOM_FRACTION * draws[2]
    shift = MAX_SHIFT_FRACTION * draws[3:].T

    cos = np.cos(angle)
    sin = np.sin(angle)
    matrices = zoom * np.array([[cos, shear * cos - sin], [sin, shear * sin + cos]])
    matrices = matrices.transpose(2, 0, 1)
    offsets = PADDING_PIXELS + image_size * (0.5 + shift) - matrices @ image_size / 2
    return np.dstack([matrices, offsets]).reshape(count, 6).tolist()
