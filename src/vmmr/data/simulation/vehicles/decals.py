"""The decals of a car body: fascias, windows, doors, wheel rims and number plates."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from vmmr.data.simulation.renderer.materials import Bounds, Decal
from vmmr.data.simulation.vehicles.car_body import BodyShape
from vmmr.data.simulation.vehicles.decal_shapes import (
    Patch,
    create_ellipse,
    create_polygon,
    create_rectangle,
    draw_patches,
)
from vmmr.data.simulation.vehicles.fascias import HALF_PANEL_BOUNDS, Fascia
from vmmr.data.simulation.vehicles.palette import MaterialId

X_AXIS, Y_AXIS, Z_AXIS = range(3)
FRONT, REAR = 1, -1  # values of `Decal.side` along `X_AXIS`
TEXELS_PER_METRE = 160
HALF_PANEL_TEXTURE_SIZE = (225, 150)
WINDOW_HEIGHT_FRACTIONS = (0.1, 0.82)  # the windows' bottom and top within the cabin


def create_body_decals(shape: BodyShape, fascia: Fascia) -> list[Decal]:
    """Create all decals of a car except its number plates."""
    half_length = shape.length / 2
    half_width = shape.width / 2
    end_bounds = (-half_width, 0, half_width, shape.height)
    side_bounds = (-half_length, 0, half_length, shape.height)
    windscreens = [_create_windscreen_patch(shape)]
    windows = list(_generate_side_window_patches(shape))
    side_trim = list(_generate_side_trim_patches(shape))
    rims = [
        patch
        for position in shape.axle_positions
        for patch in generate_rim_patches(shape.to_x(position), shape.wheel_radius)
    ]

    decals = [
        create_fascia_decal(fascia, end, shape.width, _compute_fascia_z_range(shape, end))
        for end in (FRONT, REAR)
    ]
    decals += _create_decal_pair(windscreens, end_bounds, MaterialId.CABIN, X_AXIS, min_cosine=0.2)
    decals += _create_decal_pair(windows, side_bounds, MaterialId.CABIN, Y_AXIS, min_cosine=0.6)
    decals += _create_decal_pair(side_trim, side_bounds, MaterialId.BODY, Y_AXIS, min_cosine=0.6)
    decals += _create_decal_pair(rims, side_bounds, MaterialId.TYRE, Y_AXIS, min_cosine=0.8)
    if shape.has_load_bed:
        cabin_rear = shape.to_x(shape.cabin_span[0])
        bed_bounds = (0.2 - half_length, 0.2 - half_width, cabin_rear, half_width - 0.2)
        texture = np.full((1, 1), MaterialId.PLASTIC, np.uint8)
        decals.append(Decal(texture, bed_bounds, MaterialId.BODY, Z_AXIS, side=1, min_cosine=0.8))
    return decals


def create_fascia_decal(
    fascia: Fascia,
    end: int,
    width: float,
    z_range: tuple[float, float],
    target_material: MaterialId = MaterialId.BODY,
) -> Decal:
    """Create the decal of `fascia` for `end`, `FRONT` or `REAR`, scaled to `width` × `z_range`."""
    patches = fascia.front if end == FRONT else fascia.rear
    right_half = draw_patches([*patches, *fascia.badge], HALF_PANEL_BOUNDS, HALF_PANEL_TEXTURE_SIZE)
    texture = np.hstack([right_half[:, ::-1], right_half])
    bottom, top = z_range
    return Decal(texture, (-width / 2, bottom, width / 2, top), target_material, X_AXIS, end)


def create_plate_decals(shape: BodyShape, plate_text: str) -> list[Decal]:
    """Create the front and rear number plates."""
    plate = Image.new("L", (56, 15), int(MaterialId.PLATE))
    canvas = ImageDraw.Draw(plate)
    canvas.fontmode = "1"  # antialiasing would blend two material IDs into a third
    canvas.text((28, 7), plate_text, fill=int(MaterialId.BLACK), anchor="mm")
    canvas.rectangle((0, 0, 55, 14), outline=int(MaterialId.BLACK))
    decals = []
    for end in (FRONT, REAR):
        bottom, top = _compute_fascia_z_range(shape, end)
        centre_z = bottom + 0.22 * (top - bottom)
        # Multiplying by `end` keeps the text from being mirrored at the rear.
        bounds = (-0.23 * end, centre_z - 0.06, 0.23 * end, centre_z + 0.06)
        decals.append(Decal(np.asarray(plate)[::-1], bounds, MaterialId.BODY, X_AXIS, end))
    return decals


def generate_rim_patches(x: float, wheel_radius: float) -> Iterator[Patch]:
    """Yield the side view of a five-spoke rim at `x`: a disc, then the gaps between its spokes."""
    hub_z = wheel_radius
    rim_radius = 0.7 * wheel_radius
    yield create_ellipse(MaterialId.RIM, x, hub_z, rim_radius)
    for gap_angle in np.linspace(0, 2 * np.pi, 5, endpoint=False):
        polar_vertices = [
            (0.25 * rim_radius, gap_angle),
            (0.86 * rim_radius, gap_angle - 0.42),
            (0.9 * rim_radius, gap_angle),
            (0.86 * rim_radius, gap_angle + 0.42),
        ]
        vertices = [
            (x + radius * np.cos(angle), hub_z + radius * np.sin(angle))
            for radius, angle in polar_vertices
        ]
        yield create_polygon(MaterialId.BLACK, *vertices)


def _compute_fascia_z_range(shape: BodyShape, end: int) -> tuple[float, float]:
    top = shape.bonnet_height if end == FRONT else shape.beltline_height - 0.06
    return shape.ground_clearance + 0.02, top


def _create_decal_pair(
    patches: list[Patch], bounds: Bounds, target_material: MaterialId, axis: int, min_cosine: float
) -> list[Decal]:
    """Create decals that project `patches` from both ends of `axis`."""
    left, bottom, right, top = (round(coordinate * TEXELS_PER_METRE) for coordinate in bounds)
    texture = draw_patches(patches, bounds, (right - left, top - bottom))
    return [Decal(texture, bounds, target_material, axis, side, min_cosine) for side in (1, -1)]


def _create_windscreen_patch(shape: BodyShape) -> Patch:
    bottom, top = map(shape.compute_cabin_section, WINDOW_HEIGHT_FRACTIONS)
    right_edge = [(0.87 * bottom.half_width, bottom.z), (0.85 * top.half_width, top.z - 0.02)]
    left_edge = [(-y, z) for y, z in reversed(right_edge)]
    return create_polygon(
        MaterialId.GLASS, *right_edge, *left_edge, outline=MaterialId.BLACK, rounding_steps=1
    )


def _generate_side_window_patches(shape: BodyShape) -> Iterator[Patch]:
    """Yield one window along the whole cabin, then the pillars that divide it."""
    bottom, top = map(shape.compute_cabin_section, WINDOW_HEIGHT_FRACTIONS)
    yield create_polygon(
        MaterialId.GLASS,
        (bottom.rear_x + 0.36, bottom.z),
        (bottom.front_x - 0.28, bottom.z),
        (top.front_x - 0.2, top.z - 0.02),
        (top.rear_x + 0.26, top.z - 0.02),
        outline=MaterialId.BLACK,
        rounding_steps=1,
    )
    for x in map(shape.to_x, shape.pillar_positions):
        yield create_rectangle(
            MaterialId.CABIN, x - 0.035, bottom.z - 0.03, x + 0.035, top.z + 0.03
        )


def _generate_side_trim_patches(shape: BodyShape) -> Iterator[Patch]:
    """Yield the door seams, the door handles, the sill and the wheel arches."""
    axle_xs = [shape.to_x(position) for position in shape.axle_positions]
    pillar_xs = [shape.to_x(position) for position in shape.pillar_positions]
    front_seam_x = shape.to_x(shape.cabin_span[1]) - 0.25
    bottom, top = shape.ground_clearance, shape.beltline_height
    for x in (*pillar_xs, front_seam_x):
        yield create_rectangle(MaterialId.PLASTIC, x, bottom, x + 0.016, top)
    for x in pillar_xs:
        yield create_rectangle(MaterialId.PLASTIC, x + 0.08, top - 0.17, x + 0.26, top - 0.14)
    yield create_rectangle(MaterialId.PLASTIC, min(axle_xs), 0, max(axle_xs), bottom + 0.07)
    for x in axle_xs:
        yield create_ellipse(MaterialId.BLACK, x, shape.wheel_radius, shape.wheel_radius + 0.06)
