"""The `paper` augmentation (Corrales Sánchez et al.): exactly one of six corruptions per image.

Each corruption takes float images of shape (N, 3, H, W) in [0, 1], and draws its parameters
independently for each image. Its output is not clamped.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from scipy.special import pdtrik
from torch import Tensor
from torch.nn import functional

from vmmr.core.config.recipes import TrainingConfig

SALT_AND_PEPPER_FRACTION = 0.02
BLUR_RADII = range(1, 6)  # kernel sizes from 3 to 11
BLUR_SIGMA = 6.0
POISSON_QUANTILE_COUNT = 512  # must be a power of two


def add_salt_and_pepper(images: Tensor, config: TrainingConfig) -> Tensor:
    """Set `SALT_AND_PEPPER_FRACTION` of the pixels to black or white, with equal probability."""
    noise = torch.rand_like(images[:, :1])
    is_white = noise < SALT_AND_PEPPER_FRACTION / 2
    return torch.where(noise < SALT_AND_PEPPER_FRACTION, is_white.float(), images)


def add_poisson_noise(images: Tensor, config: TrainingConfig) -> Tensor:
    """Add shot noise, for a mean photon count of `config.poisson_peak` at full intensity.

    Samples come from a table of quantiles, which is ten times as fast as a Poisson sampler.
    """
    table = _compute_poisson_quantiles(config.poisson_peak, images.device)
    # Each random int64 supplies four 16-bit samples.
    random_bits = images.new_empty(math.ceil(images.numel() / 4), dtype=torch.int64).random_()
    samples = random_bits.view(torch.int16)[: images.numel()]
    quantile_indices = (samples & (POISSON_QUANTILE_COUNT - 1)).view(images.shape)
    intensities = (images * 255).round_().int()
    table_indices = intensities.mul_(POISSON_QUANTILE_COUNT).add_(quantile_indices)
    return table.index_select(0, table_indices.flatten()).view(images.shape)


@cache
def _compute_poisson_quantiles(peak: float, device: torch.device) -> Tensor:
    """Return the flattened (256, POISSON_QUANTILE_COUNT) table of noisy values by intensity."""
    rates = np.linspace(0, peak, 256)[:, None]
    probabilities = (np.arange(POISSON_QUANTILE_COUNT) + 0.5) / POISSON_QUANTILE_COUNT
    photon_counts = np.where(rates > 0, np.ceil(pdtrik(probabilities, rates)), 0)
    return torch.tensor(photon_counts.ravel() / peak, dtype=torch.float32).to(device)


def add_speckle_noise(images: Tensor, config: TrainingConfig) -> Tensor:
    """Multiply each value by Gaussian noise with mean 1 and standard deviation `config.speckle`."""
    return torch.empty_like(images).normal_(1, config.speckle).mul_(images)


def apply_gaussian_blur(images: Tensor, config: TrainingConfig) -> Tensor:
    """Blur each image with a Gaussian kernel truncated at a random radius from `BLUR_RADII`."""
    max_radius = BLUR_RADII[-1]
    radii = torch.randint(BLUR_RADII.start, BLUR_RADII.stop, (len(images), 1), device=images.device)
    offsets = torch.arange(-max_radius, max_radius + 1, device=images.device)
    kernels = torch.exp(-(offsets**2) / (2 * BLUR_SIGMA**2)) * (offsets.abs() <= radii)
    kernels = (kernels / kernels.sum(dim=1, keepdim=True)).repeat_interleave(3, dim=0)
    # A separable convolution, in which every channel of every image is one group.
    channels = functional.pad(images, [max_radius] * 4, mode="reflect").flatten(0, 1)[None]
    for weight in (kernels[:, None, None, :], kernels[:, None, :, None]):
        channels = functional.conv2d(channels, weight, groups=len(kernels))
    return channels.reshape(images.shape)


def add_colour_cast(images: Tensor, config: TrainingConfig) -> Tensor:
    """Shift each channel by a uniform random offset of at most `config.colour_cast`."""
    offsets = images.new_empty(len(images), 3, 1, 1).uniform_(-1, 1)
    return images + config.colour_cast * offsets


def apply_colour_jitter(images: Tensor, config: TrainingConfig) -> Tensor:
    """Scale HSV saturation and value by independent factors within 1 ± `config.colour_jitter`.

    The factors are capped per pixel so that neither exceeds 1, which preserves the hue.
    """
    noise = images.new_empty(2, len(images), 1, 1, 1).uniform_(-1, 1)
    saturation_factors, value_factors = 1 + config.colour_jitter * noise
    value = images.amax(dim=1, keepdim=True).clamp(min=1e-6)
    saturation = (1 - images.amin(dim=1, keepdim=True) / value).clamp(min=1e-6)
    images = value - (value - images) * torch.minimum(saturation_factors, 1 / saturation)
    return images * torch.minimum(value_factors, 1 / value)


CORRUPTIONS: tuple[Callable[[Tensor, TrainingConfig], Tensor], ...] = (
    add_salt_and_pepper,
    add_poisson_noise,
    add_speckle_noise,
    apply_gaussian_blur,
    add_colour_cast,
    apply_colour_jitter,
)


def apply_random_corruptions(pixels: Tensor, config: TrainingConfig) -> Tensor:
    """Apply one of `CORRUPTIONS` to each image of uint8 `pixels`, and return floats in [0, 1]."""
    corruption_indices = torch.randint(len(CORRUPTIONS), (len(pixels),))
    corrupted_images = torch.empty_like(pixels, dtype=torch.float32)
    for corruption_index, corruption in enumerate(CORRUPTIONS):
        image_indices = to_device_indices(corruption_indices == corruption_index, pixels.device)
        if len(image_indices):
            images = pixels.index_select(0, image_indices).float().mul_(1 / 255)
            corrupted_images.index_copy_(0, image_indices, corruption(images, config).clamp_(0, 1))
    return corrupted_images


def to_device_indices(cpu_mask: Tensor, device: torch.device) -> Tensor:
    """Convert `cpu_mask` (N,) to indices on `device`. On a GPU, `nonzero` would synchronise."""
    return cpu_mask.nonzero().flatten().to(device, non_blocking=device.type == "cuda")
