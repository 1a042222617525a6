"""Interpret the directories above an image: its class, attributes, vehicle and split."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from vmmr.core.taxonomy.parser import GENERATION_PATTERN, YEAR_PATTERN, Taxonomy, VehicleLabel
from vmmr.data.readers.base import SPLIT_NAMES
from vmmr.data.vehicle_ids import find_plate, is_vehicle_id

CONTAINER_NAMES = {
    "image",
    "images",
    "img",
    "imgs",
    "img1",
    "jpegimages",
    "photos",
    "crops",
    "frames",
}
# Names that organise files but label nothing: numbers, dates, cameras and batches.
UNLABELLED_NAME_PATTERN = re.compile(
    r"[\d\W_]+|dcim|\d{3}[a-z_]{5}|new folder.*"
    r"|(cam|camera|batch|day|part|video|clip|seq)[\W_]*\d+",
    re.IGNORECASE,
)


class DirectoryLabel(NamedTuple):
    """What the directories above an image say about it. Unknown values are empty."""

    name: str = ""  # the class name
    vehicle: VehicleLabel = VehicleLabel()
    split: str = ""
    group: str = ""
    plate: str = ""


def parse_directory_names(taxonomy: Taxonomy, directory_names: Sequence[str]) -> DirectoryLabel:
    """Parse the names from the dataset's root downwards, such as `Audi/A4/red/AB12CDE/train`.

    The class is the first name that starts with a make or, without one, the first name. Below a
    bare make, the names continue the class unless they are an attribute or identify a vehicle.
    """
    # macOS stores accented letters decomposed, which would split one class in two.
    names = [unicodedata.normalize("NFC", name) for name in directory_names]
    split = next((SPLIT_NAMES[name.lower()] for name in names if name.lower() in SPLIT_NAMES), "")
    names = [name for name in names if name.lower() not in (*SPLIT_NAMES, *CONTAINER_NAMES)]
    if not names:
        return DirectoryLabel(split=split)
    is_make_name = [
        taxonomy.is_make(name) or bool(taxonomy.parse_name(name).make) for name in names
    ]
    class_index = is_make_name.index(True) if any(is_make_name) else 0
    class_name = names[class_index]
    can_continue = taxonomy.is_make(class_name)
    attributes: dict[str, str] = {}
    group = plate = ""
    for index, name in enumerate(names):
        if index == class_index:
            continue
        label = taxonomy.parse_name(name)
        is_below_class = index > class_index and not group
        longer_name = f"{class_name} {name}"
        if is_below_class and can_continue and _is_model_completed(taxonomy, class_name, name):
            class_name = longer_name
        elif not label.make and (label.type or label.view or label.colour):
            attributes |= {key: value for key, value in vars(label).items() if value}
        elif YEAR_PATTERN.fullmatch(name) or GENERATION_PATTERN.fullmatch(name):
            attributes["year"] = name.capitalize()
            class_name = longer_name if is_below_class and can_continue else class_name
        elif is_below_class and is_vehicle_id(name):
            group, plate = longer_name, find_plate(name)
        elif is_below_class and can_continue and not UNLABELLED_NAME_PATTERN.fullmatch(name):
            has_model = bool(taxonomy.parse_name(class_name).model)
            class_name = class_name if has_model else longer_name
    vehicle = taxonomy.parse_name(class_name)
    new_attributes = {key: value for key, value in attributes.items() if not getattr(vehicle, key)}
    return DirectoryLabel(class_name, replace(vehicle, **new_attributes), split, group, plate)


def _is_model_completed(taxonomy: Taxonomy, class_name: str, name: str) -> bool:
    """Return whether `name` turns `class_name` into a different known model."""
    longer_name = f"{class_name} {name}"
    is_new_model = taxonomy.parse_name(longer_name).model != taxonomy.parse_name(class_name).model
    return is_new_model and taxonomy.is_known_model(longer_name)
