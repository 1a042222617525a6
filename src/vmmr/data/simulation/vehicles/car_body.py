"""Car body meshes, lofted from a few dimensions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vmmr.data.simulation.renderer.mesh import Mesh, create_lofted_mesh, merge_meshes
from vmmr.data.simulation.renderer.vectors import FloatArray
from vmmr.data.simulation.vehicles.palette import MaterialId

# Horizontal cross-sections of the lower body, from bottom to top:
# (fraction of the height, inset at each end in metres, fraction of the width).
LOWER_BODY_RINGS = (
    (0.00, 0.30, 0.00),
    (0.00, 0.16, 0.90),
    (0.03, 0.08, 0.95),
    (0.15, 0.03, 0.98),
    (0.35, 0.00, 0.99),
    (0.50, 0.01, 1.00),
    (0.68, 0.03, 1.00),
    (0.82, 0.05, 0.99),
    (0.92, 0.09, 0.965),
    (0.98, 0.15, 0.925),
    (1.02, 0.24, 0.84),
    (1.05, 0.36, 0.55),
    (1.06, 0.45, 0.00),
)
# Horizontal cross-sections of the cabin, from inside the lower body to the roof:
# (fraction of the height, scale of the length, scale of the width).
CABIN_RINGS = (
    (-0.30, 1.00, 1.00),
    (0.00, 1.00, 1.00),
    (0.30, 1.01, 1.01),
    (0.60, 1.015, 1.01),
    (0.82, 1.00, 1.00),
    (0.91, 0.97, 0.97),
    (0.96, 0.90, 0.90),
    (0.99, 0.68, 0.65),
    (1.00, 0.30, 0.00),
)
# Cross-sections of a tyre along its axle: (fraction of the radius, metres from its centre).
TYRE_RINGS = (
    (0.00, -0.11),
    (0.92, -0.11),
    (1.00, -0.08),
    (1.00, 0.08),
    (0.93, 0.115),
    (0.74, 0.12),
    (0.00, 0.115),
)


class CabinSection(NamedTuple):
    """The extent of a horizontal cross-section of the cabin, in metres."""

    rear_x: float
    front_x: float
    half_width: float
    z: float


@dataclass(frozen=True)
class BodyShape:
    """The dimensions of a car body, in metres.

    Positions and spans are fractions of `length`, from 0 at the rear to 1 at the front.
    """

    style: str
    length: float
    width: float
    height: float
    bonnet_height: float  # at its front edge
    beltline_height: float  # where the cabin meets the lower body
    cabin_span: tuple[float, float]  # at the beltline
    roof_span: tuple[float, float]
    pillar_positions: tuple[float, ...]  # between the side windows
    ground_clearance: float = 0.2
    wheel_radius: float = 0.33
    axle_positions: tuple[float, ...] = (0.2, 0.81)
    squareness: float = 6.0  # the superellipse exponent of the top view; 2 is an ellipse
    has_load_bed: bool = False

    def to_x(self, position: float) -> float:
        """Convert `position`, a fraction of `length`, to an x coordinate."""
        return (position - 0.5) * self.length

    def compute_cabin_section(self, height_fraction: float) -> CabinSection:
        """Return the cross-section at `height_fraction`, from 0 (the beltline) to 1 (the roof)."""
        rear_x, front_x = (
            self.to_x(bottom + (top - bottom) * height_fraction)
            for bottom, top in zip(self.cabin_span, self.roof_span, strict=True)
        )
        half_width = self.width / 2 * (0.91 - 0.19 * height_fraction)
        z = self.beltline_height + (self.height - self.beltline_height) * height_fraction
        return CabinSection(rear_x, front_x, half_width, z)


def build_body(shape: BodyShape) -> Mesh:
    """Build the mesh of a car: the lower body, the cabin, the wing mirrors and the wheels."""
    meshes = [_build_lower_body(shape), _build_cabin(shape)]
    for side in (1, -1):
        meshes.append(_build_wing_mirror(shape, side))
        meshes += [
            build_wheel(shape.to_x(position), shape.wheel_radius, shape.width, side)
            for position in shape.axle_positions
        ]
    return merge_meshes(meshes)


def build_wheel(
    x: float, radius: float, vehicle_width: float, side: int, width_scale: float = 1.0
) -> Mesh:
    """Build a wheel at `x` on `side`, 1 (left) or -1 (right). `width_scale` widens the tyre."""
    cos, sin = compute_superellipse(2, 28)
    radius_fractions, axle_offsets = np.array(TYRE_RINGS).T[:, :, None]
    ring_x = x + radius_fractions * radius * cos
    ring_y = side * (vehicle_width / 2 + width_scale * (axle_offsets - 0.105))
    ring_z = radius - side * radius_fractions * radius * sin
    rings = np.array(np.broadcast_arrays(ring_x, ring_y, ring_z))
    return create_lofted_mesh(rings, MaterialId.TYRE)


def compute_superellipse(exponent: float, point_count: int, phase: float = 0.0) -> FloatArray:
    """Return points on a unit superellipse, of shape (2, `point_count`).

    `exponent` 2 gives a circle. `phase` rotates the sampled angles by a fraction of one step.
    """
    angles = (np.arange(point_count) + phase) * (2 * np.pi / point_count)
    circle = np.array([np.cos(angles), np.sin(angles)])
    return circle / (np.abs(circle) ** exponent).sum(axis=0) ** (1 / exponent)


def _build_lower_body(shape: BodyShape) -> Mesh:
    unit_x, unit_y = compute_superellipse(shape.squareness, 72)
    height_fractions, insets, width_fractions = np.array(LOWER_BODY_RINGS).T[:, :, None]
    x = unit_x * (shape.length / 2 - insets)
    y = unit_y * width_fractions * shape.width / 2
    # The top surface follows the beltline, then falls quadratically along the bonnet.
    bonnet_rear_x = shape.to_x(shape.cabin_span[1] - 0.08)
    bonnet_fractions = np.maximum((x - bonnet_rear_x) / (shape.length / 2 - bonnet_rear_x), 0)
    bonnet_drop = shape.beltline_height - shape.bonnet_height
    top_z = shape.beltline_height - bonnet_drop * bonnet_fractions**2
    z = shape.ground_clearance + (top_z - shape.ground_clearance) * height_fractions
    return create_lofted_mesh(np.array([x, y, z]), MaterialId.BODY)


def _build_cabin(shape: BodyShape) -> Mesh:
    unit_x, unit_y = compute_superellipse(shape.squareness + 1, 56)
    rings = []
    for height_fraction, length_scale, width_scale in CABIN_RINGS:
        rear_x, front_x, half_width, z = shape.compute_cabin_section(height_fraction)
        if height_fraction < 0:
            # Extrapolating the rear and the sides would make them protrude from the lower body.
            rear_x, _, half_width, _ = shape.compute_cabin_section(0)
        x = (front_x + rear_x + unit_x * length_scale * (front_x - rear_x)) / 2
        y = unit_y * width_scale * half_width
        roof_drop = 0.05 * max(height_fraction, 0) * (unit_x * length_scale) ** 2
        rings.append([x, y, z - roof_drop])
    return create_lofted_mesh(np.stack(rings, axis=1), MaterialId.CABIN)


def _build_wing_mirror(shape: BodyShape, side: int) -> Mesh:
    unit_x, unit_y = compute_superellipse(3, 12)
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 7)[:, None]
    ring_scales = np.sqrt(np.abs(np.cos(latitudes)))
    section = shape.compute_cabin_section(0.17)
    x = section.front_x - 0.42 + 0.055 * ring_scales * unit_x
    y = side * (section.half_width + 0.09) + 0.115 * ring_scales * unit_y
    z = section.z + 0.065 * np.sin(latitudes)
    return create_lofted_mesh(np.array(np.broadcast_arrays(x, y, z)), MaterialId.MIRROR)
