"""Materials, decals that override them, and the objects that the ray caster renders."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from vmmr.data.simulation.renderer.mesh import Mesh, RayHits
from vmmr.data.simulation.renderer.vectors import Colour, FloatArray

type Bounds = tuple[float, float, float, float]  # left, bottom, right, top

TRANSPARENT_ID = 255  # a decal texel with this material ID leaves the surface unchanged


@dataclass(frozen=True)
class Material:
    """The shading parameters of a surface."""

    colour: Colour
    reflectance: float = 0.0  # specular reflectance at normal incidence
    emission: float = 0.0  # at 1, the colour is independent of the lighting


@dataclass(frozen=True, eq=False)
class Decal:
    """A texture of material IDs, projected along a coordinate axis onto one material."""

    material_ids: NDArray[np.uint8]  # shape (H, W), bottom row first
    bounds: Bounds  # on the two remaining axes, in x, y, z order
    target_material: int
    axis: int
    side: int  # 1 or -1: the end of `axis` that the decal is projected from
    min_cosine: float = 0.25  # of the normal to `axis`; a lower value wraps further round corners

    def replace_materials(self, hits: RayHits, hit_material_ids: NDArray[np.uint8]) -> None:
        """Overwrite `hit_material_ids`, in place, for the `hits` that the decal covers."""
        is_facing = hits.normals[self.axis] * self.side > self.min_cosine
        hit_indices = np.flatnonzero(is_facing & (hits.material_ids == self.target_material))
        horizontal, vertical = (
            hits.points[axis].take(hit_indices) for axis in range(3) if axis != self.axis
        )
        left, bottom, right, top = self.bounds
        u = (horizontal - left) / (right - left)
        v = (vertical - bottom) / (top - bottom)
        height, width = self.material_ids.shape
        decal_ids = self.material_ids.take(compute_texel_indices(u, v, width, height))
        is_covered = (decal_ids != TRANSPARENT_ID) & (u >= 0) & (u < 1) & (v >= 0) & (v < 1)
        hit_material_ids[hit_indices[is_covered]] = decal_ids[is_covered]


class Renderable(Protocol):
    """An object that the ray caster can render. It rests on the ground plane, near the origin."""

    @property
    def mesh(self) -> Mesh: ...

    def sample_materials(self, hits: RayHits) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the colour (3, N), reflectance (N,) and emission (N,) at the N `hits`."""


@dataclass(frozen=True)
class RenderObject:
    """A `Renderable` whose mesh and decals refer to the materials in `palette` by index."""

    mesh: Mesh
    palette: Sequence[Material]
    decals: Sequence[Decal] = ()  # later decals cover earlier ones

    def sample_materials(self, hits: RayHits) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the colour (3, N), reflectance (N,) and emission (N,) at the N `hits`."""
        material_ids = hits.material_ids.copy()
        for decal in self.decals:
            decal.replace_materials(hits, material_ids)
        lookup_table = np.array(
            [(*entry.colour, entry.reflectance, entry.emission) for entry in self.palette],
            np.float32,
        )
        parameters = lookup_table.T.take(material_ids, axis=1)
        return parameters[:3], parameters[3], parameters[4]


def compute_texel_indices(
    u: FloatArray, v: FloatArray, width: int, height: int
) -> NDArray[np.int32]:
    """Return flat indices into a `width` × `height` texture. `u` wraps and `v` is clamped."""
    columns = np.minimum((u - np.floor(u)) * width, width - 1).astype(np.int32)
    rows = np.clip(v * height, 0, height - 1).astype(np.int32)
    return rows * width + columns
