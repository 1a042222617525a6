"""2D shapes, and their rasterisation into decal textures."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from vmmr.data.simulation.renderer.materials import TRANSPARENT_ID, Bounds
from vmmr.data.simulation.renderer.vectors import FloatArray
from vmmr.data.simulation.vehicles.palette import MaterialId

ELLIPSE_VERTEX_COUNT = 32
OUTLINE_WIDTH_TEXELS = 5


@dataclass(frozen=True, eq=False)
class Patch:
    """A filled polygon with an optional outline."""

    fill: MaterialId
    vertices: FloatArray  # (N, 2)
    outline: MaterialId | None = None


def create_polygon(
    fill: MaterialId,
    *vertices: tuple[float, float],
    outline: MaterialId | None = None,
    rounding_steps: int = 0,
) -> Patch:
    """Create a polygon, rounded by `rounding_steps` iterations of corner cutting."""
    points = np.array(vertices, float)
    for _ in range(rounding_steps):
        edges = np.roll(points, -1, axis=0) - points
        points = np.hstack([points + 0.12 * edges, points + 0.88 * edges]).reshape(-1, 2)
    return Patch(fill, points, outline)


def create_rectangle(
    fill: MaterialId,
    left: float,
    bottom: float,
    right: float,
    top: float,
    *,
    outline: MaterialId | None = None,
    rounding_steps: int = 0,
) -> Patch:
    """Create an axis-aligned rectangle, rounded as by `create_polygon`."""
    corners = [(left, bottom), (right, bottom), (right, top), (left, top)]
    return create_polygon(fill, *corners, outline=outline, rounding_steps=rounding_steps)


def create_ellipse(
    fill: MaterialId, x: float, y: float, *radii: float, outline: MaterialId | None = None
) -> Patch:
    """Create an ellipse at (`x`, `y`). `radii` are horizontal and vertical, or one for a circle."""
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False)
    unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return Patch(fill, unit_circle * radii + (x, y), outline)


def draw_patches(
    patches: Iterable[Patch], bounds: Bounds, size: tuple[int, int]
) -> NDArray[np.uint8]:
    """Rasterise the region `bounds` into a texture of material IDs of `size` (width, height).

    The first row is the bottom of the region. Later patches cover earlier ones.
    """
    texture = Image.new("L", size, TRANSPARENT_ID)
    canvas = ImageDraw.Draw(texture)
    bottom_left, top_right = np.reshape(bounds, (2, 2))
    for patch in patches:
        texel_coordinates = (patch.vertices - bottom_left) / (top_right - bottom_left) * size
        points = [(x, y) for x, y in texel_coordinates.tolist()]
        canvas.polygon(points, fill=int(patch.fill))
        if patch.outline is not None:
            closed_path = points + points[:2]  # the overlap rounds the first joint too
            canvas.line(closed_path, int(patch.outline), OUTLINE_WIDTH_TEXELS, joint="curve")
    return np.asarray(texture)
