"""A pinhole camera that orbits an object and crops to its bounding box, as a detector would."""

from dataclasses import dataclass

import numpy as np

from vmmr.data.simulation.renderer.vectors import (
    FloatArray,
    compute_direction,
    compute_dot_product,
    normalise_vectors,
    to_column,
)

type Margins = tuple[float, float, float, float]  # left, right, top, bottom


@dataclass(frozen=True)
class Viewport:
    """A camera position and its image plane. The four vectors have shape (3, 1)."""

    eye: FloatArray  # the origin of every ray
    top_left: FloatArray  # from `eye` to the top-left corner of the image plane
    column_step: FloatArray  # one pixel to the right on the image plane
    row_step: FloatArray  # one pixel down
    width: int
    height: int

    def compute_ray_directions(self, columns: FloatArray, rows: FloatArray) -> FloatArray:
        """Return unit vectors, of shape (3, N), through the N pixel coordinates."""
        return normalise_vectors(self.top_left + self.column_step * columns + self.row_step * rows)


@dataclass(frozen=True)
class Camera:
    """A camera pose relative to an object, and the framing of its image."""

    azimuth: float  # degrees: 0 views the rear, 90 the left side, 180 the front
    inclination: float  # degrees: 0 is horizontal, 90 looks straight down
    distance: float = 8.0  # metres from the centre of the object
    roll: float = 0.0  # degrees
    # Fractions of the object's projected size. A negative margin crops the object.
    margins: Margins = (0.05, 0.05, 0.05, 0.05)
    pixel_count: int = 42_000  # width × height
    # Width / height, reached by extending the crop. None keeps the crop's aspect ratio.
    aspect_ratio: float | None = None

    def compute_viewport(self, points: FloatArray) -> Viewport:
        """Return the viewport that frames `points`, of shape (3, N), with the camera's margins."""
        centre = to_column(points.min(axis=1) + points.max(axis=1)) / 2
        forward_axis = -compute_direction(self.azimuth, self.inclination)
        eye = centre - self.distance * forward_axis

        # Using the azimuth instead of a world up vector avoids a singularity at inclination 90.
        unrolled_right_axis = compute_direction(self.azimuth - 90, 0)
        unrolled_down_axis = np.cross(forward_axis, unrolled_right_axis, axis=0)
        cos_roll = np.cos(np.radians(self.roll))
        sin_roll = np.sin(np.radians(self.roll))
        right_axis = cos_roll * unrolled_right_axis + sin_roll * unrolled_down_axis
        down_axis = cos_roll * unrolled_down_axis - sin_roll * unrolled_right_axis

        offsets = points - eye
        depths = compute_dot_product(offsets, forward_axis)
        projected_x = compute_dot_product(offsets, right_axis) / depths
        projected_y = compute_dot_product(offsets, down_axis) / depths
        crop_left, crop_width = _compute_crop_range(projected_x, *self.margins[:2])
        crop_top, crop_height = _compute_crop_range(projected_y, *self.margins[2:])
        if self.aspect_ratio:
            extended_width = max(crop_width, self.aspect_ratio * crop_height)
            extended_height = extended_width / self.aspect_ratio
            crop_left -= (extended_width - crop_width) / 2
            crop_top -= (extended_height - crop_height) / 2
            crop_width, crop_height = extended_width, extended_height

        pixel_size = np.sqrt(crop_width * crop_height / self.pixel_count)
        return Viewport(
            eye=eye,
            top_left=to_column(forward_axis + crop_left * right_axis + crop_top * down_axis),
            column_step=to_column(pixel_size * right_axis),
            row_step=to_column(pixel_size * down_axis),
            width=round(crop_width / pixel_size),
            height=round(crop_height / pixel_size),
        )


def _compute_crop_range(
    coordinates: FloatArray, start_margin: float, end_margin: float
) -> tuple[float, float]:
    """Return the start and length of the range that covers `coordinates` and both margins."""
    extent = float(np.ptp(coordinates))
    start = float(coordinates.min()) - start_margin * extent
    return start, extent * (1 + start_margin + end_margin)
