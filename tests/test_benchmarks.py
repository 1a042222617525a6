"""The benchmarks' statistics and the baseline's augmentation. These tests time nothing."""

import numpy as np
from support.images import create_scene

from benchmarks.baselines import IMAGE_SIZE, augment_image, resize_image
from benchmarks.timing import compute_speedup, run_interleaved


def test_compute_speedup_pairs_interleaved_runs():
    durations = iter([1, 2, 10, 30, 2, 8])
    vmmr_seconds, baseline_seconds = run_interleaved(3, durations.__next__, durations.__next__)
    result = compute_speedup(vmmr_seconds, baseline_seconds)
    assert result["ratio"] == 3
    assert result["spread"] == [2, 4]
    assert result["seconds"] == 2


def test_augment_image_varies_pixels_and_preserves_mean_brightness():
    image = create_scene(0)
    augmented_images = np.stack([augment_image(image) for _ in range(60)])
    assert augmented_images.shape[1:] == (IMAGE_SIZE, IMAGE_SIZE, 3)
    assert augmented_images.dtype == np.uint8
    assert abs(augmented_images.mean() - np.mean(resize_image(image))) < 10
    assert augmented_images.std(axis=0).mean() > 5
