"""The camera, environment and image degradation of each source in the simulated sample.

Each function renders `vehicle` from a random pose near `view`, which is "front" or "rear".
"""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from vmmr.data.simulation.renderer.camera import Camera, Margins
from vmmr.data.simulation.renderer.materials import RenderObject
from vmmr.data.simulation.renderer.ray_caster import render_image
from vmmr.data.simulation.scenes import create_driveway, create_road, create_studio

VIEW_AZIMUTHS = {"rear": 0, "front": 180}


def render_studio_image(vehicle: RenderObject, view: str, rng: Generator) -> Image.Image:
    """Render a three-quarter view in a studio."""
    camera = Camera(
        azimuth=VIEW_AZIMUTHS[view] + rng.choice((-1, 1)) * rng.uniform(42, 54),
        inclination=rng.uniform(4, 12),
        distance=rng.uniform(7, 9),
        margins=_sample_margins(rng, 0.03, 0.06),
    )
    viewport = camera.compute_viewport(vehicle.mesh.vertices)
    return render_image(vehicle, create_studio(rng, camera.azimuth), viewport)


def render_advert_image(vehicle: RenderObject, view: str, rng: Generator) -> Image.Image:
    """Render a close, hand-held view on a driveway."""
    camera = Camera(
        azimuth=VIEW_AZIMUTHS[view] + rng.uniform(-30, 30),
        inclination=rng.uniform(9, 17),
        distance=rng.uniform(4.8, 6.5),
        roll=rng.uniform(-4, 4),
        margins=_sample_margins(rng, 0.05, 0.16),
    )
    viewport = camera.compute_viewport(vehicle.mesh.vertices)
    return render_image(vehicle, create_driveway(rng), viewport)


def render_frontal_image(vehicle: RenderObject, view: str, rng: Generator) -> Image.Image:
    """Render the view of a camera above a road, cropped to the vehicle's front end."""
    camera = Camera(
        azimuth=VIEW_AZIMUTHS[view] + rng.uniform(-4, 4),
        inclination=rng.uniform(22, 32),
        distance=rng.uniform(5, 7),
        margins=_sample_margins(rng, 0.01, 0.06),
        pixel_count=36_000,
    )
    x, _, z = vehicle.mesh.vertices
    is_front_end = (x > 0.2 * x.max()) & (z < 0.85 * z.max())
    viewport = camera.compute_viewport(vehicle.mesh.vertices[:, is_front_end])
    return render_image(vehicle, create_road(rng), viewport)


def render_dashcam_image(vehicle: RenderObject, view: str, rng: Generator) -> Image.Image:
    """Render a low-resolution view on a road, with blur, haze, a colour cast and noise."""
    camera = Camera(
        azimuth=VIEW_AZIMUTHS[view] + rng.uniform(-11, 11),
        inclination=rng.uniform(1.5, 3.5),
        distance=rng.uniform(8, 15),
        roll=rng.uniform(-2, 2),
        margins=_sample_margins(rng, 0.06, 0.22),
        pixel_count=round(rng.uniform(5_000, 14_000)),
    )
    viewport = camera.compute_viewport(vehicle.mesh.vertices)
    image = render_image(vehicle, create_road(rng), viewport)

    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 1))))
    haze = rng.uniform(0.05, 0.28)
    channel_gains = rng.uniform(0.7, 1.05) * rng.uniform(0.91, 1.09, 3)
    noise = rng.normal(0, rng.uniform(2, 7), pixels.shape)
    degraded_pixels = (pixels * (1 - haze) + 200 * haze) * channel_gains + noise
    return Image.fromarray(degraded_pixels.clip(0, 255).astype(np.uint8))


def _sample_margins(rng: Generator, min_margin: float, max_margin: float) -> Margins:
    left, right, top, bottom = rng.uniform(min_margin, max_margin, 4).tolist()
    return left, right, top + 0.02, bottom + 0.03
