"""The environment of a rendered object: a ground plane, a cylindrical backdrop and lighting."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vmmr.data.simulation.renderer.materials import compute_texel_indices
from vmmr.data.simulation.renderer.vectors import FloatArray, compute_dot_product

GROUND_LENGTH_METRES = 6.0  # the period of the ground texture along x
GROUND_WIDTH_METRES = 32.0
BACKDROP_REPEAT_COUNT = 4  # around the cylinder
# The height of the backdrop texture divided by the radius. Its top row extends to the zenith.
BACKDROP_HEIGHT_RATIO = 0.6


@dataclass(frozen=True, eq=False)
class Environment:
    """A textured ground plane inside a textured cylinder, lit by the sun and the sky."""

    ground_texture: Image.Image  # viewed from above, with x along its width
    backdrop_texture: Image.Image
    backdrop_radius: float  # metres; the camera must be inside the cylinder
    sun_direction: FloatArray  # towards the sun, shape (3, 1)
    sun_intensity: float
    sky_intensity: float
    shadow_strength: float  # the fraction of light that the cast shadow removes from the ground
    ground_size: tuple[float, float] = (GROUND_LENGTH_METRES, GROUND_WIDTH_METRES)
    ground_offset: float = 0.0  # from the texture's seam to the object, as a fraction of its length
    ground_rotation: float = 0.0  # degrees about the z axis

    def sample_colours(self, origin: FloatArray, directions: FloatArray) -> FloatArray:
        """Return the colours, of shape (3, N), where rays from `origin` hit the environment."""
        # Ray-cylinder intersection: the positive root of t² + 2 * half_b * t - minus_c = 0.
        a = compute_dot_product(directions, directions) - directions[2] ** 2 + 1e-6
        half_b = (origin[0] * directions[0] + origin[1] * directions[1]) / a
        minus_c = (self.backdrop_radius**2 - origin[0] ** 2 - origin[1] ** 2) / a
        backdrop_distances = np.sqrt(half_b**2 + minus_c) - half_b
        ground_distances = compute_ground_distances(origin, directions)
        x, y, z = origin + directions * np.minimum(ground_distances, backdrop_distances)

        ground_texels = self._find_ground_texels(x, y)
        backdrop_texels = self._find_backdrop_texels(x, y, z)
        texels = np.where(ground_distances < backdrop_distances, ground_texels, backdrop_texels)
        return self._texture_atlas.take(texels, axis=1) * np.float32(1 / 255)

    def _find_ground_texels(self, x: FloatArray, y: FloatArray) -> NDArray[np.int32]:
        angle = math.radians(self.ground_rotation)
        cos, sin = math.cos(angle), math.sin(angle)
        length, width = self.ground_size
        u = (cos * x + sin * y) / length + self.ground_offset
        v = (cos * y - sin * x) / width + 0.5
        return compute_texel_indices(u, v, *self.ground_texture.size)

    def _find_backdrop_texels(
        self, x: FloatArray, y: FloatArray, z: FloatArray
    ) -> NDArray[np.int32]:
        u = np.arctan2(y, x) * (BACKDROP_REPEAT_COUNT / (2 * np.pi)) + 0.5
        v = 1 - z / (BACKDROP_HEIGHT_RATIO * self.backdrop_radius)
        atlas_offset = self.ground_texture.width * self.ground_texture.height
        return compute_texel_indices(u, v, *self.backdrop_texture.size) + atlas_offset

    @cached_property
    def _texture_atlas(self) -> NDArray[np.uint8]:
        """The ground's texels, then the backdrop's, so that a single lookup serves all rays."""
        channels = zip(self.ground_texture.split(), self.backdrop_texture.split(), strict=True)
        return np.stack(
            [
                np.frombuffer(ground.tobytes() + backdrop.tobytes(), np.uint8)
                for ground, backdrop in channels
            ]
        )


def compute_ground_distances(origin: FloatArray, directions: FloatArray) -> FloatArray:
    """Return the distance along each ray to the plane z = 0: large but finite if it misses."""
    return origin[2] / np.maximum(-directions[2], 1e-4)
