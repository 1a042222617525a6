"""Add a study's experiments to `params.yaml`, alongside the user's, or remove them."""

from pathlib import Path

from vmmr.core.config.params import StudyConfig
from vmmr.core.constants import StudyName, StudySize
from vmmr.core.errors import VmmrError, suggest_alternative
from vmmr.core.project import Project
from vmmr.core.utils.console import log_info
from vmmr.core.utils.files import write_text
from vmmr.workflows.studies.definitions import STUDIES
from vmmr.workflows.workspace.params_editor import update_study


def use_study(
    project: Project,
    name: StudyName,
    size: StudySize,
    sources: list[str],
    seed_count: int | None,
    mesh_path: Path | None = None,
) -> StudyConfig:
    """Add the study `name` to `params.yaml`, replacing any earlier use, and return its entry.

    An empty `sources` and a `seed_count` of None select the study's defaults. Raises `VmmrError`
    if `sources` or `mesh_path` is invalid for the study.
    """
    study = STUDIES[name]
    for source in sources:
        if source not in project.params.sources:
            hint = suggest_alternative(source, project.params.sources)
            raise VmmrError(f"'{source}' is not a training source. {hint}")
    if mesh_path:
        if not study.accepts_meshes:
            raise VmmrError(f"The study '{name}' does not render meshes. Omit --meshes.")
        from vmmr.data.simulation.vehicles.mesh_loader import find_meshes

        find_meshes(mesh_path)  # validates the path
    sources = list(dict.fromkeys(sources)) or study.select_default_sources(project)
    if study.is_single_source and len(sources) > 1:
        raise VmmrError(
            f"The study '{name}' trains on one source, but got {len(sources)}. Pass --source once."
        )
    if len(sources) < study.min_source_count:
        raise VmmrError(
            f"The study '{name}' needs at least {study.min_source_count} sources, but got "
            f"{len(sources)}. Repeat --source, or add a source with `vmmr data add`."
        )
    config = StudyConfig(
        size=size,
        sources=sources,
        seeds=list(range(seed_count or study.default_seed_count)),
        meshes=mesh_path.resolve().as_posix() if mesh_path else None,
    )
    _write_study(project, name, config)
    return config


def drop_study(project: Project, name: StudyName) -> None:
    """Remove the study `name` and its experiments from `params.yaml`."""
    if name not in project.params.studies:
        raise VmmrError(f"The study '{name}' is not in use. `vmmr study list` shows which are.")
    _write_study(project, name, None)


def _write_study(project: Project, name: StudyName, config: StudyConfig | None) -> None:
    text, change_messages = update_study(project.params_file, name, config)
    write_text(project.params_file, text)
    for message in change_messages:
        log_info(message)
