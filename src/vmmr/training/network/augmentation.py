"""Data augmentation for a whole batch on its device, with independent parameters per image."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from vmmr.core.config.recipes import TrainingConfig
from vmmr.training.network.corruptions import apply_random_corruptions, to_device_indices

# The `camera` augmentation, which simulates the differences between cameras.
MIN_CROP_SCALE = 0.7  # relative to each side
MAX_CROP_SCALE = 1.1  # above 1, the image is padded by reflection
MAX_ROTATION_RADIANS = math.radians(8)
# Each of these properties is multiplied by a factor from 1 - jitter to 1 + jitter.
BRIGHTNESS_JITTER = 0.3
CONTRAST_JITTER = 0.3
SATURATION_JITTER = 0.6
CHANNEL_GAIN_JITTER = 0.1


def augment_batch(pixels: Tensor, config: TrainingConfig, *, flip: bool) -> Tensor:
    """Apply `config.augmentation` to uint8 `pixels` (N, 3, H, W), and return floats in [0, 1].

    If `flip`, every augmentation except `none` also mirrors each image with probability 0.5.
    """
    if config.augmentation == "camera":
        return _jitter_colours(_apply_random_affine(pixels / 255, flip))
    if flip and config.augmentation != "none":
        flip_indices = to_device_indices(torch.rand(len(pixels)) < 0.5, pixels.device)
        pixels = pixels.index_copy(0, flip_indices, pixels.index_select(0, flip_indices).flip(-1))
    if config.augmentation == "paper":
        return apply_random_corruptions(pixels, config)
    return pixels / 255


def _apply_random_affine(images: Tensor, flip: bool) -> Tensor:
    """Crop, rotate and, if `flip`, mirror `images` in a single resampling."""
    batch_size = len(images)
    scale = images.new_empty(batch_size, 2, 1).uniform_(MIN_CROP_SCALE, MAX_CROP_SCALE)
    translation = (1 - scale) * images.new_empty(batch_size, 2, 1).uniform_(-1, 1)
    angle = images.new_empty(batch_size).uniform_(-MAX_ROTATION_RADIANS, MAX_ROTATION_RADIANS)
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1)
    if flip:
        scale[:, 0] *= images.new_empty(batch_size, 1).bernoulli_(0.5) * 2 - 1
    transform = torch.cat([scale * rotation.view(batch_size, 2, 2), translation], dim=2)
    grid = functional.affine_grid(transform, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def _jitter_colours(images: Tensor) -> Tensor:
    def draw_factors(jitter: float, channel_count: int = 1) -> Tensor:
        return images.new_empty(len(images), channel_count, 1, 1).uniform_(1 - jitter, 1 + jitter)

    grey_images = images.mean(dim=1, keepdim=True)
    mean_grey = grey_images.mean(dim=(2, 3), keepdim=True)
    images = torch.lerp(grey_images, images, draw_factors(SATURATION_JITTER))
    images = torch.lerp(mean_grey, images, draw_factors(CONTRAST_JITTER))
    gains = draw_factors(BRIGHTNESS_JITTER) * draw_factors(CHANNEL_GAIN_JITTER, channel_count=3)
    return images.mul_(gains).clamp_(0, 1)
