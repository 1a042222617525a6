"""Presets: fixed class lists for Fusion, either built in or in a project's `taxonomy` directory."""

from pathlib import Path

from pydantic import Field

from vmmr.core.config.schema import StrictModel
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError, suggest_alternative
from vmmr.core.taxonomy.index import Name, NameList


class Preset(StrictModel):
    """The content of a `presets.NAME.toml` file."""

    level: Level
    classes: list[Name] = Field(min_length=2)
    # By class, the names that are merged into it: labels at `level`, or original class names.
    members: dict[Name, NameList] = Field(default={})
    left_out: NameList = Field(default=[])  # original class names that are excluded


def get_preset_file(directory: Path, name: str) -> Path:
    """Return the path of the preset `name` in `directory`."""
    return directory / f"presets.{name}.toml"


def load_builtin_presets() -> dict[str, Preset]:
    """Return the two presets of Corrales Sánchez et al. (2021), by name."""
    return _read_presets(Path(__file__).parent)


def load_preset(name: str, taxonomy_directory: Path, params_key: str) -> Preset:
    """Return the preset `name` from `taxonomy_directory`, or else from the built-in presets.

    Raises `VmmrError` if the preset is unknown or invalid. `params_key` is the key of
    `params.yaml` that refers to it, for the message.
    """
    presets = load_builtin_presets() | _read_presets(taxonomy_directory)
    if name not in presets:
        hint = suggest_alternative(name, presets)
        raise VmmrError(f"params.yaml: {params_key} is '{name}', which is not a preset. {hint}")
    preset = presets[name]
    if unknown_label := min(preset.members.keys() - set(preset.classes), default=None):
        hint = suggest_alternative(unknown_label, preset.classes, "Add it to `classes`.")
        raise VmmrError(
            f"{get_preset_file(taxonomy_directory, name)}: '{unknown_label}' is in `members` but "
            f"not in `classes`. {hint}"
        )
    return preset


def _read_presets(directory: Path) -> dict[str, Preset]:
    files = sorted(directory.glob(get_preset_file(directory, "*").name))
    return {file.stem.partition(".")[2].lower(): Preset.read_toml(file) for file in files}
