"""Triangle meshes: construction by lofting, and ray intersection with Embree."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmmr.core.errors import VmmrError
from vmmr.data.simulation.renderer.vectors import FloatArray, normalise_vectors


@dataclass(frozen=True)
class RayHits:
    """The intersections of R rays with a mesh. All fields but `hit_mask` cover only the N hits."""

    hit_mask: NDArray[np.bool_]  # (R,)
    points: FloatArray  # (3, N)
    normals: FloatArray  # (3, N)
    material_ids: NDArray[np.uint8]  # (N,)
    triangle_indices: NDArray[np.intp]  # (N,)
    barycentric_weights: FloatArray  # (3, N)


@dataclass(frozen=True, eq=False)
class Mesh:
    """A smooth-shaded triangle mesh. A sharp edge needs duplicated vertices."""

    vertices: FloatArray  # (3, V)
    triangles: NDArray[np.integer]  # (T, 3), anticlockwise when viewed from outside
    material_ids: NDArray[np.uint8]  # (T,)

    def cast_rays(self, origins: FloatArray, directions: FloatArray) -> RayHits:
        """Return the nearest hit of each ray. `origins` broadcasts to `directions`, (3, R)."""
        intersections = self._embree_scene.run(*_to_embree_rays(origins, directions), output=True)
        hit_mask = intersections["primID"] >= 0
        triangle_indices, u, v, distances = (
            intersections[key][hit_mask] for key in ("primID", "u", "v", "tfar")
        )
        normal_a, normal_b, normal_c = self._corner_normals.take(triangle_indices, axis=2)
        hit_origins = np.broadcast_to(origins, directions.shape).compress(hit_mask, axis=1)
        weights = np.stack([1 - u - v, u, v])
        return RayHits(
            hit_mask=hit_mask,
            points=hit_origins + directions.compress(hit_mask, axis=1) * distances,
            normals=normalise_vectors(normal_a * weights[0] + normal_b * u + normal_c * v),
            material_ids=self.material_ids.take(triangle_indices),
            triangle_indices=triangle_indices,
            barycentric_weights=weights,
        )

    def compute_hit_mask(self, origins: FloatArray, directions: FloatArray) -> NDArray[np.bool_]:
        """Return whether each ray hits the mesh. `origins` and `directions` broadcast together."""
        return self._embree_scene.run(*_to_embree_rays(origins, directions)) >= 0

    @cached_property
    def _embree_scene(self) -> Any:
        try:
            from embreex.mesh_construction import TriangleMesh
            from embreex.rtcore_scene import EmbreeScene
        except ImportError:
            raise VmmrError(
                "Rendering simulated images needs the package embreex, which has no build for ARM "
                "Linux or ARM Windows. Render on another machine, or add photos with "
                "`vmmr data add`, which replaces the simulated sample."
            ) from None
        scene = EmbreeScene()
        TriangleMesh(scene, _to_embree_layout(self.vertices), self.triangles.astype(np.int32))
        return scene

    @cached_property
    def _corner_normals(self) -> FloatArray:
        """Area-weighted vertex normals, indexed by triangle corner, axis and triangle."""
        a, b, c = self.vertices.T[self.triangles.T]
        normal_sums = np.zeros(self.vertices.T.shape)
        np.add.at(normal_sums, self.triangles, np.cross(b - a, c - a)[:, None])
        vertex_normals = normalise_vectors(normal_sums.T).astype(np.float32)
        return np.stack([vertex_normals.take(corner, axis=1) for corner in self.triangles.T])


def create_lofted_mesh(rings: FloatArray, material_id: int) -> Mesh:
    """Connect consecutive rings of points with triangles.

    `rings` has shape (3, ring count, points per ring). Each ring must run anticlockwise when viewed
    from the next.
    """
    indices = np.arange(rings[0].size).reshape(rings[0].shape)
    next_indices = np.roll(indices, -1, axis=1)
    a, b, c, d = indices[:-1], next_indices[:-1], next_indices[1:], indices[1:]  # quad corners
    triangles = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    vertices = rings.reshape(3, -1).astype(np.float32)
    return Mesh(vertices, triangles, np.full(len(triangles), material_id, np.uint8))


def merge_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Concatenate `meshes` into a single mesh, without welding vertices."""
    offsets = np.cumsum([0] + [mesh.vertices.shape[1] for mesh in meshes[:-1]])
    return Mesh(
        np.hstack([mesh.vertices for mesh in meshes]),
        np.vstack([mesh.triangles + offset for mesh, offset in zip(meshes, offsets, strict=True)]),
        np.concatenate([mesh.material_ids for mesh in meshes]),
    )


def _to_embree_layout(vectors: FloatArray) -> FloatArray:
    """Convert `vectors` from shape (3, N) to a float32 array of shape (N, 3)."""
    return np.stack(list(vectors), axis=1, dtype=np.float32)


def _to_embree_rays(origins: FloatArray, directions: FloatArray) -> list[FloatArray]:
    return [_to_embree_layout(vectors) for vectors in np.broadcast_arrays(origins, directions)]
