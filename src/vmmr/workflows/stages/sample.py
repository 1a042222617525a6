"""The `sample` stage: render and scan the simulated sample datasets."""

import pandas as pd

from vmmr.core.project import Project
from vmmr.core.utils.files import write_atomically, write_parquet
from vmmr.data.scan import SCAN_COLUMNS
from vmmr.workflows.stages.scan import scan_project_dataset

README_TEXT = """\
Simulated images of fictional vehicles, rendered by `dvc repro` while the project has no
training source. Do not store files here: this directory is overwritten.
"""


def run_stage(project: Project) -> None:
    """Write `data/sample` and its scan. Neither has images if the project has a training source."""
    params = project.params
    with write_atomically(project.sample_directory) as temporary_directory:
        temporary_directory.mkdir()
        (temporary_directory / "README.txt").write_text(README_TEXT, encoding="utf-8", newline="\n")
        if params.uses_sample:
            from vmmr.data.simulation.sample_dataset import write_sample

            write_sample(
                temporary_directory, seed=params.sample.seed, image_count=params.sample.images
            )
    scans = [scan_project_dataset(project, name) for name in params.sample_datasets]
    rows = pd.concat(scans) if scans else pd.DataFrame(columns=SCAN_COLUMNS)
    write_parquet(project.sample_scan_file, rows)
