"""The procedural cars, buses and trucks of the viewpoint dataset."""

import zlib
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from vmmr.data.simulation.renderer.materials import Decal, RenderObject
from vmmr.data.simulation.renderer.mesh import Mesh
from vmmr.data.simulation.vehicles import cars
from vmmr.data.simulation.vehicles.body_builder import jitter_value
from vmmr.data.simulation.vehicles.buses import BUS_STYLES, build_bus
from vmmr.data.simulation.vehicles.car_body import BodyShape, build_body
from vmmr.data.simulation.vehicles.decals import create_body_decals, create_plate_decals
from vmmr.data.simulation.vehicles.palette import (
    create_palette,
    sample_paint_colour,
    sample_rim_colour,
)
from vmmr.data.simulation.vehicles.trucks import TRUCK_STYLES, build_truck

CAR_STYLES = {
    shape.style: shape
    for shape in (cars.SEDAN, cars.HATCHBACK, cars.SUV, cars.WAGON, cars.COUPE, cars.VAN)
}
STYLE_NAMES_BY_TYPE = {
    "car": list(CAR_STYLES),
    "bus": list(BUS_STYLES),
    "truck": list(TRUCK_STYLES),
}
PAINT_COLOURS = (
    *cars.PAINT_COLOURS,
    (0.92, 0.72, 0.1),  # yellow
    (0.88, 0.42, 0.1),  # orange
)


@dataclass(frozen=True)
class VehicleDesign:
    """A procedural `VehicleAsset`. Its `name` is the only seed of its geometry."""

    type: str  # a key of `STYLE_NAMES_BY_TYPE`
    split: str
    index: int  # among the designs of the same type and split

    @property
    def style(self) -> str:
        style_names = STYLE_NAMES_BY_TYPE[self.type]
        return style_names[self.index % len(style_names)]

    @property
    def name(self) -> str:
        return f"{self.type}-{self.split}-{self.index + 1:02}-{self.style}"

    def create_renderable(self, rng: Generator) -> RenderObject:
        """Return the vehicle in random colours, so that colour does not correlate with type."""
        mesh, decals = _build_geometry(self)
        palette = create_palette(
            paint_colour=sample_paint_colour(PAINT_COLOURS, rng),
            cargo_colour=sample_paint_colour(PAINT_COLOURS, rng),
            stripe_colour=sample_paint_colour(PAINT_COLOURS, rng),
            rim_colour=sample_rim_colour(min_brightness=0.3, rng=rng),
        )
        return RenderObject(mesh, palette, decals)


def create_designs(split: str, count_per_type: int) -> list[VehicleDesign]:
    """Return `count_per_type` designs of each vehicle type. No design is in two splits."""
    return [
        VehicleDesign(vehicle_type, split, index)
        for vehicle_type in STYLE_NAMES_BY_TYPE
        for index in range(count_per_type)
    ]


@lru_cache(maxsize=4)
def _build_geometry(design: VehicleDesign) -> tuple[Mesh, list[Decal]]:
    rng = np.random.default_rng(zlib.crc32(design.name.encode()))
    makes = list(cars.MAKES.values())
    fascia = makes[rng.integers(len(makes))].fascia
    if design.type == "bus":
        return build_bus(BUS_STYLES[design.style], fascia, rng)
    if design.type == "truck":
        return build_truck(TRUCK_STYLES[design.style], fascia, rng)
    shape = _jitter_shape(CAR_STYLES[design.style], rng)
    decals = [*create_body_decals(shape, fascia), *create_plate_decals(shape, "AB 1234")]
    return build_body(shape), decals


def _jitter_shape(shape: BodyShape, rng: Generator) -> BodyShape:
    height_scale = jitter_value(rng, 1, 0.07)
    windscreen_shift = rng.uniform(-0.03, 0.03)
    cabin_rear, cabin_front = shape.cabin_span
    roof_rear, roof_front = shape.roof_span
    return replace(
        shape,
        length=jitter_value(rng, shape.length),
        width=jitter_value(rng, shape.width, 0.05),
        height=height_scale * shape.height,
        bonnet_height=height_scale * jitter_value(rng, shape.bonnet_height, 0.05),
        beltline_height=height_scale * jitter_value(rng, shape.beltline_height, 0.04),
        cabin_span=(cabin_rear, cabin_front + windscreen_shift),
        roof_span=(
            jitter_value(rng, roof_rear, 0.15),
            roof_front + windscreen_shift + rng.uniform(-0.02, 0.02),
        ),
        wheel_radius=jitter_value(rng, shape.wheel_radius, 0.08),
        squareness=jitter_value(rng, shape.squareness, 0.3),
    )
