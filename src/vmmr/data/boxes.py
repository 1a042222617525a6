"""Bounding boxes in pixels."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from vmmr.core.constants import BoxFormat
from vmmr.core.errors import VmmrError

MIN_SIDE_PIXELS = 2
# The fraction of a box's area that must be inside the image. It is below 1 because a tracker's box
# extends past the frame as its vehicle leaves.
MIN_INSIDE_FRACTION = 0.5


class InvalidBoxError(VmmrError):
    """A box is empty or outside its image. The message omits the image, which the caller knows."""


class Box(NamedTuple):
    """A box in zero-based pixels of the upright image. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def from_floats(cls, left: float, top: float, right: float, bottom: float) -> Self:
        """Create a box by rounding each coordinate to the nearest pixel."""
        return cls(round(left), round(top), round(right), round(bottom))

    @classmethod
    def from_values(cls, values: Sequence[float], box_format: BoxFormat) -> Self:
        """Create a box from four pixel `values` that have the meaning `box_format`."""
        if box_format == "edges":
            return cls.from_floats(*values)
        x, y, width, height = values
        if box_format == "centre":
            x, y = x - width / 2, y - height / 2
        return cls.from_floats(x, y, x + width, y + height)

    @classmethod
    def from_points(cls, x_values: Sequence[float], y_values: Sequence[float]) -> Self:
        """Create the smallest box that contains the points of a polygon."""
        return cls.from_floats(min(x_values), min(y_values), max(x_values), max(y_values))

    @classmethod
    def from_one_based(cls, left: int, top: int, right: int, bottom: int) -> Self:
        """Create a box from MATLAB's coordinates, which are one-based and inclusive."""
        return cls(max(int(left) - 1, 0), max(int(top) - 1, 0), int(right), int(bottom))

    @classmethod
    def from_text(cls, text: str) -> Self | None:
        """Parse the output of `str(box)`. Return None if `text` is empty."""
        return cls(*map(int, text.split())) if text else None

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @property
    def shortest_side(self) -> int:
        """The smaller of the width and the height, in pixels. Negative for an inverted box."""
        return min(self.right - self.left, self.bottom - self.top)

    @property
    def area(self) -> int:
        """The area in pixels. Zero for an inverted box."""
        return max(self.right - self.left, 0) * max(self.bottom - self.top, 0)

    def intersect_image(self, width: int, height: int) -> Box:
        """Return the possibly empty part of the box that is inside an image of that size."""
        return Box(
            max(self.left, 0), max(self.top, 0), min(self.right, width), min(self.bottom, height)
        )

    def clip_to_image(self, width: int, height: int) -> Box:
        """Return the part of the box that is inside an image of `width` × `height` pixels.

        Raises `InvalidBoxError` if a side is shorter than `MIN_SIDE_PIXELS`, or if less than
        `MIN_INSIDE_FRACTION` of the area is inside the image.
        """
        if self.shortest_side < MIN_SIDE_PIXELS:
            raise InvalidBoxError(
                f"the box {self} is empty: give left, top, right and bottom, in pixels"
            )
        clipped_box = self.intersect_image(width, height)
        if clipped_box.area < MIN_INSIDE_FRACTION * self.area:
            raise InvalidBoxError(
                f"the box {self} is outside the image, which is {width} × {height}"
            )
        return clipped_box
