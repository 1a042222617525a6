"""Read the label table that `vmmr data prevention` writes, after manual labelling."""

from dataclasses import replace
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.utils.console import log_info
from vmmr.data.readers.base import Annotation, ReadOptions, ReadResult
from vmmr.data.readers.label_table import read_label_table
from vmmr.data.tables.table_format import TableFormat

MARKER_COLUMNS = ("drive", "camera", "frame")  # distinguish this table from other label tables
MARKER_TABLE_FORMAT = TableFormat(
    {name: name for name in MARKER_COLUMNS},
    required_columns=[[name] for name in MARKER_COLUMNS],
)


def is_prevention_table(table: Path) -> bool:
    """Return whether `table` has all of `MARKER_COLUMNS` and at least one row."""
    try:
        return any(MARKER_TABLE_FORMAT.read_rows(table))
    except VmmrError:  # the reader reports any error in the table
        return False


def read_prevention(options: ReadOptions) -> ReadResult:
    """Read the table, applying the label of any row to all rows of its track.

    Tracks without a make are excluded. Raises VmmrError if no row has a make, if a row has a label
    without a make, or if the labels of a track conflict.
    """
    rows = read_label_table(options).annotations
    track_labels = _collect_track_labels(options, rows)
    annotations = []
    for row in rows:
        if label := track_labels.get(row.group):
            vehicle = replace(label.vehicle, view=row.vehicle.view)
            annotations.append(replace(row, name=label.name, vehicle=vehicle, error_message=""))
        elif row.vehicle.make or (row.error_message and not row.group):
            annotations.append(row)
    if not any(annotation.vehicle.make for annotation in annotations):
        raise VmmrError(
            f"{options.table} has no make labels yet. Fill in the make column, and the model "
            "column where it is known. Model predictions never count as labels."
        )
    unlabelled_tracks = {row.group for row in rows if row.group} - track_labels.keys()
    if unlabelled_tracks:
        log_info(f"Excluded {len(unlabelled_tracks)} tracks that have no make in {options.table}.")
    return ReadResult(annotations)


def _collect_track_labels(options: ReadOptions, rows: list[Annotation]) -> dict[str, Annotation]:
    """Return the most specific labelled row of each track, by group."""
    track_labels: dict[str, Annotation] = {}
    for row in sorted(rows, key=lambda row: not row.vehicle.model):  # rows with a model first
        if row.vehicle.make and row.group:
            track_label = track_labels.setdefault(row.group, row)
            _validate_track_label(options, track_label, row)
        elif not row.vehicle.make and row.name and not _has_only_view_label(options, row):
            raise VmmrError(
                f"{options.table}: {row.path} is labelled '{row.name}', without a make. "
                "Fill in its make."
            )
    return track_labels


def _has_only_view_label(options: ReadOptions, row: Annotation) -> bool:
    return options.taxonomy.parse_view(row.name) == row.vehicle.view


def _validate_track_label(options: ReadOptions, track_label: Annotation, row: Annotation) -> None:
    """Raise VmmrError if `row` has a make or a model that differs from its track's."""
    for level in ("make", "model"):
        row_value = getattr(row.vehicle, level)
        track_value = getattr(track_label.vehicle, level)
        if row_value and normalise_name(row_value) != normalise_name(track_value):
            raise VmmrError(
                f"{options.table}: the {level} of track '{row.group}' is both {track_value} and "
                f"{row_value}. Correct one, or change the group of rows that show another vehicle."
            )
