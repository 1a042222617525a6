"""The viewpoint dataset: vehicles rendered from all 25 views, and backgrounds without a vehicle."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.random import Generator

from vmmr.core.constants import BACKGROUND
from vmmr.core.utils.files import (
    compute_digest,
    validate_empty_directory,
    write_atomically,
    write_csv,
)
from vmmr.data.images import SIMULATED_COMMENT
from vmmr.data.simulation.render_pool import render_in_parallel
from vmmr.data.simulation.renderer.camera import Camera
from vmmr.data.simulation.renderer.materials import Renderable
from vmmr.data.simulation.renderer.ray_caster import render_image
from vmmr.data.simulation.scenes import ENVIRONMENT_FACTORIES
from vmmr.data.simulation.vehicles.procedural import create_designs
from vmmr.data.viewpoints import TOP_VIEW, VIEWS

IMAGE_WIDTH = 200
IMAGE_HEIGHT = 100
LABEL_COLUMNS = ("path", "type", "view", "group", "split", "environment", "azimuth", "inclination")
BACKGROUNDS_PER_VEHICLE_IMAGE = 0.15
# The largest offsets from a view in azimuth and inclination. Halfway to the next is 22.5 and 15.
MAX_OFFSET_DEGREES = (15.0, 10.0)
MAX_DIRECTORY_NAME_LENGTH = 60


class VehicleAsset(Protocol):
    """A vehicle model, procedural or loaded from a mesh file, and its labels."""

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str: ...

    @property
    def split(self) -> str: ...

    def create_renderable(self, rng: Generator) -> Renderable:
        """Return the object to render. `rng` may randomise its colours."""


@dataclass(frozen=True)
class ViewpointRenderJob:
    """The `RenderJob` for one image of the viewpoint dataset."""

    path: str  # relative to the dataset's directory
    asset: VehicleAsset  # for a background image, it frames the camera but is not drawn
    view: str  # empty for a background image
    group: str
    environment: str  # a key of `ENVIRONMENT_FACTORIES`
    azimuth: float
    inclination: float
    seed: int

    @property
    def label_row(self) -> tuple[object, ...]:
        """The image's values for `LABEL_COLUMNS`."""
        return (
            self.path,
            self.asset.type if self.view else BACKGROUND,
            self.view,
            self.group,
            self.asset.split,
            self.environment,
            self.azimuth,
            self.inclination,
        )

    def write_image(self, output_directory: Path) -> None:
        """Render the image and write it under `output_directory`, marked as simulated."""
        rng = np.random.default_rng(self.seed)
        vehicle = self.asset.create_renderable(rng)
        vehicle_length = float(np.ptp(vehicle.mesh.vertices, axis=1).max())
        left, right, top, bottom = rng.uniform(0.03, 0.14, 4).tolist()
        camera = Camera(
            self.azimuth,
            self.inclination,
            distance=vehicle_length * rng.uniform(1.6, 2.6),
            margins=(left, right, top, bottom),
            pixel_count=IMAGE_WIDTH * IMAGE_HEIGHT,
            aspect_ratio=IMAGE_WIDTH / IMAGE_HEIGHT,
        )
        backdrop_radius = camera.distance + rng.uniform(8, 25)
        environment = ENVIRONMENT_FACTORIES[self.environment](rng, backdrop_radius)
        viewport = camera.compute_viewport(vehicle.mesh.vertices)
        image = render_image(vehicle if self.view else None, environment, viewport)

        image_file = output_directory / self.path
        image_file.parent.mkdir(parents=True, exist_ok=True)
        image.save(image_file, quality=92, comment=SIMULATED_COMMENT)


def create_procedural_vehicles(training_count: int, test_count: int) -> list[VehicleAsset]:
    """Return `training_count` training models and `test_count` distinct test models per type."""
    return [*create_designs("train", training_count), *create_designs("test", test_count)]


def write_viewpoint_dataset(
    output_directory: Path, assets: Sequence[VehicleAsset], *, scene_count: int, seed: int
) -> int:
    """Write the images and `labels.csv` to `output_directory`, and return the image count.

    `scenes` is the number of images per asset and view. Raise `VmmrError` if `output_directory`
    exists and is not empty.
    """
    validate_empty_directory(output_directory)
    jobs = [job for asset in assets for job in _plan_jobs(asset, scene_count, seed)]
    with write_atomically(output_directory.resolve()) as temporary_directory:
        render_in_parallel(jobs, temporary_directory, "Rendering")
        rows = (job.label_row for job in jobs)
        write_csv(temporary_directory / "labels.csv", LABEL_COLUMNS, rows)
    return len(jobs)


def _plan_jobs(asset: VehicleAsset, scene_count: int, seed: int) -> Iterator[ViewpointRenderJob]:
    """Yield `scene_count` jobs per view of `asset`, then its background jobs.

    Odd-numbered scenes use the view's exact angles. Even-numbered scenes are offset from them, for
    a test asset by at least half of `MAX_OFFSET_DEGREES`.
    """
    name_digest = compute_digest([asset.name.encode()])
    rng = np.random.default_rng([seed, int(name_digest, 16)])
    safe_name = re.sub(r"[^\w-]+", "-", asset.name)[-MAX_DIRECTORY_NAME_LENGTH:].strip("-")
    if safe_name != asset.name:
        safe_name += f"-{name_digest[:6]}"  # two names may differ only in the removed characters
    environment_names = list(ENVIRONMENT_FACTORIES)
    min_offset_fraction = 0.5 if asset.split == "test" else 0.0

    def create_job(
        path: str, view: str, group: str, azimuth: float, inclination: float
    ) -> ViewpointRenderJob:
        return ViewpointRenderJob(
            path=path,
            asset=asset,
            view=view,
            group=group,
            environment=environment_names[rng.integers(len(environment_names))],
            azimuth=round(float(azimuth) % 360, 1),
            inclination=round(float(inclination), 1),
            seed=int(rng.integers(2**63)),
        )

    for view, exact_angles in VIEWS.items():
        for scene in range(1, scene_count + 1):
            angles = exact_angles if scene % 2 else _jitter_view(view, min_offset_fraction, rng)
            yield create_job(f"{safe_name}/{view}.{scene}.jpg", view, safe_name, *angles)

    view_inclinations = [inclination for _, inclination in VIEWS.values()]
    background_count = round(BACKGROUNDS_PER_VEHICLE_IMAGE * len(VIEWS) * scene_count)
    for index in range(background_count):
        group = f"{safe_name}-{BACKGROUND}-{index + 1}"
        inclination = float(rng.choice(view_inclinations))
        azimuth = rng.uniform(0, 360)
        yield create_job(f"{BACKGROUND}/{group}.jpg", "", group, azimuth, inclination)


def _jitter_view(view: str, min_offset_fraction: float, rng: Generator) -> tuple[float, float]:
    """Return the azimuth and inclination of `view`, each with a random offset.

    The offsets' magnitudes are between `min_offset_fraction` and 1 times `MAX_OFFSET_DEGREES`.
    """
    azimuth, inclination = VIEWS[view]
    azimuth_sign, inclination_sign = rng.choice((-1, 1), 2)
    # The inclination must stay between 0 and 90 degrees.
    if view == TOP_VIEW:
        inclination_sign = -1
    elif inclination == 0:
        inclination_sign = 1
    azimuth_offset, inclination_offset = rng.uniform(min_offset_fraction, 1, 2) * MAX_OFFSET_DEGREES
    return (
        azimuth + azimuth_sign * azimuth_offset,
        inclination + inclination_sign * inclination_offset,
    )
