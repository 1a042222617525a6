"""Discovery and loading of OBJ and GLB vehicles, normalised to the renderer's coordinate system."""

import multiprocessing
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import trimesh
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import get_builtin_taxonomy
from vmmr.core.utils.console import log_warning
from vmmr.core.utils.files import compute_digest, compute_file_fingerprint
from vmmr.data.discovery import find_images
from vmmr.data.simulation.renderer.materials import compute_texel_indices
from vmmr.data.simulation.renderer.mesh import Mesh, RayHits
from vmmr.data.simulation.renderer.vectors import FloatArray
from vmmr.data.tables.table_format import PATH_COLUMNS, TableFormat

MESH_SUFFIXES = (".obj", ".glb")
MAX_MESH_MEGABYTES = 500
MAX_TEXTURE_SIZE = (1024, 1024)
MESH_REFLECTANCE = 0.08
LENGTH_METRES_BY_TYPE = {"bus": 11.0, "truck": 8.0, "motorcycle": 2.2}
DEFAULT_LENGTH_METRES = 4.5
KEYWORDS_BY_TYPE = {
    "bus": "bus coach",
    "truck": "truck lorry delivery tanker tipper firetruck",
    "car": "car taxi sedan saloon hatchback suv van minivan wagon coupe convertible",
}
# Where exporters put textures, relative to the mesh file's directory.
TEXTURE_DIRECTORIES = (".", "textures", "Textures", "../textures", "../materials/textures")
MESH_TABLE_FORMAT = TableFormat(
    {**PATH_COLUMNS, "mesh": "path", "type": "type", "front": "front", "up": "up"},
    required_columns=[["path"], ["type"]],
)


@dataclass(frozen=True, eq=False)
class TexturedMesh:
    """A `Renderable` whose colour is its submeshes' textures multiplied by vertex colours."""

    mesh: Mesh
    submesh_indices: NDArray[np.intp]  # (T,), one per triangle
    texture_coordinates: FloatArray  # (2, V)
    textures: list[NDArray[np.uint8]]  # (H, W, 3), one per submesh; a white texel if it has none
    vertex_colours: FloatArray  # (3, V)
    source_files: list[Path]  # the mesh file, and the material and texture files that it loaded

    def sample_materials(self, hits: RayHits) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the colour (3, N), reflectance (N,) and emission (N,) at the N `hits`."""
        vertex_indices = self.mesh.triangles[hits.triangle_indices].T
        u, v = (self.texture_coordinates[:, vertex_indices] * hits.barycentric_weights).sum(axis=1)
        colours = (self.vertex_colours[:, vertex_indices] * hits.barycentric_weights).sum(axis=1)
        hit_submeshes = self.submesh_indices[hits.triangle_indices]
        for submesh_index in np.unique(hit_submeshes):
            mask = hit_submeshes == submesh_index
            texture = self.textures[submesh_index]
            height, width, _ = texture.shape
            # v points up, but the first row of a texture is its top.
            texel_indices = compute_texel_indices(u[mask], -v[mask] % 1, width, height)
            colours[:, mask] *= texture.reshape(-1, 3)[texel_indices].T / 255
        return colours, np.full_like(u, MESH_REFLECTANCE), np.zeros_like(u)


@dataclass(frozen=True)
class MeshFile:
    """A `VehicleAsset` in an OBJ or GLB file. Its `repr` is part of the mesh fingerprint."""

    path: Path
    name: str
    type: str
    # Axes of the file's coordinate system, such as "-y". If empty, they are inferred from the mesh.
    front: str = ""
    up: str = ""
    split: ClassVar[str] = ""

    def create_renderable(self, rng: Generator | None = None) -> TexturedMesh:
        """Load the mesh, or raise `VmmrError`. `rng` is unused: the file defines the colours."""
        return _load_textured_mesh(self)


def find_meshes(path: Path) -> list[MeshFile]:
    """Return the distinct meshes at `path`: a mesh file, a directory of them, or a CSV table.

    Without a table, each vehicle type is inferred from the mesh's directory name or file name.
    Raise `VmmrError` if there is no mesh, if a type is unknown, or if a mesh cannot be loaded.
    """
    if not path.exists():
        raise VmmrError(
            f"{path} does not exist. Specify a mesh file, a directory of meshes or a CSV table."
        )
    if path.is_file() and path.suffix.lower() not in MESH_SUFFIXES:
        rows = MESH_TABLE_FORMAT.read_rows(path)
        meshes = [_parse_table_row(path, line_number, row) for line_number, row in rows]
    else:
        directory = path if path.is_dir() else path.parent
        names = find_images(path, MESH_SUFFIXES) if path.is_dir() else [path.name]
        meshes = [
            MeshFile(directory / name, name, _infer_vehicle_type(directory / name))
            for name in names
        ]
    if untyped_names := [mesh.name for mesh in meshes if not mesh.type]:
        raise VmmrError(
            f"Cannot determine the vehicle type of these meshes in {path}: "
            f"{', '.join(untyped_names)}. Move them into directories named car, bus and truck, or "
            "list them in a CSV table with the columns path and type."
        )
    if not meshes:
        raise VmmrError(
            f"{path} contains no OBJ or GLB mesh. Specify a directory or a CSV table that does."
        )
    for mesh in meshes:
        mesh.create_renderable()  # reports an invalid file before rendering starts
    return list({mesh.path: mesh for mesh in meshes}.values())


def compute_mesh_fingerprint(meshes: list[MeshFile]) -> str:
    """Return a hash that changes with any mesh, material or texture file, or any table value."""
    return compute_digest(
        f"{mesh} {compute_file_fingerprint(str(file))}".encode()
        for mesh in meshes
        for file in mesh.create_renderable().source_files
    )


def _parse_table_row(table_file: Path, line_number: int, row: dict[str, str]) -> MeshFile:
    location = f"{table_file}, line {line_number}"
    path = table_file.parent / row["path"]
    if not path.is_file() or path.suffix.lower() not in MESH_SUFFIXES:
        raise VmmrError(f"{location}: '{row['path']}' is not an OBJ or GLB file. Fix the path.")
    axes = {column: row.get(column, "").lower() for column in ("front", "up")}
    for column, axis in axes.items():
        if axis and not re.fullmatch(r"[+-]?[xyz]", axis):
            raise VmmrError(
                f"{location}: {column}='{axis}' is not an axis. "
                "Use x, y or z with an optional sign, such as -y."
            )
    return MeshFile(path, row["path"], get_builtin_taxonomy().parse_type(row["type"]), **axes)


def _infer_vehicle_type(path: Path) -> str:
    """Return the vehicle type that `path` implies, or an empty string."""
    # The directory name takes precedence, because `truck.glb` may be a pickup.
    directory_type = get_builtin_taxonomy().parse_type(path.parent.name)
    filename_words = re.findall("[a-z]+", path.stem.lower())
    for word in [directory_type, *reversed(filename_words)]:
        for vehicle_type, keywords in KEYWORDS_BY_TYPE.items():
            if word in keywords.split():
                return vehicle_type
    return ""


class _TextureResolver(trimesh.resolvers.FilePathResolver):  # type: ignore[misc]
    """Resolves a mesh's material and texture files, and records which were loaded or missing."""

    @cached_property
    def missing_names(self) -> set[str]:
        return set()

    @cached_property
    def loaded_files(self) -> list[Path]:
        return []

    def get(self, name: str) -> bytes:
        requested_path = Path(name.strip().replace("\\", "/"))
        candidates = [Path(directory, requested_path.name) for directory in TEXTURE_DIRECTORIES]
        if not requested_path.is_absolute() and ".." not in requested_path.parts:
            candidates.insert(0, requested_path)
        for candidate in candidates:
            if (file := Path(self.parent, candidate)).is_file():
                self.loaded_files.append(file)
                return file.read_bytes()
        self.missing_names.add(requested_path.name)
        raise FileNotFoundError(name)


@lru_cache(maxsize=2)
def _load_textured_mesh(mesh_file: MeshFile) -> TexturedMesh:
    resolver = _TextureResolver(str(mesh_file.path))
    submeshes = _load_submeshes(mesh_file.path, resolver)
    offsets = np.cumsum([0] + [len(submesh.vertices) for submesh in submeshes[:-1]])
    triangles = np.vstack(
        [submesh.faces + offset for submesh, offset in zip(submeshes, offsets, strict=True)]
    )
    triangle_counts = [len(submesh.faces) for submesh in submeshes]
    vertices = _normalise_pose(np.vstack([submesh.vertices for submesh in submeshes]).T, mesh_file)
    coordinates, textures, colours = zip(*map(_extract_appearance, submeshes), strict=True)
    return TexturedMesh(
        mesh=Mesh(vertices, triangles, np.zeros(len(triangles), np.uint8)),
        submesh_indices=np.repeat(np.arange(len(submeshes)), triangle_counts),
        texture_coordinates=np.vstack(coordinates).T.astype(np.float32),
        textures=list(textures),
        vertex_colours=np.vstack(colours).T.astype(np.float32),
        source_files=[mesh_file.path, *resolver.loaded_files],
    )


def _load_submeshes(path: Path, resolver: _TextureResolver) -> list[trimesh.Trimesh]:
    if path.stat().st_size > MAX_MESH_MEGABYTES * 10**6:
        raise VmmrError(f"{path} is larger than {MAX_MESH_MEGABYTES} MB. Simplify the mesh.")
    try:
        geometries = trimesh.load_scene(path, resolver=resolver, process=False).dump()
    except Exception as error:  # trimesh's parsers raise arbitrary exception types
        raise VmmrError(f"{path} is not a readable mesh ({error}). Export it again.") from None
    submeshes = [
        geometry
        for geometry in geometries
        if isinstance(geometry, trimesh.Trimesh) and len(geometry.faces)
    ]
    if not submeshes or not all(np.isfinite(submesh.vertices).all() for submesh in submeshes):
        raise VmmrError(
            f"{path} has no triangles, or has non-finite vertices. "
            "Export it again as a triangle mesh."
        )
    # Workers load the mesh too, and must not repeat the warning.
    if resolver.missing_names and multiprocessing.parent_process() is None:
        log_warning(
            f"{path} refers to missing files: {', '.join(sorted(resolver.missing_names))}. "
            "Using plain colours instead."
        )
    return submeshes


def _extract_appearance(
    submesh: trimesh.Trimesh,
) -> tuple[FloatArray, NDArray[np.uint8], FloatArray]:
    """Return the texture coordinates (V, 2), the texture (H, W, 3) and vertex colours (V, 3)."""
    vertex_count = len(submesh.vertices)
    zero_coordinates = np.zeros((vertex_count, 2))
    white_texture = np.full((1, 1, 3), 255, np.uint8)
    material = getattr(submesh.visual, "material", None)
    if material is None:
        return zero_coordinates, white_texture, submesh.visual.vertex_colors[:, :3] / 255
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is None or submesh.visual.uv is None:
        vertex_colours = np.tile(material.main_color[:3] / 255, (vertex_count, 1))
        return zero_coordinates, white_texture, vertex_colours
    texture = image.convert("RGB")
    texture.thumbnail(MAX_TEXTURE_SIZE, Image.Resampling.BOX)
    return submesh.visual.uv, np.asarray(texture), np.ones((vertex_count, 3))


def _normalise_pose(vertices: FloatArray, mesh_file: MeshFile) -> FloatArray:
    """Rotate `vertices`, (3, V), to face x, centre them on the ground and scale them to metres."""
    front, up = map(_parse_axis, _resolve_axes(vertices, mesh_file))
    rotated = np.stack([front, np.cross(up, front), up]) @ vertices
    box_min, box_max = rotated.min(axis=1), rotated.max(axis=1)
    if not (box_max > box_min).all():
        raise VmmrError(f"{mesh_file.path} has no extent along one axis. Export the whole vehicle.")
    centre_x, centre_y = (box_min[:2] + box_max[:2]) / 2
    origin = np.array([centre_x, centre_y, box_min[2]])[:, None]
    length = LENGTH_METRES_BY_TYPE.get(mesh_file.type, DEFAULT_LENGTH_METRES)
    scale = length / (box_max - box_min).max()
    return ((rotated - origin) * scale).astype(np.float32)


def _resolve_axes(vertices: FloatArray, mesh_file: MeshFile) -> tuple[str, str]:
    """Return the front and up axes of `mesh_file`, inferring any that it leaves empty.

    A vehicle's longest axis runs from rear to front. That axis selects the convention of glTF
    (front z, up y) or of a z-up modelling tool (front -y or x).
    """
    longest_axis = "xyz"[np.ptp(vertices, axis=1).argmax()]
    front = mesh_file.front or {"x": "x", "y": "-y", "z": "z"}[longest_axis]
    # A vehicle usually rests on the ground, so its minimum along the up axis is near 0.
    _, abs_min_y, abs_min_z = np.abs(vertices.min(axis=1))
    is_z_up = front[-1] == "y" or (front[-1] == "x" and abs_min_z < abs_min_y)
    up = mesh_file.up or ("z" if is_z_up else "y")
    if front[-1] == up[-1]:
        raise VmmrError(
            f"{mesh_file.path} has front={front} and up={up}, which are parallel. "
            "Fix them in the mesh table."
        )
    return front, up


def _parse_axis(axis: str) -> FloatArray:
    """Convert an axis name such as "-y" to a unit vector."""
    sign = -1 if axis.startswith("-") else 1
    return np.eye(3)["xyz".index(axis[-1])] * sign
