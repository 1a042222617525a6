"""The `scan` stage: read one dataset. It is the only stage that depends on the dataset's files."""

import pandas as pd

from vmmr.core.project import Project
from vmmr.core.utils.files import write_parquet
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.scan import prefix_paths, scan_dataset
from vmmr.workflows.workspace.dataset_copy import validate_copied_subset


def run_stage(project: Project, dataset: str) -> None:
    """Write the scan of `dataset` to `build/scans`."""
    write_parquet(project.get_scan_file(dataset), scan_project_dataset(project, dataset))


def scan_project_dataset(project: Project, dataset: str) -> pd.DataFrame:
    """Scan `dataset`. Paths are relative to the project root, unless the dataset is in place."""
    location = DatasetLocation.from_config(
        project.dataset_paths[dataset], project.params.datasets.get(dataset)
    )
    validate_copied_subset(location)
    scan = scan_dataset(location, location.read_annotations(project.taxonomy), dataset)
    return prefix_paths(project.to_portable_path(location.directory), scan)
