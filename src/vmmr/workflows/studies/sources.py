"""Select the sources of a study when the user does not pass `--source`."""

from vmmr.core.constants import FormatName
from vmmr.core.project import Project
from vmmr.data.discovery import find_images

MIN_FULL_DATASET_IMAGES = 20_000  # a smaller dataset is only an excerpt of the paper's


def select_all_sources(project: Project) -> list[str]:
    """Return every training source of `project`."""
    return project.params.sources


def select_largest_source(project: Project, preferred_format: FormatName) -> list[str]:
    """Return a list of one source: a full-size dataset in `preferred_format`, else the largest."""
    params = project.params

    def rank_source(source: str) -> tuple[bool, int]:
        directory = project.dataset_directories[source]
        image_count = sum(1 for _ in find_images(directory)) if directory.is_dir() else 0
        dataset = params.datasets.get(source)
        has_preferred_format = dataset is not None and dataset.format == preferred_format
        return has_preferred_format and image_count >= MIN_FULL_DATASET_IMAGES, image_count

    return [max(params.sources, key=rank_source)]
