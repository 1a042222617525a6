"""The fictional makes and models: their fascias, colours and dimensions."""

from itertools import combinations

import numpy as np
import pytest

from vmmr.data.simulation.renderer.camera import Camera
from vmmr.data.simulation.renderer.materials import RenderObject
from vmmr.data.simulation.renderer.ray_caster import render_image
from vmmr.data.simulation.scenes import create_studio
from vmmr.data.simulation.vehicles.car_body import build_body
from vmmr.data.simulation.vehicles.cars import MAKES, SEDAN, Car
from vmmr.data.simulation.vehicles.decals import create_body_decals
from vmmr.data.simulation.vehicles.palette import create_palette

GREY = (0.6, 0.6, 0.6)


@pytest.mark.parametrize("azimuth", [0, 180], ids=["rear", "front"])
def test_fascias_differ_with_identical_body_and_paint(azimuth):
    mesh = build_body(SEDAN)
    palette = create_palette(paint_colour=GREY, rim_colour=GREY)
    environment = create_studio(np.random.default_rng(0), azimuth)
    viewport = Camera(azimuth, 8, pixel_count=96 * 96).compute_viewport(mesh.vertices)
    images = {}
    for make_name, make in MAKES.items():
        vehicle = RenderObject(mesh, palette, create_body_decals(SEDAN, make.fascia))
        images[make_name] = np.asarray(render_image(vehicle, environment, viewport), int)

    for first_make, second_make in combinations(images, 2):
        is_different = np.abs(images[first_make] - images[second_make]).max(axis=2) > 50
        assert is_different.mean() > 0.08, (first_make, second_make)


def test_paint_colour_is_independent_of_make():
    cars = [
        Car.create_random(make_name, next(iter(make.models)), np.random.default_rng(3))
        for make_name, make in MAKES.items()
    ]
    assert len({car.paint_colour for car in cars}) == 1


@pytest.mark.parametrize("make_name", MAKES)
def test_models_have_distinct_styles_and_specified_dimensions(make_name):
    shapes = MAKES[make_name].models.values()
    assert len({shape.style for shape in shapes}) == len(shapes) >= 2
    for shape in shapes:
        x, _, z = build_body(shape).vertices
        measurements = (np.ptp(x), z.min(), z.max())
        assert measurements == pytest.approx((shape.length, 0, shape.height), abs=0.01)
