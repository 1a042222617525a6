"""A builder that assembles buses and trucks from mesh primitives and decals."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from vmmr.data.simulation.renderer.materials import Bounds, Decal
from vmmr.data.simulation.renderer.mesh import Mesh, create_lofted_mesh, merge_meshes
from vmmr.data.simulation.vehicles.car_body import build_wheel, compute_superellipse
from vmmr.data.simulation.vehicles.decal_shapes import Patch, create_ellipse, draw_patches
from vmmr.data.simulation.vehicles.decals import (
    X_AXIS,
    Y_AXIS,
    create_fascia_decal,
    generate_rim_patches,
)
from vmmr.data.simulation.vehicles.fascias import Fascia
from vmmr.data.simulation.vehicles.palette import MaterialId

type Interval = tuple[float, float]  # minimum, maximum

TEXELS_PER_METRE = 70
MAX_VEHICLE_HEIGHT_METRES = 4.6


@dataclass
class BodyBuilder:
    """Accumulates the meshes and decals of a vehicle that is centred on the z axis."""

    length: float
    width: float
    wheel_radius: float
    fascia: Fascia
    meshes: list[Mesh] = field(default_factory=list)
    decals: list[Decal] = field(default_factory=list)

    @property
    def rear_x(self) -> float:
        return -self.length / 2

    @property
    def front_x(self) -> float:
        return self.length / 2

    def add_box(
        self,
        material_id: MaterialId,
        x_range: Interval,
        z_range: Interval,
        *,
        width_fraction: float = 1.0,
        y_offset: float = 0.0,
        corner_radius: float = 0.03,
        rake: float = 0.0,
    ) -> None:
        """Add a box with rounded vertical and top edges.

        Args:
            material_id: The material of the whole box.
            x_range: The rear and front coordinates.
            z_range: The bottom and top coordinates.
            width_fraction: The width, as a fraction of the vehicle's.
            y_offset: The displacement to the left of the vehicle's centre line.
            corner_radius: The radius of the rounded edges. It is reduced to fit a small box.
            rake: The distance by which the upper half of the front face leans back.
        """
        rear, front = x_range
        bottom, top = z_range
        middle = (bottom + top) / 2
        half_width = width_fraction * self.width / 2
        radius = min(corner_radius, (top - bottom) / 3, half_width / 2, (front - rear) / 4)

        # One ring per row: the floor's centre line and edge, the middle, four on the rounded top
        # edge, and the roof's centre line.
        arc_angles = np.linspace(0, np.pi / 2, 4)
        insets = np.array([0, 0, 0, *(1 - np.cos(arc_angles)), 1.0])[:, None] * radius * 0.9
        arc_z = top - radius * (1 - np.sin(arc_angles))
        z = np.array([bottom, bottom, middle, *arc_z, top])[:, None]
        raked_front = front - rake * np.maximum(z - middle, 0) / (top - middle)

        cos, sin = compute_superellipse(2, 32, phase=0.5)
        x = np.where(cos > 0, raked_front - radius, rear + radius) + (radius - insets) * cos
        y = np.sign(sin) * (half_width - radius) + (radius - insets) * sin
        y[[0, -1]] = 0  # closes the floor and the roof
        rings = np.array(np.broadcast_arrays(x, y + y_offset, z))
        self.meshes.append(create_lofted_mesh(rings, material_id))

    def add_cylinder(
        self, material_id: MaterialId, x_range: Interval, z_range: Interval, width_fraction: float
    ) -> None:
        """Add an elliptic cylinder along x, with domed ends. The arguments are as in `add_box`."""
        rear, front = x_range
        bottom, top = z_range
        cos, sin = compute_superellipse(2, 24)
        ring_scales = np.array([0, 0.75, 1, 1, 0.75, 0])[:, None]
        x = np.array([rear, rear + 0.1, rear + 0.35, front - 0.35, front - 0.1, front])[:, None]
        y = ring_scales * cos * width_fraction * self.width / 2
        z = (top + bottom + ring_scales * sin * (top - bottom)) / 2
        self.meshes.append(create_lofted_mesh(np.array(np.broadcast_arrays(x, y, z)), material_id))

    def add_axles(self, axle_xs: list[float]) -> None:
        """Add a pair of wheels, with rims and wheel arches, at each coordinate in `axle_xs`."""
        radius = self.wheel_radius
        self.meshes += [
            build_wheel(x, radius, self.width, side, width_scale=1.7)
            for x in axle_xs
            for side in (1, -1)
        ]
        rims = [patch for x in axle_xs for patch in generate_rim_patches(x, radius)]
        arches = [create_ellipse(MaterialId.BLACK, x, radius, radius + 0.1) for x in axle_xs]
        self.add_side_decals(MaterialId.TYRE, rims)
        self.add_side_decals(MaterialId.BODY, arches)

    def add_wing_mirrors(self, x: float, z: float) -> None:
        """Add both wing mirrors, with their front at `x` and their bottom at `z`."""
        for y in (self.width / 2 + 0.16, -self.width / 2 - 0.16):
            self.add_box(
                MaterialId.BLACK, (x - 0.1, x), (z, z + 0.42), width_fraction=0.08, y_offset=y
            )

    def add_side_decals(
        self, target_material: MaterialId, patches: list[Patch], sides: tuple[int, ...] = (1, -1)
    ) -> None:
        """Project `patches`, in (x, z) coordinates, onto `sides`: 1 is left and -1 is right."""
        bounds = (self.rear_x, 0, self.front_x, MAX_VEHICLE_HEIGHT_METRES)
        self._add_decals(target_material, patches, bounds, Y_AXIS, sides, min_cosine=0.7)

    def add_end_decal(self, target_material: MaterialId, end: int, patches: list[Patch]) -> None:
        """Project `patches`, in (y, z) coordinates, onto `end`, which is `FRONT` or `REAR`."""
        bounds = (-self.width / 2, 0, self.width / 2, MAX_VEHICLE_HEIGHT_METRES)
        self._add_decals(target_material, patches, bounds, X_AXIS, (end,), min_cosine=0.5)

    def add_fascia(self, target_material: MaterialId, end: int, z_range: Interval) -> None:
        """Project the fascia onto `end`, which is `FRONT` or `REAR`, across the full width."""
        decal = create_fascia_decal(self.fascia, end, self.width, z_range, target_material)
        self.decals.append(decal)

    def build_geometry(self) -> tuple[Mesh, list[Decal]]:
        """Return the merged mesh and its decals."""
        return merge_meshes(self.meshes), self.decals

    def _add_decals(
        self,
        target_material: MaterialId,
        patches: list[Patch],
        bounds: Bounds,
        axis: int,
        sides: tuple[int, ...],
        min_cosine: float,
    ) -> None:
        left, bottom, right, top = (round(coordinate * TEXELS_PER_METRE) for coordinate in bounds)
        texture = draw_patches(patches, bounds, (right - left, top - bottom))
        self.decals += [
            Decal(texture, bounds, target_material, axis, side, min_cosine) for side in sides
        ]


def split_interval(start: float, end: float, spacing: float, gap: float) -> list[Interval]:
    """Split a range into equal intervals with a period of about `spacing`, separated by `gap`."""
    interval_count = max(round((end - start) / spacing), 1)
    boundaries = np.linspace(start, end, interval_count + 1)
    starts = boundaries[:-1] + gap / 2
    ends = boundaries[1:] - gap / 2
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def jitter_value(rng: Generator, value: float, spread: float = 0.1) -> float:
    """Scale `value` by a random factor within `spread` of 1."""
    return value * rng.uniform(1 - spread, 1 + spread)
