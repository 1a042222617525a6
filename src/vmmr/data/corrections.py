"""Apply the user's `corrections.csv`, which relabels or skips a class or a single image."""

from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from vmmr.core.errors import VmmrError, suggest_alternative
from vmmr.core.taxonomy.normalisation import casefold_path, normalise_name
from vmmr.core.taxonomy.parser import Taxonomy
from vmmr.core.utils.console import log_warning
from vmmr.data.readers.label_cells import LABEL_COLUMN_ALIASES, LABEL_COLUMNS, parse_label_cells
from vmmr.data.tables.table_format import PATH_COLUMNS, TableFormat

SKIP_KEYWORD = "skip"
CORRECTIONS_FORMAT = TableFormat(
    {
        **PATH_COLUMNS,
        **LABEL_COLUMN_ALIASES,
        **dict.fromkeys(("source", "dataset"), "source"),
        **dict.fromkeys(("name", "nameinsource"), "name"),
    },
    required_columns=[["name", "path"], LABEL_COLUMNS],
)


class _Correction(NamedTuple):
    """The accumulated new values of one row of a scan, and the last line that set any."""

    line_number: int
    precedence: tuple[bool, bool]
    values: dict[str, object]  # by column


def apply_corrections(
    scan: pd.DataFrame, file: Path, taxonomy: Taxonomy, dataset_directories: dict[str, Path]
) -> pd.DataFrame:
    """Return a copy of `scan` with the corrections in `file` applied, if that file exists.

    Adds the columns `name`, which keeps the original `class`, and `corrected`. A path in `file` is
    either a path of `scan` or relative to one of `dataset_directories`, which is keyed by source.

    Logs a warning for a line that matches no image. Raises `VmmrError` for a line that is
    incomplete, or that contradicts another line of equal precedence.
    """
    scan = scan.assign(name=scan["class"], corrected=False)
    numbered_rows = list(CORRECTIONS_FORMAT.read_rows(file)) if file.is_file() else []
    if not numbered_rows:
        return scan
    indices_by_name = scan.groupby(scan["name"].map(normalise_name)).indices
    indices_by_path = scan.groupby(scan["path"].map(casefold_path)).indices
    sources = scan["source"].str.lower().to_numpy()

    corrections: dict[int, _Correction] = {}
    for line_number, row in sorted(numbered_rows, key=lambda item: _get_precedence(item[1])):
        location = f"{file}, line {line_number}"
        if path := row.get("path"):
            candidate_paths = {
                path,
                *(f"{directory.as_posix()}/{path}" for directory in dataset_directories.values()),
            }
            indices = [
                index
                for candidate_path in candidate_paths
                for index in indices_by_path.get(casefold_path(candidate_path), [])
            ]
        elif row.get("name"):
            indices = list(indices_by_name.get(normalise_name(row["name"]), []))
        else:
            raise VmmrError(f"{location} has no name or path. Fill in one of these columns.")
        if source := row.get("source", "").lower():
            indices = [index for index in indices if sources[index] == source]
        if not indices:
            hint = _format_no_match_hint(row, scan, dataset_directories)
            log_warning(f"{location} matches no image. {hint}")

        precedence = _get_precedence(row)
        new_values = _parse_new_values(row, taxonomy, location)
        for index in indices:
            previous = corrections.get(index)
            values = previous.values | new_values if previous else new_values
            if previous and previous.precedence == precedence and values != previous.values:
                raise VmmrError(
                    f"{location} contradicts line {previous.line_number}. Remove one of them."
                )
            corrections[index] = _Correction(line_number, precedence, values)

    for column in {column for correction in corrections.values() for column in correction.values}:
        value_by_index = {
            index: correction.values[column]
            for index, correction in corrections.items()
            if column in correction.values
        }
        scan.loc[scan.index[list(value_by_index)], column] = list(value_by_index.values())
    return scan


def _get_precedence(row: dict[str, str]) -> tuple[bool, bool]:
    """Return a sort key: a path overrides a class name, and one source overrides all sources."""
    return bool(row.get("path")), bool(row.get("source"))


def _parse_new_values(row: dict[str, str], taxonomy: Taxonomy, location: str) -> dict[str, object]:
    """Return the values that a row of the corrections file assigns, by column of the scan."""
    cells = [row.get(column, "") for column in (*LABEL_COLUMNS, "year")]
    if not any(cells):
        raise VmmrError(f"{location} has no label. Set its class to a name or to '{SKIP_KEYWORD}'.")
    if row.get("class", "").lower() == SKIP_KEYWORD:
        return {"problem": "skipped by a correction"}
    class_name, vehicle = parse_label_cells(taxonomy, *cells)
    if row.get("model") and not vehicle.make:
        raise VmmrError(f"{location}: the model '{row['model']}' has no make. Add its make.")

    values: dict[str, object] = {field: value for field, value in asdict(vehicle).items() if value}
    renames_class = any(row.get(column) for column in ("class", "make", "model"))
    if renames_class:
        values["class"] = class_name
    if vehicle.make or (renames_class and not (vehicle.type or vehicle.view or vehicle.colour)):
        # Even empty values overwrite the old make and model, which no longer apply.
        values["make"] = vehicle.make
        values["model"] = vehicle.model
    return values | {"corrected": True}


def _format_no_match_hint(
    row: dict[str, str], scan: pd.DataFrame, dataset_directories: dict[str, Path]
) -> str:
    source = row.get("source")
    if source and source.lower() not in map(str.lower, dataset_directories):
        return f"There is no dataset '{source}'. {suggest_alternative(source, dataset_directories)}"
    if row.get("path"):
        return f"There is no image '{row['path']}'."
    fallback = "build/fusion/names.csv lists the class names."
    suggestion = suggest_alternative(row["name"], set(scan["name"]), fallback)
    return f"There is no class '{row['name']}'. {suggestion}"
