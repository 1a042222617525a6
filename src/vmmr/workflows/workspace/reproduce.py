"""Restore the data and parameters of a registered model version as a new project."""

import shutil
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.utils.console import log_warning, stderr
from vmmr.core.utils.files import validate_empty_directory
from vmmr.core.utils.subprocesses import run_dvc
from vmmr.workflows.workspace.scaffold import init_project


def restore_project(project: Project, snapshot: dict[str, bytes], output_directory: Path) -> bool:
    """Create a project in `output_directory` from `snapshot`, which maps paths to file contents.

    The new project shares the DVC cache and remotes of `project`. Return whether its images could
    be checked out from that cache.
    """
    validate_empty_directory(output_directory)
    init_project(output_directory, snapshot)
    for config_path in (".dvc/config", ".dvc/config.local"):
        if (project.root / config_path).is_file():
            shutil.copy(project.root / config_path, output_directory / config_path)
    _resolve_local_remotes(project, output_directory)
    cache_directory = run_dvc(project.root, "cache", "dir").strip()
    run_dvc(output_directory, "cache", "dir", "--local", cache_directory)
    for name, dataset in Project(output_directory).params.datasets.items():
        if dataset.path:
            log_warning(
                f"The dataset '{name}' at {dataset.path} is not versioned, and may have changed."
            )
    try:
        with stderr.status("Checking out the images"):
            run_dvc(output_directory, "checkout", "data.dvc")
    except VmmrError:
        return False
    return True


def _resolve_local_remotes(project: Project, output_directory: Path) -> None:
    """Give the new project absolute paths to the remotes, since DVC stores relative ones."""
    from dvc.config import Config

    for name, remote in Config(str(project.root / ".dvc"))["remote"].items():  # resolves the paths
        if Path(remote["url"]).is_absolute():
            run_dvc(output_directory, "config", "--local", f"remote.{name}.url", str(remote["url"]))
