"""Ray casting and shading of a single object in an environment."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vmmr.data.simulation.renderer.camera import Viewport
from vmmr.data.simulation.renderer.environment import Environment, compute_ground_distances
from vmmr.data.simulation.renderer.materials import Renderable
from vmmr.data.simulation.renderer.mesh import Mesh, RayHits
from vmmr.data.simulation.renderer.vectors import (
    FloatArray,
    compute_dot_product,
    normalise_vectors,
    to_column,
)

MIN_EDGE_CONTRAST = 0.12
# The column and row offsets, from the pixel centre, of the three extra samples of an edge pixel.
SUBPIXEL_OFFSETS = np.array([[-0.36, 0.1, 0.26], [0.1, -0.36, 0.26]], np.float32)[:, :, None]
SPECULAR_EXPONENT = 150


def render_image(
    renderable: Renderable | None, environment: Environment, viewport: Viewport
) -> Image.Image:
    """Render an antialiased RGB image. If `renderable` is None, render only `environment`."""

    def trace_pixels(columns: FloatArray, rows: FloatArray) -> FloatArray:
        directions = viewport.compute_ray_directions(columns + 0.5, rows + 0.5)
        return _trace_rays(renderable, environment, viewport.eye, directions)

    image_shape = (viewport.height, viewport.width)
    rows, columns = np.indices(image_shape, np.float32).reshape(2, -1)
    colours = trace_pixels(columns, rows)

    # Adaptive antialiasing: supersampling only the edge pixels needs far fewer rays.
    edge_indices = _find_edge_pixels(colours.reshape(3, *image_shape))
    column_offsets, row_offsets = SUBPIXEL_OFFSETS
    subsample_count = len(column_offsets)
    subsamples = trace_pixels(
        (columns[edge_indices] + column_offsets).ravel(), (rows[edge_indices] + row_offsets).ravel()
    )
    colour_sums = colours[:, edge_indices] + subsamples.reshape(3, subsample_count, -1).sum(axis=1)
    colours[:, edge_indices] = colour_sums / (subsample_count + 1)

    channels = (colours * 255 + 0.5).astype(np.uint8).reshape(3, *image_shape)
    return Image.merge("RGB", [Image.fromarray(channel) for channel in channels])


def _find_edge_pixels(channels: FloatArray) -> NDArray[np.intp]:
    """Return flat indices of the pixels that contrast with a neighbour in `channels`, (3, H, W)."""
    edge_mask = np.zeros(channels.shape[1:], bool)
    # The transposed views compare columns with the same code that compares rows.
    for mask, values in ((edge_mask, channels), (edge_mask.T, channels.swapaxes(1, 2))):
        has_contrast = (np.abs(np.diff(values, axis=1)) > MIN_EDGE_CONTRAST).any(axis=0)
        mask[1:] |= has_contrast
        mask[:-1] |= has_contrast
    return np.flatnonzero(edge_mask)


def _trace_rays(
    renderable: Renderable | None, environment: Environment, eye: FloatArray, directions: FloatArray
) -> FloatArray:
    """Return the colours, of shape (3, N), of the rays from `eye` along `directions`."""
    if renderable is None:
        return environment.sample_colours(eye, directions)
    hits = renderable.mesh.cast_rays(eye, directions)
    hit_directions = directions.compress(hits.hit_mask, axis=1)
    miss_directions = directions.compress(~hits.hit_mask, axis=1)

    visibility = _compute_ground_visibility(renderable.mesh, environment, eye, miss_directions)
    background = environment.sample_colours(eye, miss_directions) * visibility
    foreground = _shade_hits(renderable, environment, hits, hit_directions)

    colours = np.empty_like(directions)
    for channel, miss_values, hit_values in zip(colours, background, foreground, strict=True):
        channel[~hits.hit_mask] = miss_values
        channel[hits.hit_mask] = hit_values
    return np.clip(colours, 0, 1)


def _shade_hits(
    renderable: Renderable, environment: Environment, hits: RayHits, directions: FloatArray
) -> FloatArray:
    """Return the sum of diffuse light, environment reflection and specular highlight at `hits`."""
    colours, base_reflectance, emission = renderable.sample_materials(hits)
    # An imported mesh may have inverted normals.
    is_back_face = compute_dot_product(directions, hits.normals) > 0.3
    normals = hits.normals * np.where(is_back_face, -1, 1).astype(np.float32)

    sun_cosines = np.maximum(compute_dot_product(normals, environment.sun_direction), 0)
    diffuse = environment.sky_intensity * (0.78 + 0.28 * normals[2])
    diffuse += environment.sun_intensity * sun_cosines
    diffuse *= np.minimum(0.6 + 0.7 * hits.points[2], 1)  # ambient occlusion near the ground
    diffuse += (1 - diffuse) * emission

    # The Fresnel term, after Schlick's approximation.
    view_cosines = -compute_dot_product(directions, normals)
    grazing_factors = np.square(np.square(1 - np.abs(view_cosines)))
    grazing_gain = np.minimum(4 * base_reflectance, 0.55) * (1 - base_reflectance)
    reflectance = base_reflectance + grazing_gain * grazing_factors

    # The environment is distant enough for all reflected rays to share one origin.
    reflected_directions = directions + 2 * view_cosines * normals
    reflection = environment.sample_colours(to_column([0, 0, 0.8]), reflected_directions)

    # The Blinn-Phong highlight.
    half_vectors = normalise_vectors(environment.sun_direction - directions)
    half_cosines = np.maximum(compute_dot_product(half_vectors, normals), 0.9)
    specular_intensity = np.minimum(8 * base_reflectance, 1) * environment.sun_intensity
    specular = specular_intensity * half_cosines**SPECULAR_EXPONENT
    return colours * (diffuse * (1 - reflectance)) + reflection * reflectance + specular


def _compute_ground_visibility(
    mesh: Mesh, environment: Environment, eye: FloatArray, directions: FloatArray
) -> FloatArray:
    """Return the fraction of light that `mesh` does not occlude where each ray hits the ground."""
    points = eye + directions * compute_ground_distances(eye, directions)

    # Ambient occlusion: a smoothstep of the distance to the mesh's rounded bounding rectangle.
    box_min = to_column(mesh.vertices.min(axis=1))
    box_max = to_column(mesh.vertices.max(axis=1))
    corner_radius = 0.5
    offsets = np.maximum(np.maximum(box_min - points, points - box_max)[:2] + corner_radius, 0)
    distances = np.sqrt(offsets[0] ** 2 + offsets[1] ** 2) - corner_radius
    ramp = np.clip((distances + 0.4) / 0.85, 0, 1)
    visibility = 0.12 + 0.88 * ramp**2 * (3 - 2 * ramp)

    if environment.shadow_strength:
        max_shadow_length = box_max[2] / environment.sun_direction[2]
        nearby_indices = np.flatnonzero(distances < max_shadow_length)
        nearby_points = points.take(nearby_indices, axis=1)
        is_shadowed = mesh.compute_hit_mask(nearby_points, environment.sun_direction)
        visibility[nearby_indices[is_shadowed]] *= 1 - environment.shadow_strength
    return visibility
