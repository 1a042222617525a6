"""Turn a dataset's annotations into a table, hashing and validating every image."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import pandas as pd

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import VehicleLabel
from vmmr.core.utils.console import log_warning
from vmmr.data.boxes import Box, InvalidBoxError
from vmmr.data.grouping import merge_related_groups
from vmmr.data.image_record import to_image_records
from vmmr.data.image_signature import compute_file_hashes, compute_signatures
from vmmr.data.readers.base import Annotation, BoxPolicy, ReadResult
from vmmr.data.readers.factory import DatasetLocation

SCAN_COLUMNS = (
    "source",
    "path",
    "box",
    "class",
    "make",
    "model",
    "year",
    "type",
    "view",
    "colour",
    "group",
    "group_reason",  # a `GroupReason`
    "plate",  # normalised, or ""; unlike `group`, it identifies a vehicle across datasets
    "split",
    "sha256",
    "simulated",
    "problem",  # the error message of a skipped row, or "" for a valid row
)
MAX_LOGGED_ERRORS = 10
# If more of a published dataset's boxes are out of bounds, its images must have been modified.
MAX_OUT_OF_BOUNDS_FRACTION = 0.1


def scan_dataset(location: DatasetLocation, read_result: ReadResult, source: str) -> pd.DataFrame:
    """Return a row of `SCAN_COLUMNS` for each annotation, with paths relative to the dataset.

    Unusable rows are kept, with the reason in `problem`, and are logged. Raises `VmmrError` if no
    row is valid, or if the boxes show that the annotations belong to other images.
    """
    annotations = [_reject_non_unicode_path(annotation) for annotation in read_result.annotations]
    scan = _build_table(annotations).assign(source=source)
    image_sizes = _inspect_files(scan, location.directory)
    _clip_boxes(scan, image_sizes, location)
    # Without a vehicle id, the file hash at least keeps exact duplicates in one group.
    scan["group"] = scan["group"].mask(scan["group"] == "", scan["sha256"])
    _report_skipped_rows(scan, location.directory, source)
    groups = merge_related_groups(scan[scan["problem"] == ""], location.directory)
    scan.loc[groups.index, groups.columns] = groups
    return scan[list(SCAN_COLUMNS)]


def scan_image_files(files: list[Path]) -> pd.DataFrame:
    """Return a scan of unlabelled image `files`, with no `source` column. Nothing is logged."""
    scan = _build_table([Annotation(str(file)) for file in files])
    _inspect_files(scan, Path())
    return scan


def filter_valid_rows(scan: pd.DataFrame) -> pd.DataFrame:
    """Return the usable rows of `scan`, with a new index and without the `problem` column."""
    return scan[scan["problem"] == ""].drop(columns="problem").reset_index(drop=True)


def filter_skipped_rows(scan: pd.DataFrame) -> pd.DataFrame:
    """Return the `source`, `path` and `problem` of the unusable rows of `scan`."""
    return scan.loc[scan["problem"] != "", ["source", "path", "problem"]]


def prefix_paths(directory: Path, scan: pd.DataFrame) -> pd.DataFrame:
    """Return `scan` with `directory` prepended to each `path`."""
    return scan.assign(path=f"{directory.as_posix()}/" + scan["path"])


def _reject_non_unicode_path(annotation: Annotation) -> Annotation:
    """Replace an annotation whose path cannot be encoded as UTF-8 with a printable error."""
    printable_path = annotation.path.encode(errors="replace").decode()
    if printable_path == annotation.path:
        return annotation
    return Annotation(printable_path, error_message="its name is not valid Unicode: rename it")


def _build_table(annotations: Sequence[Annotation]) -> pd.DataFrame:
    vehicle_columns = {
        field.name: [getattr(annotation.vehicle, field.name) for annotation in annotations]
        for field in fields(VehicleLabel)
    }
    columns = {
        "path": [annotation.path for annotation in annotations],
        "group": [annotation.group for annotation in annotations],
        "group_reason": [
            annotation.group_reason if annotation.group else "" for annotation in annotations
        ],
        "plate": [annotation.plate for annotation in annotations],
        "split": [annotation.split for annotation in annotations],
        "problem": [annotation.error_message for annotation in annotations],
        **vehicle_columns,
        "class": [annotation.name for annotation in annotations],
        "box": [str(annotation.box or "") for annotation in annotations],
    }
    return pd.DataFrame(columns, dtype=str).assign(sha256="", simulated=False)


def _inspect_files(scan: pd.DataFrame, directory: Path) -> pd.DataFrame:
    """Set `sha256`, `simulated` and `problem` in place. Return `width` and `height` by row."""
    is_valid = scan["problem"] == ""
    paths = scan.loc[is_valid, "path"].tolist()
    hashes, error_by_path = compute_file_hashes(directory, paths)
    scan.loc[is_valid, "sha256"] = hashes
    scan.loc[is_valid, "problem"] = [error_by_path.get(path, "") for path in paths]

    is_valid = scan["problem"] == ""
    records = to_image_records(scan[is_valid].assign(box=""), directory)
    signatures, error_by_key = compute_signatures(records)
    scan.loc[is_valid, "simulated"] = signatures["simulated"]
    scan.loc[is_valid, "problem"] = [error_by_key.get(record.key, "") for record in records]
    return pd.DataFrame(
        {"width": signatures["width"], "height": signatures["height"]}, scan.index[is_valid]
    )


def _clip_boxes(scan: pd.DataFrame, image_sizes: pd.DataFrame, location: DatasetLocation) -> None:
    """Clip the boxes in place, and handle out-of-bounds ones by the format's `BoxPolicy`."""
    rows = scan.index[(scan["problem"] == "") & (scan["box"] != "")]
    original_boxes = scan.loc[rows, "box"]
    results = [
        _clip_box(box, width, height)
        for box, (width, height) in zip(
            original_boxes, image_sizes.loc[rows].to_numpy().tolist(), strict=True
        )
    ]
    clipped_boxes = [box for box, _ in results]
    out_of_bounds_rows = rows[original_boxes != clipped_boxes]
    if out_of_bounds_rows.empty:
        return

    example_row = out_of_bounds_rows[0]
    width, height = image_sizes.loc[example_row]
    summary = (
        f"{len(out_of_bounds_rows)} of {len(rows)} boxes extend outside their images: "
        f"{location.directory / scan.at[example_row, 'path']} is {width} × {height}, and its box "
        f"is {original_boxes[example_row]}."
    )
    box_policy = location.dataset_format.box_policy
    if box_policy is BoxPolicy.REQUIRED:
        scan.loc[rows, "box"] = clipped_boxes
        scan.loc[rows, "problem"] = [error_message for _, error_message in results]
        log_warning(
            f"{summary} Boxes that are mostly inside are clipped, and the rest are skipped."
        )
    elif len(out_of_bounds_rows) <= max(MAX_OUT_OF_BOUNDS_FRACTION * len(rows), 1):
        scan.loc[rows, "box"] = clipped_boxes
        log_warning(f"{summary} Each is clipped, or replaced by its whole image.")
    elif box_policy is BoxPolicy.OPTIONAL:
        scan.loc[rows, "box"] = ""
        log_warning(f"{summary} The images must have been resized, so all boxes are ignored.")
    else:
        raise VmmrError(
            f"{summary} The annotations are numbered for another release of the images, so the "
            "labels would be wrong. If the images were only resized, use --no-boxes."
        )


def _clip_box(box_text: str, width: int, height: int) -> tuple[str, str]:
    """Return `(clipped_box_text, "")`, or `("", error_message)` if the box is invalid."""
    box = Box.from_text(box_text)
    assert box
    try:
        return str(box.clip_to_image(width, height)), ""
    except InvalidBoxError as error:
        return "", str(error)


def _report_skipped_rows(scan: pd.DataFrame, directory: Path, source: str) -> None:
    """Log the first few skipped rows and their total. Raises `VmmrError` if no row is valid."""
    skipped_rows = filter_skipped_rows(scan)
    # Log each distinct error message once before repeating any.
    occurrences = skipped_rows.groupby("problem").cumcount().sort_values(kind="stable")
    for row in skipped_rows.loc[occurrences.index[:MAX_LOGGED_ERRORS]].itertuples():
        log_warning(f"Skipped {directory / row.path}: {row.problem}")

    if len(skipped_rows) == len(scan):
        message = f"{directory} is empty: it has no readable, labelled image"
        if not skipped_rows.empty:
            first_row = skipped_rows.iloc[0]
            message += f" ({first_row['path']}: {first_row['problem']})"
        raise VmmrError(
            f"{message}. Put the images in one directory per class, or list them in a labels.csv."
        )
    if not skipped_rows.empty:
        message = f"Skipped {len(skipped_rows)} of {len(scan)} images in {source}"
        if len(skipped_rows) > MAX_LOGGED_ERRORS:
            message += "; `vmmr data inspect --json` lists them all"
        log_warning(f"{message}.")
