"""Extract vehicle crops from PREVENTION's drives, with a label table for manual annotation."""

from collections.abc import Collection
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import parse_name
from vmmr.core.utils.console import iterate_with_progress
from vmmr.core.utils.files import validate_empty_directory, write_atomically, write_csv
from vmmr.data.readers.label_table import LABEL_TABLE_FILENAME
from vmmr.data.readers.prevention_drives import (
    CAMERA_VIEWS,
    DriveCamera,
    extract_crops,
    find_cameras,
)
from vmmr.inference.predictor import Predictor

JPEG_QUALITY = 95


def extract_drive_crops(
    drives: list[Path],
    output_directory: Path,
    *,
    per_track: int,
    min_size: int,
    categories: Collection[str],
    named_predictor: tuple[str, Predictor] | None,
) -> tuple[int, int]:
    """Write the crops and their `labels.csv`, and return the crop count and the track count.

    Args:
        drives: Drive directories, or directories that contain them.
        output_directory: A new or empty directory.
        per_track: The maximum number of crops of each tracked vehicle.
        min_size: The minimum length of a box's shorter side, in pixels.
        categories: The detector categories to keep. If empty, all are kept.
        named_predictor: The name and predictor of a model whose predictions are added to the table.
    """
    validate_empty_directory(output_directory)
    cameras = find_cameras(drives)
    rows = []
    with write_atomically(output_directory.resolve()) as temporary_directory:
        for camera in cameras:
            rows += _write_crops(camera, temporary_directory, per_track, min_size, categories)
        if not rows:
            scope = " in the --category values" if categories else ""
            raise VmmrError(
                f"No tracked detection{scope} is at least {min_size} pixels on each side. "
                "Lower --min-size."
            )
        if named_predictor:
            _add_predictions(rows, temporary_directory, *named_predictor)
        write_csv(
            temporary_directory / LABEL_TABLE_FILENAME,
            list(rows[0]),
            (row.values() for row in rows),
        )
    return len(rows), len({row["group"] for row in rows})


def _write_crops(
    camera: DriveCamera,
    output_directory: Path,
    per_track: int,
    min_size: int,
    categories: Collection[str],
) -> list[dict[str, str]]:
    """Write one camera's crops, and return their table rows sorted by track and frame."""
    keyed_rows = []
    for detection, crop in extract_crops(camera, per_track, min_size, categories):
        group = f"{camera.drive}/camera{camera.number}/track{detection.track}"
        path = f"{group}_frame{detection.frame}.jpg"
        (output_directory / path).parent.mkdir(parents=True, exist_ok=True)
        crop.save(output_directory / path, quality=JPEG_QUALITY)
        row = {
            "path": path,
            "make": "",
            "model": "",
            "view": CAMERA_VIEWS[camera.number],
            "group": group,
            "drive": camera.drive,
            "camera": camera.number,
            "frame": str(detection.frame),
            "category": detection.category,
        }
        keyed_rows.append(((detection.track, detection.frame), row))
    return [row for _, row in sorted(keyed_rows, key=lambda pair: pair[0])]


def _add_predictions(
    rows: list[dict[str, str]], image_root: Path, model_name: str, predictor: Predictor
) -> None:
    """Add each track's prediction as `model_labelled_*` columns, which are never read as labels."""
    files = iterate_with_progress([image_root / row["path"] for row in rows], "Predicting")
    predictions = predictor.predict_groups(files, [row["group"] for row in rows])
    predictions_by_track = {prediction["group"]: prediction for prediction in predictions}
    for row in rows:
        prediction = predictions_by_track[row["group"]]
        label = "" if prediction["reason"] == "not a vehicle" else prediction["label"] or ""
        vehicle = parse_name((label and prediction.get("model")) or label)
        row["model_labelled_make"] = vehicle.make or label
        row["model_labelled_model"] = vehicle.model.removeprefix(vehicle.make).strip()
        row["model_labelled_confidence"] = f"{prediction['confidence']:.2f}" if label else ""
        row["model_labelled_by"] = model_name
