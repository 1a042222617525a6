"""Procedural buses, with random dimensions around those of a style."""

from dataclasses import dataclass

from numpy.random import Generator

from vmmr.data.simulation.renderer.materials import Decal
from vmmr.data.simulation.renderer.mesh import Mesh
from vmmr.data.simulation.vehicles.body_builder import (
    BodyBuilder,
    Interval,
    jitter_value,
    split_interval,
)
from vmmr.data.simulation.vehicles.decal_shapes import create_rectangle
from vmmr.data.simulation.vehicles.decals import FRONT, REAR
from vmmr.data.simulation.vehicles.fascias import Fascia
from vmmr.data.simulation.vehicles.palette import MaterialId

MAX_TWO_AXLE_LENGTH_METRES = 12.4


@dataclass(frozen=True)
class BusStyle:
    """The nominal dimensions of a class of buses, in metres."""

    length: float
    height: float
    ground_clearance: float
    window_rows: tuple[Interval, ...]  # one per deck, as fractions of `height`
    window_length: float
    door_positions: tuple[float, ...]  # fractions of the length, from the rear
    bonnet_length: float = 0.0
    width: float = 2.5


BUS_STYLES = {
    "city": BusStyle(11.8, 3.0, 0.3, ((0.42, 0.84),), 1.5, (0.48, 0.92)),
    "coach": BusStyle(12.6, 3.6, 0.38, ((0.58, 0.87),), 1.9, (0.92,)),
    "double-decker": BusStyle(10.6, 4.15, 0.3, ((0.3, 0.5), (0.69, 0.9)), 1.4, (0.5, 0.92)),
    "school": BusStyle(10.8, 3.0, 0.6, ((0.6, 0.84),), 0.8, (0.92,), bonnet_length=1.4, width=2.4),
    "midibus": BusStyle(8.2, 2.8, 0.35, ((0.48, 0.85),), 1.2, (0.6,), width=2.25),
}


def build_bus(style: BusStyle, fascia: Fascia, rng: Generator) -> tuple[Mesh, list[Decal]]:
    """Return the mesh and the decals of a random bus of `style`."""
    bus = BodyBuilder(
        length=jitter_value(rng, style.length),
        width=jitter_value(rng, style.width, 0.03),
        wheel_radius=jitter_value(rng, 0.48),
        fascia=fascia,
    )
    roof_z = jitter_value(rng, style.height, 0.06)
    floor_z = jitter_value(rng, style.ground_clearance)
    cabin_front_x = bus.front_x
    if style.bonnet_length:
        cabin_front_x -= jitter_value(rng, style.bonnet_length, 0.2)
        bonnet_x_range = (cabin_front_x - 0.3, bus.front_x)
        bus.add_box(
            MaterialId.BODY, bonnet_x_range, (floor_z, 1.6), width_fraction=0.82, corner_radius=0.25
        )
    corner_radius = rng.uniform(0.1, 0.4)
    rake = rng.uniform(0.05, 0.6)
    cabin_x_range = (bus.rear_x, cabin_front_x)
    bus.add_box(
        MaterialId.BODY, cabin_x_range, (floor_z, roof_z), corner_radius=corner_radius, rake=rake
    )
    for _ in range(rng.integers(1, 4)):  # roof hatches and air conditioning units
        x = rng.uniform(bus.rear_x + 0.6, cabin_front_x - 3.4)
        scale = rng.uniform(0.25, 1)
        bus.add_box(
            MaterialId.CARGO,
            (x, x + 2.5 * scale),
            (roof_z - 0.05, roof_z + 0.25 * scale),
            width_fraction=0.7 * scale,
            corner_radius=0.1,
        )
    bus.add_wing_mirrors(cabin_front_x + 0.1, rng.uniform(1.7, 2.2))

    window_z_ranges = [
        (roof_z * jitter_value(rng, bottom, 0.06), roof_z * top)
        for bottom, top in style.window_rows
    ]
    _add_side_details(bus, style, window_z_ranges, floor_z, cabin_front_x - rake / 2, rng)
    _add_end_details(bus, window_z_ranges, floor_z, rng)

    rear_axle_x = bus.rear_x + jitter_value(rng, 0.27) * bus.length
    front_overhang = 0.9 if style.bonnet_length else jitter_value(rng, 0.2) * bus.length
    axle_xs = [bus.front_x - front_overhang, rear_axle_x]
    if bus.length > MAX_TWO_AXLE_LENGTH_METRES:
        axle_xs.append(rear_axle_x - 1.25)
    bus.add_axles(axle_xs)
    return bus.build_geometry()


def _add_side_details(
    bus: BodyBuilder,
    style: BusStyle,
    window_z_ranges: list[Interval],
    floor_z: float,
    front_x: float,
    rng: Generator,
) -> None:
    """Add a stripe and windows to both sides, and doors to one, between the rear and `front_x`."""
    lower_window_bottom, lower_window_top = window_z_ranges[0]
    window_x_ranges = split_interval(
        start=bus.rear_x + rng.uniform(0.3, 1),
        end=front_x - 0.2,
        spacing=jitter_value(rng, style.window_length, 0.2),
        gap=0.1,
    )
    windows = [
        create_rectangle(MaterialId.GLASS, left, bottom, right, top)
        for bottom, top in window_z_ranges
        for left, right in window_x_ranges
    ]
    stripe_bottom = rng.uniform(floor_z, lower_window_bottom - 0.3)
    stripe_top = stripe_bottom + rng.uniform(0, 0.5)
    stripe = create_rectangle(MaterialId.STRIPE, bus.rear_x, stripe_bottom, front_x, stripe_top)
    bus.add_side_decals(MaterialId.BODY, [stripe, *windows])

    door_bottom = floor_z + 0.15
    door_panels = []
    for position in style.door_positions:
        centre_x = bus.rear_x + position * (front_x - bus.rear_x)
        door_panels += [
            create_rectangle(
                MaterialId.GLASS,
                left,
                door_bottom,
                right,
                lower_window_top,
                outline=MaterialId.BLACK,
            )
            for left, right in split_interval(centre_x - 0.55, centre_x + 0.55, 0.55, gap=0.06)
        ]
    door_side = 1 if rng.random() < 0.25 else -1
    bus.add_side_decals(MaterialId.BODY, door_panels, sides=(door_side,))


def _add_end_details(
    bus: BodyBuilder, window_z_ranges: list[Interval], floor_z: float, rng: Generator
) -> None:
    """Add the windscreens, the destination sign, the rear window and grille, and both fascias."""
    half_width = 0.45 * bus.width  # of the windscreen
    lower_window_bottom, windscreen_top = window_z_ranges[0]
    windscreen_bottom = max(lower_window_bottom - rng.uniform(0, 0.6), floor_z + 0.85)
    windscreens = []
    for bottom, top in [(windscreen_bottom, windscreen_top), *window_z_ranges[1:]]:
        pane_width = rng.choice((half_width, 2 * half_width))
        windscreens += [
            create_rectangle(MaterialId.GLASS, left, bottom, right, top, rounding_steps=1)
            for left, right in split_interval(-half_width, half_width, pane_width, gap=0.06)
        ]
    sign_y = 0.7 * half_width
    destination_sign = create_rectangle(
        MaterialId.BLACK, -sign_y, windscreen_top + 0.05, sign_y, windscreen_top + 0.28
    )
    bus.add_end_decal(MaterialId.BODY, FRONT, [*windscreens, destination_sign])

    window_y = 0.8 * half_width
    _, window_top = window_z_ranges[-1]
    window_bottom = window_top - rng.uniform(0.4, 0.9)
    rear_window = create_rectangle(
        MaterialId.GLASS, -window_y, window_bottom, window_y, window_top, rounding_steps=1
    )
    slat_z_ranges = split_interval(floor_z + 0.8, floor_z + rng.uniform(1, 1.5), 0.12, gap=0.06)
    grille = [
        create_rectangle(MaterialId.PLASTIC, -0.6 * half_width, bottom, 0.6 * half_width, top)
        for bottom, top in slat_z_ranges
    ]
    bus.add_end_decal(MaterialId.BODY, REAR, [rear_window, *grille])

    for end in (FRONT, REAR):
        bus.add_fascia(MaterialId.BODY, end, (floor_z + 0.05, floor_z + rng.uniform(0.45, 0.7)))
