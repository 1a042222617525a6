"""The types and helpers that all dataset readers share."""

from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from vmmr.core.constants import BoxFormat
from vmmr.core.taxonomy.parser import Taxonomy, VehicleLabel
from vmmr.data.boxes import Box
from vmmr.data.vehicle_ids import GroupReason

# Maps each lower-case name that datasets use for a split to the canonical name.
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
    "cars_train": "train",
    "cars_test": "test",
}


class BoxPolicy(Enum):
    """The role of a dataset's boxes, which decides how out-of-bounds boxes are handled."""

    REQUIRED = auto()
    """A box selects one vehicle in a frame, so an image with an invalid box is unusable."""

    OPTIONAL = auto()
    """A box only removes background, so the whole image can be used instead."""

    VALIDATED = auto()
    """As `OPTIONAL`, but many out-of-bounds boxes are an error.

    Only a file's number links it to its label, so such boxes indicate that the annotations
    belong to another release of the images.
    """


@dataclass(frozen=True, slots=True)
class Annotation:
    """The labels of one image or box in a dataset, or the reason that it cannot be used."""

    path: str  # relative to the dataset directory, with forward slashes
    name: str = ""  # the class name as the dataset spells it
    vehicle: VehicleLabel = VehicleLabel()  # noqa: RUF009 - frozen
    group: str = ""  # identifies the physical vehicle, if known
    split: str = ""  # empty unless the dataset defines splits
    box: Box | None = None
    error_message: str = ""  # empty if the image can be used
    group_reason: GroupReason = "identifier"
    plate: str = ""  # normalised
    is_unlisted: bool = False  # the file is in the dataset's directory, but is not part of it


@dataclass(frozen=True)
class ReadOptions:
    """The input of a reader."""

    directory: Path
    taxonomy: Taxonomy
    subset: str
    table: Path | None  # the label table or annotation file, if there is one
    boxes: bool = True  # False ignores a table's box columns
    box_format: BoxFormat | None = None  # for ambiguous box columns


@dataclass(frozen=True)
class ReadResult:
    """The output of a reader."""

    annotations: list[Annotation]
    # The annotation files that a copy of the dataset needs in addition to the images.
    index_files: list[Path] = field(default_factory=list)
