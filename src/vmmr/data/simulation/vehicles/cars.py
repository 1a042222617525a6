"""The fictional car makes and models of the simulated sample."""

import string
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

from numpy.random import Generator

from vmmr.data.simulation.renderer.materials import Decal, RenderObject
from vmmr.data.simulation.renderer.mesh import Mesh
from vmmr.data.simulation.renderer.vectors import Colour
from vmmr.data.simulation.vehicles import fascias
from vmmr.data.simulation.vehicles.car_body import BodyShape, build_body
from vmmr.data.simulation.vehicles.decals import create_body_decals, create_plate_decals
from vmmr.data.simulation.vehicles.palette import (
    create_palette,
    sample_paint_colour,
    sample_rim_colour,
)

SEDAN = BodyShape(
    style="sedan",
    length=4.6,
    width=1.82,
    height=1.45,
    bonnet_height=0.8,
    beltline_height=0.96,
    cabin_span=(0.13, 0.74),
    roof_span=(0.29, 0.58),
    pillar_positions=(0.44,),
)
COUPE = replace(
    SEDAN,
    style="coupe",
    height=1.33,
    bonnet_height=0.76,
    beltline_height=0.9,
    roof_span=(0.34, 0.55),
)
WAGON = replace(
    SEDAN,
    style="wagon",
    cabin_span=(0.03, 0.74),
    roof_span=(0.1, 0.59),
    pillar_positions=(0.26, 0.45),
)
HATCHBACK = replace(
    SEDAN, style="hatchback", length=4.0, cabin_span=(0.035, 0.77), roof_span=(0.14, 0.59)
)
SUV = BodyShape(
    style="suv",
    length=4.6,
    width=1.9,
    height=1.72,
    bonnet_height=1.0,
    beltline_height=1.13,
    cabin_span=(0.03, 0.74),
    roof_span=(0.09, 0.62),
    pillar_positions=(0.26, 0.45),
    ground_clearance=0.28,
    wheel_radius=0.38,
    squareness=7.5,
)
PICKUP = replace(
    SUV,
    style="pickup",
    length=5.2,
    cabin_span=(0.35, 0.76),
    roof_span=(0.38, 0.66),
    pillar_positions=(0.52,),
    has_load_bed=True,
)
VAN = replace(
    SUV,
    style="van",
    height=1.92,
    bonnet_height=0.92,
    cabin_span=(0.025, 0.85),
    roof_span=(0.045, 0.71),
    pillar_positions=(0.3, 0.56),
    ground_clearance=0.22,
    wheel_radius=0.34,
)


@dataclass(frozen=True)
class CarMake:
    """A fictional make: the fascia that its models share, and their body shapes by name."""

    fascia: fascias.Fascia
    models: dict[str, BodyShape]


MAKES = {
    "Aldervane": CarMake(fascias.ROUNDEL, {"Serrin": SEDAN, "Tolvane": WAGON, "Virrel": COUPE}),
    "Brivona": CarMake(
        fascias.VERTICAL_BARS, {"Orsenna": replace(SEDAN, length=4.9), "Calduin": SUV}
    ),
    "Corvexa": CarMake(
        fascias.LIGHT_BAR,
        {
            "Ioma": HATCHBACK,
            "Lumeo": replace(SEDAN, height=1.41, cabin_span=(0.08, 0.76)),
            "Zeluna": replace(VAN, length=4.5, height=1.76),
        },
    ),
    "Dunmarr": CarMake(
        fascias.SLATS,
        {"Haldrick": PICKUP, "Torrock": replace(SUV, height=1.82), "Wainor": VAN},
    ),
    "Elquist": CarMake(
        fascias.CHEVRON,
        {"Skarn": replace(COUPE, length=4.2), "Vessik": replace(SUV, length=4.3, height=1.62)},
    ),
    "Fenwyra": CarMake(
        fascias.OVAL,
        {"Pimlet": replace(HATCHBACK, length=3.7, width=1.68), "Marlo": replace(WAGON, length=4.4)},
    ),
    "Galdora": CarMake(
        fascias.BRACKETS,
        {"Quenna": replace(HATCHBACK, length=4.2), "Brasko": replace(PICKUP, length=4.9)},
    ),
}

PAINT_COLOURS = (
    (0.93, 0.93, 0.92),  # white
    (0.86, 0.85, 0.80),  # ivory
    (0.72, 0.74, 0.77),  # silver
    (0.42, 0.44, 0.47),  # grey
    (0.12, 0.12, 0.14),  # black
    (0.12, 0.20, 0.42),  # navy
    (0.28, 0.46, 0.68),  # blue
    (0.62, 0.11, 0.12),  # red
    (0.16, 0.34, 0.26),  # green
    (0.68, 0.60, 0.46),  # sand
)


@dataclass(frozen=True)
class Car:
    """An individual car: the attributes that are the same in every image of it."""

    make: str
    model: str
    paint_colour: Colour
    rim_colour: Colour
    plate_text: str

    @classmethod
    def create_random(cls, make: str, model: str, rng: Generator) -> Self:
        """Create a car whose colours and number plate are independent of `make` and `model`."""
        paint_colour = sample_paint_colour(PAINT_COLOURS, rng)
        rim_colour = sample_rim_colour(min_brightness=0.4, rng=rng)
        letters = "".join(rng.choice(list(string.ascii_uppercase), 2))
        plate_text = f"{letters} {rng.integers(1000, 10000)}"
        return cls(make, model, paint_colour, rim_colour, plate_text)

    @property
    def shape(self) -> BodyShape:
        return MAKES[self.make].models[self.model]

    def create_renderable(self) -> RenderObject:
        """Return the model's mesh with this car's colours and number plates."""
        mesh, body_decals = _build_geometry(self.shape, MAKES[self.make].fascia)
        plate_decals = create_plate_decals(self.shape, self.plate_text)
        palette = create_palette(self.paint_colour, self.rim_colour)
        return RenderObject(mesh, palette, [*body_decals, *plate_decals])


@cache
def _build_geometry(shape: BodyShape, fascia: fascias.Fascia) -> tuple[Mesh, list[Decal]]:
    return build_body(shape), create_body_decals(shape, fascia)
