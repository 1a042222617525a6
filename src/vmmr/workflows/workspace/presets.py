"""Import the published Fusion class lists as presets in a project's `taxonomy` directory."""

from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.taxonomy.presets import Preset, get_preset_file
from vmmr.core.utils.console import log_info
from vmmr.core.utils.files import write_text
from vmmr.data.fusion_import import format_preset, read_fusion_file
from vmmr.data.readers.compcars import read_model_list
from vmmr.data.readers.factory import DatasetLocation


def import_presets(project: Project, fusion_files: list[Path]) -> list[tuple[str, Path, int]]:
    """Write a preset for each of `fusion_files`, and return its name, file and class count.

    An existing preset with the same values is left untouched. If one has different values,
    `VmmrError` is raised and no file is written.
    """
    compcars_models = _read_compcars_models(project)
    summaries = {}
    texts_by_file = {}
    for fusion_file in fusion_files:
        name, preset = read_fusion_file(fusion_file, project.taxonomy, compcars_models)
        preset_file = get_preset_file(project.taxonomy_directory, name)
        if not preset_file.exists():
            texts_by_file[preset_file] = format_preset(preset, fusion_file.name)
        elif not _has_same_values(preset_file, preset):
            raise VmmrError(
                f"{preset_file} already exists and differs from {fusion_file}, so it may contain "
                "your edits. Move or delete it first."
            )
        if preset.level == "model" and not compcars_models:
            log_info(
                f"The project has no CompCars dataset, so the model indices in {fusion_file} are "
                "ignored, and classes are matched by name only."
            )
        summaries[name] = (name, preset_file, len(preset.classes))
    for preset_file, text in texts_by_file.items():
        write_text(preset_file, text)
    return list(summaries.values())


def _has_same_values(preset_file: Path, preset: Preset) -> bool:
    """Compare the parsed TOML, so that comments and formatting are ignored."""
    try:
        return Preset.read_toml(preset_file).model_dump() == preset.model_dump()
    except VmmrError:  # not a valid preset
        return False


def _read_compcars_models(project: Project) -> list[str]:
    """Return the model list of the project's first CompCars dataset, or [] if it has none."""
    for name, config in project.params.datasets.items():
        location = DatasetLocation.from_config(project.dataset_paths[name], config)
        if location.format == "compcars":
            return read_model_list(location.directory, project.taxonomy)
    return []
