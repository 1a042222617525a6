"""The materials of a procedural vehicle."""

from collections.abc import Sequence
from enum import IntEnum, auto

from numpy.random import Generator

from vmmr.data.simulation.renderer.materials import Material
from vmmr.data.simulation.renderer.vectors import Colour


class MaterialId(IntEnum):
    """An index into a vehicle's palette.

    `BODY`, `CABIN` and `MIRROR` share one paint, but are distinct so that a decal can target one.
    """

    BODY = 0
    CABIN = auto()
    MIRROR = auto()
    TYRE = auto()
    RIM = auto()
    GLASS = auto()
    BLACK = auto()
    PLASTIC = auto()
    CHROME = auto()
    PLATE = auto()
    WHITE_LAMP = auto()
    AMBER_LAMP = auto()
    RED_LAMP = auto()
    CARGO = auto()
    STRIPE = auto()


def create_palette(
    paint_colour: Colour,
    rim_colour: Colour,
    cargo_colour: Colour | None = None,
    stripe_colour: Colour | None = None,
) -> list[Material]:
    """Return the materials in `MaterialId` order. Omitted colours default to `paint_colour`."""
    paint = Material(paint_colour, reflectance=0.17)
    materials = {
        MaterialId.BODY: paint,
        MaterialId.CABIN: paint,
        MaterialId.MIRROR: paint,
        MaterialId.TYRE: Material((0.13, 0.13, 0.14)),
        MaterialId.RIM: Material(rim_colour, reflectance=0.1, emission=0.3),
        MaterialId.GLASS: Material((0.04, 0.07, 0.09), reflectance=0.26),
        MaterialId.BLACK: Material((0.03, 0.03, 0.035)),
        MaterialId.PLASTIC: Material((0.2, 0.2, 0.21), reflectance=0.02),
        MaterialId.CHROME: Material((0.9, 0.91, 0.93), reflectance=0.2, emission=0.6),
        MaterialId.PLATE: Material((0.93, 0.93, 0.88), emission=0.5),
        MaterialId.WHITE_LAMP: Material((1.0, 1.0, 0.97), reflectance=0.06, emission=0.9),
        MaterialId.AMBER_LAMP: Material((1.0, 0.56, 0.06), reflectance=0.06, emission=0.8),
        MaterialId.RED_LAMP: Material((0.92, 0.06, 0.07), reflectance=0.06, emission=0.8),
        MaterialId.CARGO: Material(cargo_colour or paint_colour, reflectance=0.05),
        MaterialId.STRIPE: Material(stripe_colour or paint_colour, reflectance=0.1),
    }
    return [materials[material_id] for material_id in MaterialId]


def sample_paint_colour(colours: Sequence[Colour], rng: Generator) -> Colour:
    """Choose one of `colours` at random, and jitter its brightness."""
    red, green, blue = (rng.choice(colours) * rng.uniform(0.92, 1.06)).tolist()
    return red, green, blue


def sample_rim_colour(min_brightness: float, rng: Generator) -> Colour:
    """Return a random grey with a brightness between `min_brightness` and 0.9."""
    brightness = rng.uniform(min_brightness, 0.9)
    return brightness, brightness, brightness
