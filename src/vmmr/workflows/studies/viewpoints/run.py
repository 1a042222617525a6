"""Run the simulated part of the study `views`."""

import shutil
from pathlib import Path

import pandas as pd

from vmmr.core.config.params import StudyConfig
from vmmr.core.constants import BACKGROUND
from vmmr.core.project import Project
from vmmr.core.utils.files import compute_digest
from vmmr.core.utils.fingerprint import compute_code_fingerprint
from vmmr.data.scan import filter_valid_rows
from vmmr.data.viewpoints import SIMULATED_TYPES
from vmmr.workflows.studies.schemas import StudyTable
from vmmr.workflows.studies.viewpoints.experiments import ViewpointExperiment, ViewpointRunner
from vmmr.workflows.studies.viewpoints.figures import draw_confusion_matrix, draw_view_grid
from vmmr.workflows.studies.viewpoints.tables import (
    EXPERIMENT_29_CLASSES,
    EXPERIMENT_46_CLASSES,
    TYPE_TITLES,
    build_families_table,
    build_paper_tables,
    build_transfer_table,
)


def run_simulated_study(
    project: Project, config: StudyConfig, output_directory: Path
) -> list[StudyTable]:
    """Write the figures and the 29-class bundle to `output_directory`, and return the tables."""
    cache_directory = _prepare_cache_directory(project, config)
    backbone, _ = project.params.frozen_backbone or (None, None)
    runner = ViewpointRunner(cache_directory, config.size, config.seeds[0], backbone)
    mesh_images = None
    if config.meshes:
        mesh_images = _render_meshes(runner, project.checkout_root / config.meshes)
    tables = [*build_paper_tables(runner), build_families_table(runner, mesh_images)]
    if photo_datasets := _load_photo_datasets(project):
        tables.append(build_transfer_table(runner, photo_datasets))

    _draw_figures(runner, output_directory)
    shutil.copytree(runner.ensure_bundle(EXPERIMENT_29_CLASSES), output_directory / "model")
    return tables


def _prepare_cache_directory(project: Project, config: StudyConfig) -> Path:
    """Return the cache directory for the current code, size and seeds, and delete all others."""
    key_parts = [compute_code_fingerprint(__name__), config.size, str(config.seeds)]
    cache_directory = project.study_cache_directory / compute_digest(map(str.encode, key_parts))
    for stale_directory in set(project.study_cache_directory.glob("*")) - {cache_directory}:
        shutil.rmtree(stale_directory)
    return cache_directory


def _render_meshes(runner: ViewpointRunner, mesh_path: Path) -> pd.DataFrame:
    from vmmr.data.simulation.vehicles.mesh_loader import compute_mesh_fingerprint, find_meshes

    meshes = find_meshes(mesh_path)
    return runner.render_dataset(f"meshes-{compute_mesh_fingerprint(meshes)}", meshes)


def _load_photo_datasets(project: Project) -> list[pd.DataFrame]:
    """Return each dataset's real photos of the simulated types, omitting datasets with none."""
    datasets = []
    for name in project.params.datasets:
        rows = filter_valid_rows(pd.read_parquet(project.get_scan_file(name)))
        photos = rows[rows["type"].isin([*SIMULATED_TYPES, BACKGROUND]) & ~rows["simulated"]]
        if len(photos):
            paths = [str(project.root / path) for path in photos["path"]]
            datasets.append(photos.assign(path=paths))
    return datasets


def _draw_figures(runner: ViewpointRunner, output_directory: Path) -> None:
    draw_view_grid(runner.test_images, output_directory / "table-01-views.png")
    matrices = [
        (
            f"table-07-{vehicle_type}",
            TYPE_TITLES[vehicle_type],
            ViewpointExperiment((vehicle_type,)),
        )
        for vehicle_type in SIMULATED_TYPES
    ]
    matrices.append(("types-46", "46 classes", EXPERIMENT_46_CLASSES))
    matrices.append(("types-29", "29 classes", EXPERIMENT_29_CLASSES))
    for stem, title, experiment in matrices:
        predictions = runner.predict_images(experiment)
        classes = runner.load_metadata(experiment).classes
        draw_confusion_matrix(predictions, classes, title, output_directory / f"{stem}.png")
