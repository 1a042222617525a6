"""The statistics of the paper's corruptions, and of horizontal flips."""

import numpy as np
import pytest
import torch
from matplotlib.colors import rgb_to_hsv

from vmmr.core.config.recipes import TrainingConfig
from vmmr.training.network import corruptions
from vmmr.training.network.augmentation import augment_batch

PAPER_CONFIG = TrainingConfig.parse_values({"recipe": "paper"}, "test")


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


def create_grey_images(intensity=0.4):
    return torch.full((300, 3, 32, 32), intensity)


def test_salt_and_pepper_replaces_two_percent_of_pixels():
    noisy_images = corruptions.add_salt_and_pepper(create_grey_images(0.4), PAPER_CONFIG)
    fractions = [(noisy_images == value).all(dim=1).float().mean().item() for value in (0, 1, 0.4)]
    assert fractions == pytest.approx([0.01, 0.01, 0.98], abs=0.001)


@pytest.mark.parametrize("intensity", [0.2, 0.4])
def test_poisson_noise_variance_equals_mean(intensity):
    photon_counts = 255 * corruptions.add_poisson_noise(create_grey_images(intensity), PAPER_CONFIG)
    moments = [photon_counts.mean(), photon_counts.var()]
    assert moments == pytest.approx([255 * intensity] * 2, rel=0.01)


@pytest.mark.parametrize("intensity", [0.1, 0.4])
def test_speckle_noise_is_proportional_to_intensity(intensity):
    noisy_images = corruptions.add_speckle_noise(create_grey_images(intensity), PAPER_CONFIG)
    moments = [noisy_images.mean(), noisy_images.std()]
    assert moments == pytest.approx([intensity, 0.1 * intensity], rel=0.01)


def test_blur_uses_odd_kernel_sizes_from_3_to_11_and_sigma_6():
    impulses = create_grey_images(0.0)
    impulses[..., 16, 16] = 1
    responses = corruptions.apply_gaussian_blur(impulses, PAPER_CONFIG)
    kernel_sizes = (responses[:, 0, 16] > 0).sum(dim=1)
    assert kernel_sizes.unique().tolist() == [3, 5, 7, 9, 11]
    assert kernel_sizes.bincount()[3::2].min() > 40
    assert torch.allclose(responses.sum(dim=(2, 3)), torch.tensor(1.0))
    kernel = responses[kernel_sizes == 11][0, 1]
    assert (kernel[16, 21] / kernel[16, 16]).item() == pytest.approx(np.exp(-25 / 72))
    assert torch.allclose(kernel, kernel.T)


def test_colour_cast_adds_independent_constant_per_channel():
    images = create_grey_images()
    differences = corruptions.add_colour_cast(images, PAPER_CONFIG) - images
    assert differences.std(dim=(2, 3)).max() < 1e-6
    offsets = differences[..., 0, 0]
    assert [offsets.abs().max(), offsets.std()] == pytest.approx([0.1, 0.1 / 3**0.5], rel=0.05)
    assert abs(np.corrcoef(offsets.T)[0, 1]) < 0.15


def test_colour_jitter_scales_saturation_and_value_independently_and_preserves_hue():
    colour = torch.tensor([0.6, 0.4, 0.3])
    images = colour.view(1, 3, 1, 1).expand(600, 3, 1, 1)
    jittered_colours = corruptions.apply_colour_jitter(images, PAPER_CONFIG)[..., 0, 0]
    hsv_ratios = rgb_to_hsv(jittered_colours) / rgb_to_hsv(colour)
    hue_ratios, saturation_ratios, value_ratios = hsv_ratios.T
    assert hue_ratios == pytest.approx(1, abs=1e-4)
    for ratios in (saturation_ratios, value_ratios):
        assert [ratios.min(), ratios.max()] == pytest.approx([0.7, 1.3], abs=0.01)
    assert abs(np.corrcoef(saturation_ratios, value_ratios)[0, 1]) < 0.15


def test_random_corruptions_apply_exactly_one_per_image(monkeypatch):
    # Each stub adds its number, in tenths, to a black image.
    stubs = [lambda images, _, number=number: images + number / 10 for number in range(1, 7)]
    assert len(corruptions.CORRUPTIONS) == len(stubs)
    monkeypatch.setattr(corruptions, "CORRUPTIONS", stubs)
    black_pixels = torch.zeros(6000, 3, 1, 1, dtype=torch.uint8)
    images = corruptions.apply_random_corruptions(black_pixels, PAPER_CONFIG)
    stub_numbers = (10 * images[:, 0]).round().long().flatten()
    assert (stub_numbers.bincount() / 1000).tolist() == pytest.approx([0] + [1] * 6, abs=0.1)


@pytest.mark.parametrize("augmentation", ["camera", "paper", "flip"])
@pytest.mark.parametrize(("flip", "expected_fraction"), [(True, 0.5), (False, 0.0)])
def test_augment_batch_mirrors_half_only_if_flip(augmentation, flip, expected_fraction):
    left_to_right_ramp = torch.linspace(50, 200, 16).byte().expand(400, 3, 16, 16)
    config = PAPER_CONFIG.model_copy(update={"augmentation": augmentation})
    images = augment_batch(left_to_right_ramp, config, flip=flip)
    is_mirrored = images[..., :8].mean(dim=(1, 2, 3)) > images[..., 8:].mean(dim=(1, 2, 3))
    assert is_mirrored.float().mean() == pytest.approx(expected_fraction, abs=0.07)
    assert images.min() >= 0
    assert images.max() <= 1
