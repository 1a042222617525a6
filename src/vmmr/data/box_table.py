"""Read the table or annotation file of bounding boxes that `vmmr predict --boxes` takes."""

from collections import defaultdict
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from vmmr.core.constants import BoxFormat
from vmmr.core.crop import Crop
from vmmr.core.errors import VmmrError
from vmmr.core.project import get_active_taxonomy
from vmmr.core.taxonomy.normalisation import casefold_path
from vmmr.data.boxes import Box
from vmmr.data.discovery import find_images, list_images
from vmmr.data.images import UnreadableImageError, read_upright_size
from vmmr.data.readers.detection import detect_file_format
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.readers.label_cells import CELL_COLUMNS
from vmmr.data.tables.box_columns import BOX_COLUMNS, find_box_columns, read_boxes
from vmmr.data.tables.table_format import PATH_COLUMNS, TableFormat, normalise_column_name
from vmmr.data.vehicle_ids import normalise_identifier, parse_identifier

type BoxRow = tuple[Path, Box | None, str]  # the frame, the box and the group


def read_box_table(
    table_file: Path,
    frame_paths: list[Path],
    group_by: str | None,
    box_format: BoxFormat | None = None,
) -> tuple[list[Crop | Path], list[str]]:
    """Return the image and the group of each row of `table_file`.

    A row with a box gives a `Crop`, and a row without one gives the path of the whole frame.

    Args:
        table_file: A table with a `path` or `frame` column, which also needs box columns unless
            `group_by` is set. Or an export's annotation file or directory.
        frame_paths: Files or directories in which to look up each row's frame. Rows for other
            frames are dropped. If empty, paths are relative to the directory of `table_file`.
        group_by: The column that holds the group, such as a track id. If None, every group is "".
        box_format: The format of ambiguous box columns. None infers it.
    """
    if table_file.is_dir() or (table_file.is_file() and _is_export_file(table_file)):
        rows = _read_export_rows(table_file, frame_paths, group_by, box_format)
    else:
        rows = _read_table_rows(table_file, frame_paths, group_by, box_format)
    if not rows:
        scope = f" in {', '.join(map(str, frame_paths))}" if frame_paths else ""
        raise VmmrError(f"{table_file} has no row for any frame{scope}. Check its path column.")
    images = [Crop(frame, box) if box else frame for frame, box, _ in rows]
    # Spellings of one identifier, such as `7` and `7.0`, take the first.
    spellings: dict[str, str] = {}
    return images, [
        spellings.setdefault(normalise_identifier(group), group) for _, _, group in rows
    ]


def _is_export_file(file: Path) -> bool:
    with suppress(VmmrError):  # a text file in no known format may still be a table
        return detect_file_format(file) not in ("table", "prevention")
    return file.suffix.lower() in (".json", ".xml")


def _read_export_rows(
    path: Path, frame_paths: list[Path], group_by: str | None, box_format: BoxFormat | None
) -> list[BoxRow]:
    location = DatasetLocation.from_path(path, box_format=box_format)
    if not location.row_reader:
        raise VmmrError(f"{path} has no boxes. Pass a table, or an annotation tool's export.")
    resolve_frame = cache(_FrameResolver(location.directory, frame_paths).resolve_frame)
    group_column = CELL_COLUMNS.get(normalise_column_name(group_by or ""), "track")
    rows = []
    for row in location.read_rows(get_active_taxonomy()):
        group = row.cells.get(group_column, "") if group_by else ""
        if group_by and not parse_identifier(group):
            raise VmmrError(f"{row.location} has a box without a {group_column}. Omit --group-by.")
        if frame := resolve_frame(row.path):
            sequence = row.cells.get("sequence", "") if group_column == "track" else ""
            rows.append((frame, row.box, sequence, group))
    has_sequences = len({sequence for _, _, sequence, _ in rows}) > 1
    return [
        (frame, box, f"{sequence}/{group}" if has_sequences and group else group)
        for frame, box, sequence, group in rows
    ]


def _read_table_rows(
    table_file: Path, frame_paths: list[Path], group_by: str | None, box_format: BoxFormat | None
) -> list[BoxRow]:
    columns = {**PATH_COLUMNS, **BOX_COLUMNS, "frame": "frame"}
    required_columns = [["path", "frame"]]
    group_column = None
    if group_by:
        group_column = columns.setdefault(normalise_column_name(group_by), group_by)
        required_columns.append([group_column])

    resolve_frame = cache(_FrameResolver(table_file.parent, frame_paths).resolve_frame)
    rows = list(TableFormat(columns, required_columns).read_rows(table_file))
    frames = []
    for line_number, row in rows:
        location = f"{table_file}, line {line_number}"
        path = row["path"] if "path" in row else row["frame"].replace("\\", "/")
        if not path:
            raise VmmrError(f"{location} has no path. Fill it in.")
        if group_column and not row[group_column]:
            raise VmmrError(f"{location} has no {group_by}. Fill it in.")
        frames.append(resolve_frame(path))
    if rows and not (group_column or find_box_columns(rows[0][1], str(table_file))):
        raise VmmrError(f"{table_file} has no box columns. Add x1, y1, x2 and y2, in pixels.")

    @cache
    def get_frame_size(frame: Path | None) -> tuple[int, int] | None:
        with suppress(UnreadableImageError):  # the prediction reports it
            return read_upright_size(frame) if frame else None
        return None

    boxes = read_boxes(table_file, rows, lambda index: get_frame_size(frames[index]), box_format)
    return [
        (frame, box, row[group_column] if group_column else "")
        for frame, box, (_, row) in zip(frames, boxes, rows, strict=True)
        if frame
    ]


class _FrameResolver:
    """Maps the paths in a box table to frame files."""

    def __init__(self, table_directory: Path, requested_paths: list[Path]) -> None:
        self.table_directory = table_directory
        self.requested_paths = requested_paths
        self.requested_directories = [path for path in requested_paths if path.is_dir()]

    def resolve_frame(self, path: str) -> Path | None:
        """Return the file that `path` refers to, or None if that frame was not requested.

        The file may not exist, so that a missing frame later fails only its own rows.
        """
        directories = [*self.requested_directories, self.table_directory]
        candidates = [directory / path for directory in directories]
        existing_file = next((candidate for candidate in candidates if candidate.is_file()), None)
        if existing_file and not self.requested_paths:
            return existing_file
        same_name_frames = self._frames_by_name.get(casefold_path(Path(path).name), [])
        if existing_file:
            return next(
                (frame for frame in same_name_frames if frame.samefile(existing_file)), None
            )

        # A table from another machine may differ in letter case or in the prefix of its paths.
        matches = [frame for frame in same_name_frames if self._is_suffix_match(frame, path)]
        if len(matches) > 1:
            raise VmmrError(
                f"The path '{path}' matches both {matches[0]} and {matches[1]}. Use the full path."
            )
        if matches:
            return matches[0]
        if self.requested_paths and not self.requested_directories:
            return None
        return candidates[0]

    def _is_suffix_match(self, frame: Path, path: str) -> bool:
        """Return whether `frame` ends with `path`, or `path` ends with a relative path of it."""
        folded_path = f"/{casefold_path(path)}"
        if f"/{casefold_path(frame.as_posix())}".endswith(folded_path):
            return True
        return any(
            folded_path.endswith(f"/{casefold_path(relative_path)}")
            for relative_path in self._list_relative_paths(frame)
        )

    def _list_relative_paths(self, frame: Path) -> list[str]:
        """List `frame` relative to each requested directory, and by name if requested directly."""
        relative_paths = [
            frame.relative_to(directory).as_posix()
            for directory in self.requested_directories
            if frame.is_relative_to(directory)
        ]
        if frame in self.requested_paths:
            relative_paths.append(frame.name)
        return relative_paths

    @cached_property
    def _frames_by_name(self) -> dict[str, list[Path]]:
        if self.requested_paths:
            frames = [frame for path in self.requested_paths for frame in list_images(path)]
        else:
            frames = [self.table_directory / path for path in find_images(self.table_directory)]
        frames_by_name = defaultdict(list)
        for frame in dict.fromkeys(frames):
            frames_by_name[casefold_path(frame.name)].append(frame)
        return frames_by_name
