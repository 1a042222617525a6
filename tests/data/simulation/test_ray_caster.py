"""The ray caster: camera geometry, antialiasing, decals and shadows."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from vmmr.data.simulation.renderer.camera import Camera
from vmmr.data.simulation.renderer.environment import Environment
from vmmr.data.simulation.renderer.materials import Decal, Material, RenderObject
from vmmr.data.simulation.renderer.mesh import Mesh
from vmmr.data.simulation.renderer.ray_caster import render_image
from vmmr.data.simulation.renderer.vectors import compute_direction
from vmmr.data.simulation.vehicles.car_body import build_body
from vmmr.data.simulation.vehicles.cars import PICKUP
from vmmr.data.simulation.vehicles.palette import MaterialId

RED = Material((1, 0, 0), emission=1)
GREEN = Material((0, 1, 0), emission=1)
BLUE_TEXTURE = Image.new("RGB", (1, 1), "blue")
BLUE_ENVIRONMENT = Environment(
    ground_texture=BLUE_TEXTURE,
    backdrop_texture=BLUE_TEXTURE,
    backdrop_radius=30,
    sun_direction=compute_direction(0, 45),
    sun_intensity=0,
    sky_intensity=1,
    shadow_strength=0,
)
RED_PICKUP = RenderObject(build_body(PICKUP), [RED] * len(MaterialId))
# Vertical, with its apex at the top and its normal towards the rear.
TRIANGLE = Mesh(
    vertices=np.array([[0, 1, 0], [0, -1, 0], [0, 0, 2]], np.float32).T,
    triangles=np.array([[0, 1, 2]]),
    material_ids=np.zeros(1, np.uint8),
)


def render_channels(renderable, azimuth, inclination, environment=BLUE_ENVIRONMENT, **options):
    """Return the image as an array of shape (3, H, W) in [0, 1]. `options` go to `Camera`."""
    camera = Camera(azimuth, inclination, pixel_count=8000, **options)
    image = render_image(renderable, environment, camera.compute_viewport(renderable.mesh.vertices))
    return np.moveaxis(np.asarray(image) / 255, 2, 0)


@pytest.mark.parametrize("inclination", [0, 30, 60, 90])
@pytest.mark.parametrize("azimuth", [0, 45, 90, 180, 250])
def test_camera_frames_whole_vehicle_from_any_angle(azimuth, inclination):
    red, _, _ = render_channels(RED_PICKUP, azimuth, inclination, roll=3)
    for axis in (0, 1):
        is_covered = (red > 0.5).any(axis=axis)
        assert not is_covered[[0, -1]].any()
        assert 0.85 < is_covered.mean() < 0.95


@pytest.mark.parametrize(("azimuth", "axis", "sign"), [(0, 0, -1), (90, 1, 1), (180, 0, 1)])
def test_camera_azimuth_increases_from_rear_through_left_to_front(azimuth, axis, sign):
    viewport = Camera(azimuth, 0, distance=8).compute_viewport(RED_PICKUP.mesh.vertices)
    assert viewport.eye[axis, 0] == pytest.approx(8 * sign, abs=0.01)


def test_render_image_is_upright_and_antialiased():
    red, _, _ = render_channels(RenderObject(TRIANGLE, [RED]), 0, 0, margins=(0, 0, 0, 0))
    top, bottom = np.array_split(red, 2)
    assert (top.mean(), bottom.mean()) == pytest.approx((0.25, 0.75), abs=0.02)
    assert ((red > 0.2) & (red < 0.8)).sum() > len(red) / 2


def test_decal_covers_only_its_bounds_and_side():
    rear_decal = Decal(np.ones((1, 1), np.uint8), (0, 0, 1, 2), target_material=0, axis=0, side=-1)
    red, green, _ = render_channels(RenderObject(TRIANGLE, [RED, GREEN], [rear_decal]), 0, 0)
    centre_column = green.shape[1] // 2
    assert green[:, :centre_column].sum() == pytest.approx(red.sum(), rel=0.05)
    assert not green[:, centre_column + 1 :].any()

    front_decal = replace(rear_decal, side=1)
    _, green, _ = render_channels(RenderObject(TRIANGLE, [RED, GREEN], [front_decal]), 0, 0)
    assert not green.any()


def test_shadow_is_opposite_sun():
    sun_on_left = compute_direction(90, 35)
    environment = replace(BLUE_ENVIRONMENT, sun_direction=sun_on_left, shadow_strength=0.6)
    _, _, blue = render_channels(RED_PICKUP, 0, 90, environment, margins=(0.8, 0.8, 0, 0))
    left, *_, right = np.array_split(blue, 5, axis=1)
    assert right.mean() < 0.8 * left.mean()
