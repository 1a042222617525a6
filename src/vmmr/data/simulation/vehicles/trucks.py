"""Procedural trucks, with random dimensions and one of four cargo bodies."""

from collections.abc import Callable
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
from vmmr.data.simulation.vehicles.decal_shapes import create_polygon, create_rectangle
from vmmr.data.simulation.vehicles.decals import FRONT, REAR
from vmmr.data.simulation.vehicles.fascias import Fascia
from vmmr.data.simulation.vehicles.palette import MaterialId

AXLE_SPACING_METRES = 1.25
ARTICULATED_LENGTH_METRES = 11.5  # a longer truck is a tractor with a semi-trailer


@dataclass(frozen=True)
class TruckStyle:
    """The cargo body and the nominal length of a class of trucks."""

    # Takes the builder, the x range of the cargo body, the height of its floor and a generator.
    add_cargo_body: Callable[[BodyBuilder, Interval, float, Generator], None]
    length: float


def _add_box_body(truck: BodyBuilder, x_range: Interval, floor_z: float, rng: Generator) -> None:
    rear_x, front_x = x_range
    top_z = rng.uniform(3.1, 4)
    truck.add_box(MaterialId.CARGO, x_range, (floor_z, top_z))

    stripe_rear, stripe_front = sorted(rng.uniform(rear_x + 0.3, front_x - 0.3, 2))
    stripe_bottom = rng.uniform(floor_z + 0.2, top_z - 1.3)
    stripe_top = stripe_bottom + jitter_value(rng, 0.7, 0.6)
    stripe = create_rectangle(
        MaterialId.STRIPE, stripe_rear, stripe_bottom, stripe_front, stripe_top
    )
    truck.add_side_decals(MaterialId.CARGO, [stripe])

    door_bars = [
        create_rectangle(MaterialId.PLASTIC, y - 0.02, floor_z, y + 0.02, top_z)
        for y in (-truck.width / 4, 0, truck.width / 4)
    ]
    truck.add_end_decal(MaterialId.CARGO, REAR, door_bars)


def _add_tank_body(truck: BodyBuilder, x_range: Interval, floor_z: float, rng: Generator) -> None:
    rear_x, front_x = x_range
    top_z = floor_z + rng.uniform(1.5, 2.2)
    truck.add_cylinder(MaterialId.CARGO, x_range, (floor_z, top_z), width_fraction=0.95)
    hatch_z_range = (top_z - 0.1, top_z + 0.14)
    for x, _ in split_interval(rear_x + 1, front_x, jitter_value(rng, 2.2, 0.3), gap=0):
        truck.add_box(MaterialId.PLASTIC, (x, x + 0.6), hatch_z_range, width_fraction=0.25)


def _add_tipper_body(truck: BodyBuilder, x_range: Interval, floor_z: float, rng: Generator) -> None:
    rear_x, front_x = x_range
    top_z = floor_z + rng.uniform(1, 1.7)
    wall_y = truck.width / 2 - 0.05
    for y in (wall_y, -wall_y):
        truck.add_box(MaterialId.CARGO, x_range, (floor_z, top_z), width_fraction=0.04, y_offset=y)
    truck.add_box(MaterialId.CARGO, (rear_x, rear_x + 0.1), (floor_z, top_z))  # tailgate
    truck.add_box(MaterialId.CARGO, (front_x - 0.1, front_x), (floor_z, top_z + 0.35))  # headboard

    load_top_z = rng.uniform(floor_z + 0.2, top_z)
    truck.add_box(MaterialId.PLASTIC, x_range, (floor_z, load_top_z), width_fraction=0.94)
    ribs = [
        create_rectangle(MaterialId.PLASTIC, x, floor_z, x + 0.07, top_z)
        for x, _ in split_interval(rear_x, front_x, jitter_value(rng, 0.8, 0.3), gap=0)
    ]
    truck.add_side_decals(MaterialId.CARGO, ribs)


def _add_flatbed(truck: BodyBuilder, x_range: Interval, floor_z: float, rng: Generator) -> None:
    rear_x, front_x = x_range
    truck.add_box(MaterialId.CARGO, x_range, (floor_z, floor_z + rng.uniform(0.15, 0.5)))
    truck.add_box(MaterialId.CARGO, (front_x - 0.1, front_x), (floor_z, floor_z + 1.4))  # headboard
    for crate_x_range in split_interval(rear_x, front_x, jitter_value(rng, 1.7, 0.3), gap=0.3):
        if rng.random() < 0.7:
            z_range = (floor_z, floor_z + rng.uniform(0.8, 1.9))
            width_fraction = rng.uniform(0.5, 0.9)
            truck.add_box(MaterialId.STRIPE, crate_x_range, z_range, width_fraction=width_fraction)


TRUCK_STYLES = {
    "box": TruckStyle(_add_box_body, length=8.0),
    "tanker": TruckStyle(_add_tank_body, length=9.0),
    "tipper": TruckStyle(_add_tipper_body, length=7.8),
    "flatbed": TruckStyle(_add_flatbed, length=8.6),
    "articulated": TruckStyle(_add_box_body, length=14.5),
}


def build_truck(style: TruckStyle, fascia: Fascia, rng: Generator) -> tuple[Mesh, list[Decal]]:
    """Return the mesh and the decals of a random truck of `style`."""
    truck = BodyBuilder(
        length=jitter_value(rng, style.length, 0.16),
        width=jitter_value(rng, 2.42, 0.05),
        wheel_radius=jitter_value(rng, 0.5),
        fascia=fascia,
    )
    cab_rear_x = _add_cab(truck, rng)
    cargo_front_x = cab_rear_x - rng.uniform(0.12, 0.5)
    cargo_floor_z = 2 * truck.wheel_radius + 0.12

    chassis_x_range = (truck.rear_x + 0.1, truck.front_x - 0.4)
    truck.add_box(MaterialId.BLACK, chassis_x_range, (0.55, cargo_floor_z), width_fraction=0.45)
    # The rear bumper has the body's paint under another ID, so that no body decal covers it.
    bumper_x_range = (truck.rear_x, truck.rear_x + 0.12)
    bumper_z_range = (0.5, 0.85)
    truck.add_box(MaterialId.MIRROR, bumper_x_range, bumper_z_range, width_fraction=0.95)
    truck.add_fascia(MaterialId.MIRROR, REAR, bumper_z_range)
    fuel_tank_x_range = (cargo_front_x - 1.3, cargo_front_x - 0.2)
    truck.add_box(MaterialId.RIM, fuel_tank_x_range, (0.45, 0.95), width_fraction=0.92)
    style.add_cargo_body(truck, (truck.rear_x, cargo_front_x), cargo_floor_z, rng)

    last_axle_x = truck.rear_x + jitter_value(rng, 1.6, 0.25)
    rear_axle_count = rng.integers(1, 3)
    rear_axle_xs = [last_axle_x + AXLE_SPACING_METRES * index for index in range(rear_axle_count)]
    if truck.length > ARTICULATED_LENGTH_METRES:
        # The tractor's drive axle, and one more under the trailer.
        rear_axle_xs += [cargo_front_x - 2.1, rear_axle_xs[-1] + AXLE_SPACING_METRES]
    front_axle_x = truck.front_x - jitter_value(rng, 1.15)
    truck.add_axles([front_axle_x, *rear_axle_xs])
    return truck.build_geometry()


def _add_cab(truck: BodyBuilder, rng: Generator) -> float:
    """Add the cab, sometimes behind a bonnet, and return the x coordinate of its rear wall."""
    front_x = truck.front_x
    floor_z = 0.45
    roof_z = rng.uniform(2.5, 3.4)
    window_bottom = roof_z - rng.uniform(0.9, 1.1)
    has_bonnet = rng.random() < 0.35
    if has_bonnet:
        front_x -= rng.uniform(1.1, 1.8)
        truck.add_box(
            MaterialId.BODY,
            (front_x - 0.3, truck.front_x),
            (floor_z, window_bottom - 0.1),
            width_fraction=0.8,
            corner_radius=0.22,
        )
    rear_x = front_x - rng.uniform(1.6, 2.3)
    rake = rng.uniform(0.05, 0.4)
    truck.add_box(
        MaterialId.BODY,
        (rear_x, front_x),
        (floor_z, roof_z),
        width_fraction=0.95,
        corner_radius=rng.uniform(0.1, 0.3),
        rake=rake,
    )
    truck.add_wing_mirrors(front_x - 0.3, window_bottom + 0.1)

    side_window = create_polygon(
        MaterialId.GLASS,
        (front_x - 1.3, window_bottom),
        (front_x - 0.3, window_bottom),
        (front_x - 0.3 - rake / 2, roof_z - 0.28),
        (front_x - 1.3, roof_z - 0.28),
    )
    door_seam = create_rectangle(
        MaterialId.PLASTIC, front_x - 1.42, floor_z, front_x - 1.39, roof_z - 0.2
    )
    truck.add_side_decals(MaterialId.BODY, [side_window, door_seam])

    half_width = 0.42 * truck.width  # of the windscreen
    slat_spacing = jitter_value(rng, 0.16, 0.3)
    slat_z_ranges = split_interval(floor_z + 0.65, window_bottom - 0.2, slat_spacing, gap=0.06)
    grille = [
        create_rectangle(MaterialId.BLACK, -0.65 * half_width, bottom, 0.65 * half_width, top)
        for bottom, top in slat_z_ranges
    ]
    windscreen = create_rectangle(
        MaterialId.GLASS, -half_width, window_bottom, half_width, roof_z - 0.25, rounding_steps=1
    )
    truck.add_end_decal(MaterialId.BODY, FRONT, [*grille, windscreen])
    truck.add_fascia(MaterialId.BODY, FRONT, (floor_z + 0.05, floor_z + 0.6))
    return rear_x
