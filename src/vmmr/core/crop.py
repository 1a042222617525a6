"""Image regions and input sizes. `import vmmr` loads this module, so it must stay fast."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Crop:
    """A rectangular region of an image, which a `Predictor` accepts in place of a whole image.

    A box that extends beyond the image is clipped. A box that lies mostly outside the image gives
    a `Prediction` whose `reason` is `"unreadable"`.

    Attributes:
        image: A path, the bytes of an image file, a PIL image or an RGB array.
        box: The left, top, right and bottom edges in pixels, measured from the top-left corner of
            the image after its EXIF orientation is applied.
    """

    image: Any
    box: Sequence[float]


@dataclass(frozen=True)
class ResizeConfig:
    """A model's input size in pixels, and how an image is fitted to it."""

    width: int
    height: int
    crop: bool = False  # centre-crop to the aspect ratio instead of stretching
