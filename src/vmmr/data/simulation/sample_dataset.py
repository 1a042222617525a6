"""The simulated sample: three training sources and a dashcam test set, as labelled JPEG files."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from vmmr.core.utils.files import write_csv
from vmmr.data.images import SIMULATED_COMMENT
from vmmr.data.simulation.render_pool import render_in_parallel
from vmmr.data.simulation.renderer.materials import RenderObject
from vmmr.data.simulation.sample_cameras import (
    render_advert_image,
    render_dashcam_image,
    render_frontal_image,
    render_studio_image,
)
from vmmr.data.simulation.vehicles.cars import MAKES, Car

LABEL_COLUMNS = ("path", "make", "model", "type", "view", "group")
IMBALANCE_RATIO = 4.5  # the image count of a source's largest class divided by its smallest
GROUP_SIZE_CYCLE = (1, 2, 1, 3, 2)  # the image counts of consecutive cars


@dataclass(frozen=True)
class SampleSource:
    """The definition of one dataset in the sample."""

    name: str
    render_image: Callable[[RenderObject, str, Generator], Image.Image]
    makes: tuple[str, ...]  # in descending order of frequency
    jpeg_quality: int
    views: tuple[str, ...] = ("front", "rear")
    relative_size: float = 1.0  # a multiplier of the requested image count


# Fenwyra is in two training sources. Galdora is in only one, so fusion excludes it.
SOURCES = (
    SampleSource(
        "studio",
        render_studio_image,
        ("Aldervane", "Brivona", "Fenwyra", "Corvexa", "Dunmarr", "Elquist"),
        jpeg_quality=92,
    ),
    SampleSource(
        "adverts",
        render_advert_image,
        ("Corvexa", "Aldervane", "Dunmarr", "Elquist", "Fenwyra", "Brivona"),
        jpeg_quality=82,
    ),
    SampleSource(
        "frontal",
        render_frontal_image,
        ("Brivona", "Dunmarr", "Aldervane", "Elquist", "Galdora", "Corvexa"),
        jpeg_quality=78,
        views=("front",),
    ),
    SampleSource(
        "dashcam",
        render_dashcam_image,
        ("Dunmarr", "Corvexa", "Aldervane", "Elquist", "Brivona", "Fenwyra", "Galdora"),
        jpeg_quality=45,
        relative_size=0.5,
    ),
)


@dataclass(frozen=True)
class SampleRenderJob:
    """The `RenderJob` for one image of the sample."""

    source: SampleSource
    path: str  # relative to the source's directory
    car: Car
    group: str
    view: str
    seed: int  # per image, so that the output does not depend on which worker renders it

    @property
    def label_row(self) -> tuple[str, ...]:
        """The image's values for `LABEL_COLUMNS`."""
        car = self.car
        return self.path, car.make, car.model, car.shape.style, self.view, self.group

    def write_image(self, output_directory: Path) -> None:
        """Render the image and write it under `output_directory`, marked as simulated."""
        rng = np.random.default_rng(self.seed)
        image = self.source.render_image(self.car.create_renderable(), self.view, rng)
        image.save(
            output_directory / self.source.name / self.path,
            quality=self.source.jpeg_quality,
            comment=SIMULATED_COMMENT,
        )


def write_sample(output_directory: Path, *, seed: int, image_count: int) -> None:
    """Write each source's images and `labels.csv` to a subdirectory of `output_directory`.

    `images` is the approximate size of each training source. The dashcam source is half as large.
    """
    jobs = plan_sample(seed=seed, image_count=image_count)
    for source in SOURCES:
        (output_directory / source.name / "images").mkdir(parents=True, exist_ok=True)

    render_in_parallel(jobs, output_directory, "Rendering the simulated sample")
    # The labels are written last, so that an interrupted run leaves no readable dataset.
    for source in SOURCES:
        rows = [job.label_row for job in jobs if job.source is source]
        write_csv(output_directory / source.name / "labels.csv", LABEL_COLUMNS, rows)


def plan_sample(*, seed: int, image_count: int) -> list[SampleRenderJob]:
    """Return the render jobs of all sources, with about `image_count` per training source."""
    rng = np.random.default_rng(seed)
    return [job for source in SOURCES for job in _plan_source(source, image_count, rng)]


def _plan_source(
    source: SampleSource, image_count: int, rng: Generator
) -> Iterator[SampleRenderJob]:
    image_indices = itertools.count()
    car_indices = itertools.count()
    class_sizes = _compute_class_sizes(int(image_count * source.relative_size), len(source.makes))
    for make, class_size in zip(source.makes, class_sizes, strict=True):
        models = itertools.cycle(MAKES[make].models)
        views = itertools.cycle(source.views)
        for group_size in _generate_group_sizes(class_size):
            car = Car.create_random(make, next(models), rng)
            group = f"{source.name}-{next(car_indices):04}"
            for view in itertools.islice(views, group_size):
                path = f"images/{next(image_indices):05}.jpg"
                yield SampleRenderJob(source, path, car, group, view, int(rng.integers(2**63)))


def _compute_class_sizes(image_count: int, class_count: int) -> list[int]:
    """Split `image_count` into geometrically decreasing class sizes, then raise any 0 to 1."""
    weights = np.geomspace(IMBALANCE_RATIO, 1, class_count)
    sizes = np.diff(np.round(image_count * np.cumsum(weights) / weights.sum()), prepend=0)
    return sorted((max(int(size), 1) for size in sizes), reverse=True)


def _generate_group_sizes(image_count: int) -> Iterator[int]:
    """Yield sizes from `GROUP_SIZE_CYCLE`, truncating the last so that the sum is `image_count`."""
    sizes = itertools.cycle(GROUP_SIZE_CYCLE)
    remaining_count = image_count
    while remaining_count:
        size = min(next(sizes), remaining_count)
        remaining_count -= size
        yield size
