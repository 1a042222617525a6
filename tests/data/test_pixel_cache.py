"""The memory-mapped cache of decoded images."""

import numpy as np
import pytest
from support.images import write_image

from vmmr.core.crop import ResizeConfig
from vmmr.data.image_record import ImageRecord
from vmmr.data.images import load_pixels
from vmmr.data.pixel_cache import CachedPixels

IMAGE_SIZE = 8


@pytest.fixture
def image_records(tmp_path, monkeypatch):
    """The records of six distinct images, with an empty cache in `tmp_path / "cache"`."""
    monkeypatch.setenv("VMMR_CACHE", str(tmp_path / "cache"))
    files = [write_image(tmp_path / f"{index}.png") for index in range(6)]
    return [ImageRecord(tmp_path, file.name, sha256=file.stem) for file in files]


def load_with_cache(records):
    return CachedPixels.from_records(records, IMAGE_SIZE)[np.arange(len(records))]


def load_without_cache(records):
    resize_config = ResizeConfig(IMAGE_SIZE, IMAGE_SIZE)
    return np.stack([load_pixels(record.file, resize_config) for record in records])


def test_pixel_cache_decodes_each_image_once(image_records):
    expected_pixels = load_without_cache(image_records)
    load_with_cache(image_records[:4])
    for record in image_records[:4]:
        record.file.unlink()

    indices = [5, 4, 3, 2, 1, 0, 0]
    pixels = load_with_cache([image_records[index] for index in indices])
    assert np.array_equal(pixels, expected_pixels[indices])


@pytest.mark.parametrize("filename", ["keys", "planes"])
@pytest.mark.parametrize("kept_fraction", [0, 0.45])
def test_pixel_cache_recovers_from_truncated_file(image_records, tmp_path, filename, kept_fraction):
    load_with_cache(image_records)
    (file,) = tmp_path.glob(f"cache/pixels/*/{filename}")
    file.write_bytes(file.read_bytes()[: int(kept_fraction * file.stat().st_size)])
    for records in (image_records[::-1], image_records):
        assert np.array_equal(load_with_cache(records), load_without_cache(records))
