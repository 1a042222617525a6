"""Recognise and normalise the identifiers of a vehicle: plates, tracks and naming conventions."""

import re
from typing import Literal

from vmmr.core.taxonomy.normalisation import casefold_path, normalise_name

# Why an image is in its group. Without a reason, the group is the hash of its file.
type GroupReason = Literal["identifier", "file name", "directory", "similar content", ""]

ID_WORDS = "car|veh|vehicle|track|tracklet|trk|id|obj|object|group|listing|advert|seq|sequence"
NUMBERED_ID_PATTERN = re.compile(
    rf"(?:(?:{ID_WORDS})[\W_]*)+\d\w*|\d+|[0-9a-f-]{{16,}}", re.IGNORECASE
)
# Five to ten characters, with a digit and no long word.
PLATE_PATTERN = re.compile(r"(?=.*\d)(?=.*\D)(?!.*\D{5})\w{5,10}")
NOT_PLATE_PATTERN = re.compile(
    rf"^\D\d+$|{ID_WORDS.replace('|id|', '|^id|')}|cam|img|day|test|run|set|clip|vid|part|lane"
)
PLACEHOLDER_PATTERN = re.compile(
    r"-1(\.0+)?|unknown|none|unreadable|no ?plate|no ?read", re.IGNORECASE
)
# VMMRdb's stems are `<advert title>_<id>_<id>_<width>x<height>`.
ADVERT_STEM_PATTERN = re.compile(r"(.+)_[0-9A-Za-z]{5}_[0-9A-Za-z]{8,12}_\d+x\d+")
# Roboflow names every augmented copy `<original stem>_<suffix>.rf.<hash>`.
ROBOFLOW_STEM_PATTERN = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{16,}")
VERI_STEM_PATTERN = re.compile(r"(\d{4,})_c\d{3}_\d+(_\d+)?")  # VeRi: vehicle, camera, frame
TRACK_STEM_PATTERN = re.compile(r"(.*?(?:track|vehicle)[_-]?\d+)[_-].+", re.IGNORECASE)


def parse_identifier(cell: str) -> str:
    """Return the group that a table's `cell` names, or "" for a placeholder such as `-1`."""
    return "" if PLACEHOLDER_PATTERN.fullmatch(cell) else casefold_path(cell)


def normalise_identifier(identifier: str) -> str:
    """Return a key that is equal for `AB12 CDE` and `ab12-cde`, and for `7`, `7.0` and `007`."""
    if number := re.fullmatch(r"(\d+)([.,]0+)?", identifier):
        return number[1].lstrip("0") or "0"
    # A separator between digits is kept, or `1_23` and `12_3` would be equal.
    return "-".join(map(normalise_name, re.split(r"(?<=\d)[\W_]+(?=\d)", identifier)))


def find_plate(identifier: str) -> str:
    """Return `identifier` as a normalised number plate, or "" if it does not look like one."""
    plate = normalise_name(identifier)
    is_plate = PLATE_PATTERN.fullmatch(plate) and not NOT_PLATE_PATTERN.search(plate)
    return plate if is_plate and "_" not in identifier else ""


def is_vehicle_id(name: str) -> bool:
    """Return whether a directory's `name` identifies one vehicle, as `car_017` or a plate does."""
    return bool(NUMBERED_ID_PATTERN.fullmatch(name) or find_plate(name))


def parse_file_name_group(path: str, class_name: str) -> str:
    """Return the group that the file name of `path` implies by a known convention, or ""."""
    stem = path.rpartition("/")[2].rpartition(".")[0]
    if match := ADVERT_STEM_PATTERN.fullmatch(stem):
        return match[1]
    for pattern in (VERI_STEM_PATTERN, TRACK_STEM_PATTERN, ROBOFLOW_STEM_PATTERN):
        if match := pattern.fullmatch(stem):
            return f"{class_name}/{match[1]}"  # each class may have had its own `1.jpg`
    return ""
