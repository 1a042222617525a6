"""Decoding and resizing images."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from support.images import write_image

from vmmr.core.crop import Crop, ResizeConfig
from vmmr.data import images
from vmmr.data.image_record import ImageRecord
from vmmr.data.images import (
    SIMULATED_COMMENT,
    UnreadableImageError,
    is_simulated,
    load_image,
    load_pixels,
)

RED = (255, 0, 0)
BLUE = (0, 0, 255)
GREY = (128, 128, 128)
WHITE = (255, 255, 255)


def encode_image(image, image_format, **options):
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


def encode_solid_image(mode, colour, image_format, **options):
    return encode_image(Image.new(mode, (24, 16), colour), image_format, **options)


def create_png_with_declared_size(width, height):
    """Return a small PNG whose header declares a size of `width` × `height`."""
    png = encode_solid_image("L", 0, "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


# The file content and the expected RGB colour, by test id.
ENCODED_IMAGES = {
    "grey": (encode_solid_image("L", 128, "JPEG"), GREY),
    "bilevel": (encode_solid_image("1", 1, "PNG"), WHITE),
    "cmyk": (encode_solid_image("CMYK", (0, 255, 255, 0), "JPEG"), RED),
    "palette": (encode_solid_image("P", RED, "GIF"), RED),
    "transparent palette": (encode_solid_image("P", RED, "PNG", transparency=0), WHITE),
    "transparent": (encode_solid_image("RGBA", (0, 0, 0, 0), "PNG"), WHITE),
    "half transparent": (encode_solid_image("LA", (0, 127), "PNG"), GREY),
    "16-bit png": (encode_solid_image("I;16", 0x8000, "PNG"), GREY),
    "16-bit tiff": (encode_solid_image("I;16", 0x8000, "TIFF"), GREY),
    "16-bit pgm": (encode_solid_image("I;16", 0x8000, "PPM"), GREY),
    "webp": (encode_solid_image("RGB", RED, "WEBP", lossless=True), RED),
    "heic": (encode_solid_image("RGB", GREY, "HEIF"), GREY),
    "avif": (encode_solid_image("RGB", GREY, "AVIF"), GREY),
    "bmp": (encode_solid_image("RGB", RED, "BMP"), RED),
}


@pytest.mark.parametrize("encoding", ENCODED_IMAGES)
def test_load_pixels_decodes_each_encoding_regardless_of_suffix(tmp_path, encoding):
    content, expected_colour = ENCODED_IMAGES[encoding]
    (tmp_path / "image.jpg").write_bytes(content)
    pixels = load_pixels(tmp_path / "image.jpg", ResizeConfig(8, 8))
    assert pixels.shape == (8, 8, 3)
    assert pixels.dtype == np.uint8
    assert np.abs(pixels - np.array(expected_colour)).max() <= 2


@pytest.mark.parametrize(
    ("orientation", "top_colour", "bottom_colour"), [(6, RED, BLUE), (8, BLUE, RED)]
)
def test_load_image_applies_exif_orientation(orientation, top_colour, bottom_colour):
    image = Image.new("RGB", (64, 32), BLUE)
    image.paste(RED, (0, 0, 32, 32))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation

    upright_image = load_image(encode_image(image, "JPEG", exif=exif), min_size=64)
    assert upright_image.size == (32, 64)
    assert upright_image.getpixel((16, 4)) == pytest.approx(top_colour, abs=8)
    assert upright_image.getpixel((16, 60)) == pytest.approx(bottom_colour, abs=8)


def test_load_image_applies_exif_orientation_despite_malformed_tag():
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "Canon"})
    content = encode_image(Image.new("RGB", (40, 20)), "JPEG", exif=exif)
    # Change the tag Make (0x010F) to ImageWidth (0x0100), for which a string is invalid.
    malformed_content = content.replace(b"\x01\x0f\x00\x02", b"\x01\x00\x00\x02")
    assert malformed_content != content
    assert load_image(malformed_content, min_size=40).size == (20, 40)


def test_load_pixels_resizes_wide_image_without_cropping():
    image = Image.new("RGB", (400, 40), BLUE)
    image.paste(RED, (0, 0, 100, 40))
    pixels = load_pixels(image, ResizeConfig(16, 16))
    assert tuple(pixels[8, 0]) == RED
    assert tuple(pixels[8, -1]) == BLUE


def test_load_pixels_is_equal_for_all_input_types(tmp_path):
    file = write_image(tmp_path / "a.png")
    resize_config = ResizeConfig(16, 16)
    expected_pixels = load_pixels(file, resize_config)
    with Image.open(file) as image:
        for image_like in (str(file), file.read_bytes(), image, np.asarray(image)):
            assert np.array_equal(load_pixels(image_like, resize_config), expected_pixels)


def test_load_image_downscales_jpeg_no_further_than_min_size():
    content = encode_image(Image.new("RGB", (800, 400)), "JPEG")
    assert load_image(content, min_size=90).size == (200, 100)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "gif"])
@pytest.mark.parametrize("kept_fraction", [0.02, 0.5, 0.9])
def test_load_image_rejects_truncated_file_at_smallest_scale(tmp_path, suffix, kept_fraction):
    content = write_image(tmp_path / f"a.{suffix}", seed=0, size=(64, 64)).read_bytes()
    with pytest.raises(UnreadableImageError, match=r"corrupt|not one of"):
        load_image(content[: int(len(content) * kept_fraction)], min_size=1)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b"<html>Not found</html>", "not one of JPEG", id="web page"),
        pytest.param(
            create_png_with_declared_size(11_000, 11_000), "over 120 megapixels", id="large"
        ),
        pytest.param(
            create_png_with_declared_size(60_000, 60_000), "over 120 megapixels", id="huge"
        ),
        pytest.param("no/such/image.jpg", "No such file", id="missing"),
        pytest.param(np.zeros((8, 8, 3)), "must be uint8", id="floats"),
        pytest.param(np.zeros((3, 8, 8), np.uint8), "height × width × 3", id="channels first"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_load_pixels_rejects_invalid_input_with_reason(image, message):
    with pytest.raises(UnreadableImageError, match=message):
        load_pixels(image, ResizeConfig(8, 8))


@pytest.mark.parametrize("image", [None, np.zeros((0, 0, 3), np.uint8), Image.new("F", (8, 8))])
def test_load_pixels_rejects_input_that_would_decode_as_black(image):
    with pytest.raises(UnreadableImageError):
        load_pixels(image, ResizeConfig(8, 8))


@pytest.mark.parametrize(
    ("comment", "expected"), [(SIMULATED_COMMENT, True), (b"my holiday", False), (b"", False)]
)
def test_is_simulated_requires_renderer_comment(comment, expected):
    assert is_simulated(encode_solid_image("RGB", RED, "JPEG", comment=comment)) is expected


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_every_crop_of_a_frame_is_rotated_once(tmp_path, monkeypatch, orientation, mode):
    monkeypatch.setattr(images, "STRIP_PIXELS", 70)  # several strips, of which the last is shorter
    file = tmp_path / "frame.png"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(write_image(file, size=(14, 12))).convert(mode).save(file, exif=exif)
    upright_pixels = np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB"))
    crops = [Crop(file, (0, 0, 8, 8)), Crop(file, (4, 4, 12, 12))]
    (_, first), (_, second) = images.load_pixels_in_parallel(crops, ResizeConfig(8, 8))
    assert np.array_equal(first, upright_pixels[:8, :8])
    assert np.array_equal(second, upright_pixels[4:12, 4:12])


def test_only_crops_have_a_new_cache_key(tmp_path):
    assert ImageRecord(tmp_path, "a.jpg", "hash").cache_key == "hash"
    assert ImageRecord(tmp_path, "a.jpg", "hash", "0 0 9 9").cache_key != "hash 0 0 9 9"


def test_large_image_is_halved_while_it_is_converted(monkeypatch):
    monkeypatch.setattr(images, "MAX_COPIED_PIXELS", 100)
    monkeypatch.setattr(images, "STRIP_PIXELS", 70)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(13, 15), dtype=np.uint8))
    assert np.array_equal(images.load_image(image, 4), image.convert("RGB").reduce(2))
    assert images.load_image(image, images.FULL_RESOLUTION).size == image.size
