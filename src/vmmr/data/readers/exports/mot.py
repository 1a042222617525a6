"""Read MOTChallenge sequences: `gt/gt.txt`, with the frames in `img1`.

A line has the frame and the track, counted from 1, then the corner and size of the box. In ground
truth, a flag that is 0 for an ignored box follows, then the class, counted from 1.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from vmmr.data.boxes import Box
from vmmr.data.readers.base import ReadOptions
from vmmr.data.readers.exports import common
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_rows import LabelRow

LINE_PATTERN = re.compile(rb"\s*\d+(\s*,\s*-?\d[\d.]*){5}")
GROUND_TRUTH_FILENAME = "gt.txt"
# The vehicles among MOT16's classes, for a sequence without `labels.txt`.
DEFAULT_CLASS_NAMES = {3: "car", 5: "motorcycle"}


def is_track_file(file: Path) -> bool:
    """Return whether `file` starts with a line of MOT boxes."""
    return bool(LINE_PATTERN.match(common.read_preview(file)))


def read_rows(options: ReadOptions, image_index: ImageIndex) -> Iterator[LabelRow]:
    """Yield a row for each box. Its class is empty if the sequence has no name for it."""
    for file in common.list_annotation_files(options, ".txt"):
        if file != options.table and file.name != GROUND_TRUTH_FILENAME:
            continue
        names_file = file.with_name("labels.txt")
        names = DEFAULT_CLASS_NAMES
        if names_file.is_file():
            names = dict(enumerate(common.read_names(names_file), 1))
        frames = _map_frame_numbers(image_index, file)
        for line_number, line in enumerate(common.read_text(file).splitlines(), 1):
            if not line.strip():
                continue
            with common.translate_parse_errors(f"{file}, line {line_number}", "MOT"):
                frame, track, left, top, width, height, *rest = map(float, line.split(","))
                flag, class_index, *_ = *rest, -1, -1
                box = Box.from_values((left, top, width, height), "corner")
                path = frames.get(int(frame), f"{int(frame):06}.jpg")
                name, attributes = names.get(int(class_index), ""), {"track": int(track)}
            if flag:
                yield from common.build_rows(image_index, file, path, name, box, attributes)


def _map_frame_numbers(image_index: ImageIndex, file: Path) -> dict[int, str]:
    """Map each frame number to its image, in the sequence that contains `file`."""
    sequence_directory = file.parent.parent if file.parent.name in ("gt", "det") else file.parent
    prefix = "".join(
        f"{part}/" for part in sequence_directory.relative_to(image_index.directory).parts
    )
    paths = sorted(path for path in image_index.paths if path.startswith(prefix))
    numbered_paths = {
        int(match[1]): path for path in paths if (match := re.search(r"(\d+)\.\w+$", path))
    }
    if len(numbered_paths) < len(paths):  # the images have their own names, as CVAT may export them
        return dict(enumerate(paths, 1))
    offset = 1 if 0 in numbered_paths else 0
    return {number + offset: path for number, path in numbered_paths.items()}
