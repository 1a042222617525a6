"""Convert FusionMakers.txt and FusionModels.txt (Corrales Sánchez et al., 2021) to presets."""

import re
from pathlib import Path

import tomlkit

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import Taxonomy
from vmmr.core.taxonomy.presets import Preset, load_builtin_presets

MAX_FILE_BYTES = 1_000_000
MAX_LINE_LENGTH = 500  # bounds the backtracking of `ROW_PATTERN`
# A class name, its index, and the indices of its members in CompCars, VMMRdb and Frontal-103.
ROW_PATTERN = re.compile(r"(?P<name>\S.*?)\s{2,}\d+\s+(?P<compcars>\d[\d,]*)\s+\d[\d,]*\s+\d[\d,]*")


def read_fusion_file(
    file: Path, taxonomy: Taxonomy, compcars_models: list[str]
) -> tuple[str, Preset]:
    """Return the name and the content of the preset that the published `file` defines.

    The CompCars indices in `file` refer to `compcars_models`, and are ignored if that is empty. The
    VMMRdb and Frontal-103 indices refer to unpublished lists, so those classes match by name only.
    """
    rows = _read_rows(file)
    # The files write `BMW series 3` for `BMW 3 Series`.
    vehicles = [taxonomy.parse_name(re.sub(r"(?i)series (\d)", r"\1", row["name"])) for row in rows]
    for row, vehicle in zip(rows, vehicles, strict=True):
        if not vehicle.make:
            raise VmmrError(f"{file}: '{row['name']}' has no known make. Add it to the taxonomy.")
    if not any(vehicle.model for vehicle in vehicles):
        return "fusion-makers", Preset(level="make", classes=[vehicle.make for vehicle in vehicles])

    classes = [vehicle.model or vehicle.make for vehicle in vehicles]
    builtin_members = load_builtin_presets()["fusion-models"].members
    members = {label: list(builtin_members.get(label, [])) for label in classes}
    if compcars_models:
        for label, row in zip(classes, rows, strict=True):
            members[label] += _resolve_compcars_indices(row, compcars_models, file)
    members = {label: names for label, names in members.items() if names}

    # CompCars models that would match a class by name, although `file` does not list them.
    member_names = {name for names in members.values() for name in names}
    excluded_names = [
        name
        for name in compcars_models
        if name not in member_names and taxonomy.parse_name(name).model in classes
    ]
    preset = Preset(level="model", classes=classes, members=members, left_out=excluded_names)
    return "fusion-models", preset


def format_preset(preset: Preset, source_filename: str) -> str:
    """Return `preset` as TOML, with one class per line and a comment that credits its source."""
    quoted_filename = tomlkit.string(source_filename).as_string()  # escapes any line break
    classes = tomlkit.array()
    classes.extend(preset.classes)

    document = tomlkit.document()
    document.add(
        tomlkit.comment(f"Imported from {quoted_filename} (Corrales Sánchez et al., 2021).")
    )
    document.add(tomlkit.nl())
    document["level"] = preset.level
    document["classes"] = classes.multiline(True)
    document["left_out"] = preset.left_out
    document["members"] = preset.members
    return tomlkit.dumps(document)


def _read_rows(file: Path) -> list[re.Match[str]]:
    if not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
        raise VmmrError(
            f"{file} is not FusionMakers.txt or FusionModels.txt. Pass the published files."
        )
    lines = file.read_text(encoding="utf-8-sig", errors="replace").replace("\t", "  ").splitlines()
    rows = [
        row
        for line in lines
        if len(line) < MAX_LINE_LENGTH and (row := ROW_PATTERN.fullmatch(line.strip()))
    ]
    if len(rows) < 2:
        raise VmmrError(
            f"{file} has no table of class names and indices. Use the unmodified published file."
        )
    return rows


def _resolve_compcars_indices(
    row: re.Match[str], compcars_models: list[str], file: Path
) -> list[str]:
    indices = [int(index) for index in row["compcars"].split(",") if index]
    for index in indices:
        if index >= len(compcars_models):
            raise VmmrError(
                f"{file}: '{row['name']}' refers to CompCars model {index}, but CompCars lists "
                f"only {len(compcars_models)} models. Use the unmodified published files of both."
            )
    return [compcars_models[index] for index in indices]
