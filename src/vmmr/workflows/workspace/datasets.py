"""Add and remove datasets, keeping `data/raw`, `data.dvc` and `params.yaml` consistent."""

import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import chain
from operator import and_
from pathlib import Path

import pandas as pd

from vmmr.core.config.params import DatasetConfig, validate_dataset_name
from vmmr.core.constants import SUBSETS
from vmmr.core.errors import VmmrError, suggest_alternative
from vmmr.core.project import Project
from vmmr.core.utils.console import log_info, stderr
from vmmr.core.utils.files import TEMPORARY_PREFIX, write_text
from vmmr.core.utils.subprocesses import run_dvc
from vmmr.data.discovery import find_images
from vmmr.data.images import UnreadableImageError, is_simulated
from vmmr.data.labels import find_default_level, get_labels
from vmmr.data.readers.detection import find_other_table
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.readers.label_table import find_label_table
from vmmr.data.scan import filter_valid_rows, scan_dataset
from vmmr.data.training_set import validate_images_not_mixed
from vmmr.workflows.workspace.dataset_copy import (
    copy_dataset,
    is_unchanged_copy,
    mark_as_copy,
    unmark_copy,
)
from vmmr.workflows.workspace.params_editor import update_datasets, update_source_level

# The `scan` stage depends on `data/raw/NAME`, so an in-place dataset needs a placeholder there.
IN_PLACE_README_TEXT = "This dataset is stored outside the project. params.yaml has its path.\n"


def add_dataset(
    project: Project,
    name: str,
    location: DatasetLocation,
    *,
    external: bool,
    gate: bool,
    in_place: bool,
) -> pd.DataFrame:
    """Add the dataset at `location` to `project` as `name`, and return its scan.

    It is copied to `data/raw/NAME`, unless it is already there or `in_place` is true. `external`
    and `gate` are the fields of `DatasetConfig`. After an error, the project is unchanged.
    """
    datasets = project.params.datasets
    target_directory = project.raw_directory / name
    try:
        validate_dataset_name(name)
    except ValueError as error:
        raise VmmrError(str(error)) from None
    is_at_target = target_directory.exists() and target_directory.samefile(location.directory)
    if name in datasets:
        raise VmmrError(
            f"The dataset '{name}' already exists. Run `vmmr data remove {name}`, or choose "
            "another name."
        )
    if target_directory.exists() and not is_at_target:
        raise VmmrError(f"{target_directory} already exists. Move it, or choose another name.")
    custom_table = None
    if location.table != find_label_table(location.directory):
        custom_table = location.table
    dataset_path = (custom_table or location.directory).resolve()
    is_in_raw_directory = dataset_path.is_relative_to(project.raw_directory.resolve())
    if (
        is_at_target
        and location.format == "table"
        and custom_table == find_other_table(target_directory)
    ):
        custom_table = None  # the `scan` stage finds it again
    if (is_at_target and custom_table) or (in_place and is_in_raw_directory):
        raise VmmrError(
            f"{dataset_path} is inside {project.raw_directory}. Pass the dataset's directory "
            "rather than a label table, and omit --in-place."
        )

    is_rewritten = not (in_place or is_at_target) and location.dataset_format.row_reader
    values = {
        "external": external,
        "gate": gate,
        "format": "table" if is_rewritten else location.format,
        "subset": location.subset if len(SUBSETS[location.format]) > 1 else None,
        "boxes": location.boxes,
        "box_format": None if is_rewritten else location.find_box_format(project.taxonomy),
        "path": dataset_path.as_posix() if in_place else None,
    }
    config = DatasetConfig.parse_values(values, f"The dataset '{name}'")
    with _update_params_on_success(project, datasets | {name: config}):
        read_result = location.read_annotations(project.taxonomy)
        scan = scan_dataset(location, read_result, name)
        _validate_not_mixed_with_sources(project, filter_valid_rows(scan))
        if in_place:
            write_text(target_directory / "README.txt", IN_PLACE_README_TEXT)
        elif not is_at_target:
            copy_dataset(location, read_result, project.taxonomy, target_directory)
        try:
            if not is_at_target:
                mark_as_copy(target_directory)
            _restrict_dvc_cache(project, target_directory)
            _update_data_dvc(project, [*datasets, name])
        except BaseException:
            if not is_at_target:
                shutil.rmtree(target_directory)
            raise
    if not (external or gate):
        _select_source_level(project, name, filter_valid_rows(scan))
    return scan


def remove_dataset(project: Project, name: str) -> None:
    """Remove the dataset `name` and its experiments.

    Its directory is deleted only if it is vmmr's unchanged copy, which remains in DVC's cache.
    """
    datasets = project.params.datasets
    if name not in datasets:
        hint = suggest_alternative(name, datasets) if datasets else "params.yaml lists no datasets."
        raise VmmrError(f"There is no dataset '{name}'. {hint}")
    dataset_directory = project.raw_directory / name
    remaining_datasets = {key: config for key, config in datasets.items() if key != name}
    with (
        _update_params_on_success(project, remaining_datasets),
        tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=project.root) as backup_parent,
    ):
        project.raw_directory.mkdir(parents=True, exist_ok=True)
        backup_directory = Path(backup_parent, name)
        if is_unchanged_copy(dataset_directory):
            _update_data_dvc(project, datasets)  # caches an image that was edited at the same size
            dataset_directory.rename(backup_directory)
            unmark_copy(dataset_directory)
        try:
            _update_data_dvc(project, remaining_datasets)
        except BaseException:
            if backup_directory.exists():
                backup_directory.rename(dataset_directory)
            _ignore_other_directories(project, datasets)
            raise
    if dataset_directory.exists():
        log_info(f"Kept {dataset_directory}, which may have your only copy of some files.")


@contextmanager
def _update_params_on_success(
    project: Project, datasets: dict[str, DatasetConfig]
) -> Iterator[None]:
    """Validate the parameters with `datasets` on entry, and write them if the block succeeds."""
    for name in project.params.datasets:
        if name in datasets and not (project.raw_directory / name).is_dir():
            raise VmmrError(
                f"{project.raw_directory / name} is missing, and would be dropped from data.dvc. "
                "Run `dvc pull` or `dvc checkout` first."
            )
    text, change_messages = update_datasets(project.params_file, datasets)
    yield
    write_text(project.params_file, text)
    for message in change_messages:
        log_info(message)


def _select_source_level(project: Project, source: str, images: pd.DataFrame) -> None:
    """Train `source` at a level that it has, if it has no labels at the project's level."""
    if (get_labels(images, project.level) == "").all() and (level := find_default_level(images)):
        text, message = update_source_level(project.params_file, source, level)
        write_text(project.params_file, text)
        log_info(f"'{source}' has no labels at level '{project.level}'. {message}")


def _validate_not_mixed_with_sources(project: Project, images: pd.DataFrame) -> None:
    """Raise `VmmrError` if `images` and the training sources would mix simulated and real data.

    One readable image represents each source, since each was validated when it was added.
    """
    representative_rows = []
    for source in project.params.user_sources:
        directory = project.dataset_directories[source]
        for path in find_images(directory) if directory.is_dir() else ():
            with suppress(UnreadableImageError):
                row = {"source": source, "path": path, "simulated": is_simulated(directory / path)}
                representative_rows.append(row)
                break
    validate_images_not_mixed(pd.concat([images, pd.DataFrame(representative_rows)]))


def _update_data_dvc(project: Project, dataset_names: Collection[str]) -> None:
    _ignore_other_directories(project, dataset_names)
    with stderr.status("Updating data.dvc"):
        run_dvc(project.root, "add", "--no-relink", "data/raw")


def _ignore_other_directories(project: Project, dataset_names: Collection[str]) -> None:
    """Hide the rest of `data/raw` from DVC, which would otherwise push it and could delete it."""
    names = sorted(path.name for path in project.raw_directory.iterdir())
    patterns = [
        "/raw/" + re.sub(r"([\\*?\[\] ])", r"\\\1", name) + "\n"
        for name in names
        if name not in dataset_names
    ]
    ignore_file = project.raw_directory.with_name(".dvcignore")
    if patterns:
        write_text(ignore_file, "".join(patterns))
    else:
        ignore_file.unlink(missing_ok=True)


def _restrict_dvc_cache(project: Project, dataset_directory: Path) -> None:
    """Keep private files private in the project's DVC cache, whose files are world-readable."""
    paths = chain([dataset_directory], dataset_directory.rglob("*"))
    common_mode = reduce(and_, (path.lstat().st_mode for path in paths))
    if not common_mode & stat.S_IROTH:
        denied_bits = stat.S_IRWXO | (0 if common_mode & stat.S_IRGRP else stat.S_IRWXG)
        cache_directory = project.root / ".dvc/cache"
        cache_directory.mkdir(exist_ok=True)
        cache_directory.chmod(cache_directory.stat().st_mode & ~denied_bits)
