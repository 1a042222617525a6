"""Image decoding and resizing. Training, prediction and serving all use these functions."""

import io
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from vmmr.core.crop import Crop, ResizeConfig
from vmmr.core.errors import VmmrError
from vmmr.core.utils.parallel import map_in_threads
from vmmr.data.boxes import Box, InvalidBoxError

type Pixels = NDArray[np.uint8]
type ImageLike = str | os.PathLike[str] | bytes | Image.Image | Pixels | Crop

SUPPORTED_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
MAX_PIXELS = 120_000_000
FULL_RESOLUTION = MAX_PIXELS  # as `min_size`, disables reduced-size JPEG decoding
# Part of the cache keys. Increment it when a change makes a file decode to different pixels.
DECODING_VERSION = 1
TRANSPOSE_BY_EXIF_ORIENTATION: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
AXIS_SWAPPING_TRANSPOSES = (
    Image.Transpose.TRANSPOSE,
    Image.Transpose.ROTATE_270,
    Image.Transpose.TRANSVERSE,
    Image.Transpose.ROTATE_90,
)
ROW_REVERSING_TRANSPOSES = (  # the first stored row becomes the last row or column
    Image.Transpose.ROTATE_180,
    Image.Transpose.FLIP_TOP_BOTTOM,
    Image.Transpose.ROTATE_270,
    Image.Transpose.TRANSVERSE,
)
MAX_COPIED_PIXELS = 60_000_000  # a larger image is halved if it needs converting, to save memory
STRIP_PIXELS = 1_000_000  # the part of an image that is converted at a time

# The JPEG comment of every rendered image, which still identifies it after the file is copied.
SIMULATED_COMMENT = b"simulated by vmmr"

# Pillow warns above its limit, which is lower than `MAX_PIXELS` by default, and raises at twice it.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or MAX_PIXELS, MAX_PIXELS)
# glibc maps blocks of over 32 MB separately, so freeing a large image returns its memory at once.
Image.core.set_block_size(64 * 2**20)  # type: ignore[attr-defined]
register_heif_opener(thumbnails=False)


class UnreadableImageError(VmmrError):
    """An image cannot be decoded. The message omits the image, which the caller knows."""


def load_image(image: ImageLike, min_size: int) -> Image.Image:
    """Decode `image` to RGB, and apply its EXIF orientation.

    For speed, a JPEG is decoded at the smallest scale that leaves `min_size` pixels on each side.
    A `Crop` is taken at full resolution. An array must be uint8, with the shape (H, W), (H, W, 3)
    or (H, W, 4). Raises `UnreadableImageError` for an invalid image or box.
    """
    if isinstance(image, Crop):
        return _crop_image(load_image(image.image, FULL_RESOLUTION), image.box)
    if isinstance(image, np.ndarray):
        has_image_shape = image.size and (image.ndim == 2 or image.shape[2:] in ((3,), (4,)))
        if image.dtype != np.uint8 or not has_image_shape:
            raise UnreadableImageError(
                f"an array must be uint8, height × width × 3, not {image.dtype} {image.shape}"
            )
        image = Image.fromarray(image)
    if not isinstance(image, str | os.PathLike | bytes | Image.Image):
        raise UnreadableImageError(
            f"expected a path, bytes, a PIL image or an array, not {type(image).__name__}"
        )
    with _translate_decoding_errors():
        if isinstance(image, Image.Image):
            return _convert_to_upright_rgb(image, min_size)
        with _open_image(image) as opened_image:
            opened_image.draft("RGB", (min_size, min_size))
            return _convert_to_upright_rgb(opened_image, min_size)


def load_pixels(image: ImageLike, resize_config: ResizeConfig) -> Pixels:
    """Decode `image` and resize it to a uint8 array of shape (height, width, 3).

    The image is centre-cropped to that aspect ratio if `resize_config.crop`, or else stretched.
    """
    min_size = max(resize_config.width, resize_config.height)
    return _resize_image(load_image(image, min_size), resize_config)


def load_pixels_in_parallel(
    images: Iterable[ImageLike], resize_config: ResizeConfig
) -> Iterator[tuple[ImageLike, Pixels | UnreadableImageError]]:
    """Yield each of `images`, in order, with the result of `load_pixels` or the error it raised.

    Consecutive crops of the same encoded frame decode that frame only once.
    """

    def load_group(group: list[ImageLike]) -> list[tuple[ImageLike, Pixels | UnreadableImageError]]:
        crops = [image for image in group if isinstance(image, Crop)]
        if len(crops) > 1:
            # If the frame is unreadable, fall through so that each crop reports the error.
            with suppress(UnreadableImageError):
                frame = load_image(crops[0].image, FULL_RESOLUTION)
                return [(crop, _crop_pixels_or_error(frame, crop, resize_config)) for crop in crops]
        return [(image, _load_pixels_or_error(image, resize_config)) for image in group]

    for results in map_in_threads(load_group, _group_by_frame(images)):
        yield from results


def load_image_with_info(
    file: os.PathLike[str], min_size: int
) -> tuple[Image.Image, int, int, bool]:
    """Decode `file` as `load_image` does, and return `(image, width, height, is_simulated)`.

    `width` and `height` are those of the upright image at full resolution.
    """
    with _translate_decoding_errors(), _open_image(file) as image:
        width, height = image.size
        has_simulated_comment = _has_simulated_comment(image)
        image.draft("RGB", (min_size, min_size))
        upright_image = _convert_to_upright_rgb(image, min_size)
        if _get_exif_transpose(image) in AXIS_SWAPPING_TRANSPOSES:
            width, height = height, width
        return upright_image, width, height, has_simulated_comment


def is_simulated(image: str | os.PathLike[str] | bytes) -> bool:
    """Return whether the encoded `image` has `SIMULATED_COMMENT`, without decoding its pixels."""
    with _translate_decoding_errors(), _open_image(image) as opened_image:
        return _has_simulated_comment(opened_image)


def read_upright_size(file: os.PathLike[str]) -> tuple[int, int]:
    """Return the width and height of the upright image, without decoding a JPEG's pixels."""
    with _translate_decoding_errors(), _open_image(file) as image:
        is_swapped = _get_exif_transpose(image) in AXIS_SWAPPING_TRANSPOSES
        return (image.height, image.width) if is_swapped else image.size


def count_pixels(image: bytes) -> int:
    """Return the width times the height of the encoded `image`, without decoding its pixels."""
    with _translate_decoding_errors(), _open_image(image) as opened_image:
        return opened_image.width * opened_image.height


def _has_simulated_comment(image: Image.Image) -> bool:
    return image.info.get("comment") == SIMULATED_COMMENT


def _load_pixels_or_error(
    image: ImageLike, resize_config: ResizeConfig
) -> Pixels | UnreadableImageError:
    try:
        return load_pixels(image, resize_config)
    except UnreadableImageError as error:
        return error


def _crop_pixels_or_error(
    frame: Image.Image, crop: Crop, resize_config: ResizeConfig
) -> Pixels | UnreadableImageError:
    try:
        return _resize_image(_crop_image(frame, crop.box), resize_config)
    except UnreadableImageError as error:
        return error


def _resize_image(image: Image.Image, resize_config: ResizeConfig) -> Pixels:
    size = (resize_config.width, resize_config.height)
    if resize_config.crop:
        return np.asarray(ImageOps.fit(image, size, Image.Resampling.BILINEAR))
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR))


def _group_by_frame(images: Iterable[ImageLike]) -> Iterator[list[ImageLike]]:
    """Group consecutive crops of one encoded frame. Any other image forms a group by itself."""

    def get_frame_key(image: ImageLike) -> object:
        if isinstance(image, Crop) and isinstance(image.image, str | os.PathLike | bytes):
            return image.image
        return object()  # equal to no other key

    return (list(group) for _, group in groupby(images, get_frame_key))


def _crop_image(image: Image.Image, box: Sequence[float]) -> Image.Image:
    if len(box) != 4 or not all(map(math.isfinite, box)):
        raise UnreadableImageError(
            f"the box {box} must be four finite numbers: left, top, right and bottom"
        )
    try:
        return image.crop(Box.from_floats(*box).clip_to_image(*image.size))
    except InvalidBoxError as error:
        raise UnreadableImageError(str(error)) from None


def _open_image(source: str | os.PathLike[str] | bytes) -> Image.Image:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    image = Image.open(file, formats=SUPPORTED_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


@contextmanager
def _translate_decoding_errors() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UnreadableImageError(f"over {MAX_PIXELS // 10**6} megapixels: downscale it") from None
    except UnidentifiedImageError:
        raise UnreadableImageError(f"empty, or not one of {', '.join(SUPPORTED_FORMATS)}") from None
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise UnreadableImageError(getattr(error, "strerror", "") or f"corrupt: {error}") from None


def _get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    # ImageOps.exif_transpose is unsuitable: it rewrites every tag, and fails if any is malformed.
    return TRANSPOSE_BY_EXIF_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation))


def _convert_to_upright_rgb(image: Image.Image, min_size: int) -> Image.Image:
    image.load()
    # Pillow also opens a 16-bit PGM in the 32-bit mode "I".
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        raise UnreadableImageError("32-bit pixels have no defined range: save it as 8 or 16 bits")
    transpose = _get_exif_transpose(image)
    if transpose is None and image.mode == "RGB" and not image.has_transparency_data:
        return image
    # Each step copies its input, so whole images would take several times the memory.
    is_swapped = transpose in AXIS_SWAPPING_TRANSPOSES
    is_large = image.width * image.height > MAX_COPIED_PIXELS and min(image.size) >= 2 * min_size
    factor = 2 if is_large else 1
    width, height = (math.ceil(side / factor) for side in image.size)
    upright_image = Image.new("RGB", (height, width) if is_swapped else (width, height))
    strip_height = max(STRIP_PIXELS // image.width, 1)
    for top in range(0, height, strip_height):
        bottom = min(top + strip_height, height)
        strip = image.crop((0, factor * top, image.width, min(factor * bottom, image.height)))
        strip = _convert_to_rgb(strip).reduce(factor)
        offset = height - bottom if transpose in ROW_REVERSING_TRANSPOSES else top
        upright_image.paste(
            strip if transpose is None else strip.transpose(transpose),
            (offset, 0) if is_swapped else (0, offset),
        )
    return upright_image


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit greyscale, which Pillow would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")
