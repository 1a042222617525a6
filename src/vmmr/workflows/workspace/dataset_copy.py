"""Copy a dataset into a project, and recognise such a copy."""

import csv
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import Taxonomy
from vmmr.core.utils.console import iterate_with_progress
from vmmr.core.utils.files import compute_digest, write_atomically, write_text
from vmmr.data.discovery import IMAGE_SUFFIXES
from vmmr.data.readers.base import ReadResult
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.readers.image_index import ABSOLUTE_PATH_PATTERN
from vmmr.data.readers.label_rows import LabelRow
from vmmr.data.readers.label_table import LABEL_TABLE_FILENAME

SUBSET_FILENAME = "vmmr-subset.txt"  # records which subset a partial copy contains


def copy_dataset(
    location: DatasetLocation, read_result: ReadResult, taxonomy: Taxonomy, output_directory: Path
) -> None:
    """Copy the images and annotation files that `read_result` lists to `output_directory`.

    The copy is pushed to DVC remotes, so it has no unlisted image and no column that vmmr ignores.
    An export's annotations become a label table. Permissions are kept.

    Links would not work: DVC skips symlinked directories, and editing a hard
    link corrupts its cache.
    """
    image_paths = [entry.path for entry in read_result.annotations if not entry.is_unlisted]
    index_paths = [
        file.relative_to(location.directory).as_posix() for file in read_result.index_files
    ]
    unique_paths = dict.fromkeys(image_paths + index_paths)
    with write_atomically(output_directory) as temporary_directory:
        for path in iterate_with_progress(unique_paths, "Copying"):
            # The scan has already reported files that are missing or outside the directory.
            if (location.directory / path).is_file() and ".." not in Path(path).parts:
                (temporary_directory / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(location.directory / path, temporary_directory / path)
        if location.row_reader:
            rows = [
                row
                for row in location.read_rows(taxonomy)
                if not ABSOLUTE_PATH_PATTERN.match(row.path)
            ]
            table = temporary_directory / LABEL_TABLE_FILENAME
            _write_label_table(rows, table)
            if source_file := next((row.file for row in rows if row.file), None):
                shutil.copymode(source_file, table)
        if location.subset != "all":
            (temporary_directory / SUBSET_FILENAME).write_text(location.subset, encoding="utf-8")
        for directory, _, _ in temporary_directory.walk():
            source_mode = (
                (location.directory / directory.relative_to(temporary_directory)).stat().st_mode
            )
            directory.chmod(source_mode | stat.S_IRWXU)  # DVC must be able to replace its files


def mark_as_copy(directory: Path) -> None:
    """Record that vmmr wrote everything that is now in `directory`."""
    write_text(_get_marker_file(directory), _compute_fingerprint(directory))


def unmark_copy(directory: Path) -> None:
    """Forget `directory`, since a user may later put identical files at its path."""
    _get_marker_file(directory).unlink()


def is_unchanged_copy(directory: Path) -> bool:
    """Return whether `directory` is as `mark_as_copy` found it, and so holds nothing unique."""
    marker_file = _get_marker_file(directory)
    return marker_file.is_file() and marker_file.read_text() == _compute_fingerprint(directory)


def _get_marker_file(directory: Path) -> Path:
    """Return a path outside `data/raw`, so that the marker is no part of the dataset."""
    return directory.parent.with_name(".copies") / directory.name


def _compute_fingerprint(directory: Path) -> str:
    """Hash every file's path, with the size of an image and the content of any other file."""
    parts = []
    for file in sorted(directory.rglob("*")):
        if file.is_file():
            is_image = file.suffix.lower() in IMAGE_SUFFIXES
            parts.append(os.fsencode(file.relative_to(directory).as_posix()))
            parts.append(str(file.stat().st_size).encode() if is_image else file.read_bytes())
    return compute_digest(parts)


def _write_label_table(rows: list[LabelRow], output_file: Path) -> None:
    """Write `rows` with pixel boxes. The cells are not escaped, so that they read the same."""
    columns = list(dict.fromkeys(name for row in rows for name in row.cells))
    box_columns = ["x1", "y1", "x2", "y2"] if any(row.box for row in rows) else []
    with output_file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(["path", *columns, *box_columns])
        for row in rows:
            cells = (row.cells.get(name) for name in columns)
            writer.writerow([row.path, *cells, *(row.box or ())])


def validate_copied_subset(location: DatasetLocation) -> None:
    """Raise `VmmrError` if the directory is a partial copy made for a different subset.

    Otherwise the requested subset would silently be incomplete.
    """
    with suppress(FileNotFoundError):
        copied_subset = (location.directory / SUBSET_FILENAME).read_text(encoding="utf-8")
        if copied_subset != location.subset:
            raise VmmrError(
                f"{location.directory} contains only the subset '{copied_subset}', not "
                f"'{location.subset}'. Remove the dataset, and add it again with "
                f"--subset {location.subset}."
            )
