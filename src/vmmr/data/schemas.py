"""The structure of dataset summaries and audits. The keys are stable: they are stored as JSON."""

from typing import Literal, TypedDict

from vmmr.core.constants import FormatName, Level


class SkippedImage(TypedDict):
    """A file that could not be used."""

    path: str
    reason: str


class UnmatchedName(TypedDict):
    """A dataset's class name whose make or model is not in the taxonomy."""

    source: str
    name: str
    images: int
    unknown: Literal["make", "model"]  # the first field that is not in the taxonomy
    suggestions: list[str]


class PresetCoverage(TypedDict):
    """How much of a Fusion preset a dataset covers."""

    classes: int
    images: int


class DatasetDescription(TypedDict):
    """The output of `vmmr data inspect --json`."""

    format: FormatName
    layout: str  # the format's display name
    subset: str
    images: int
    boxes: int  # images with a bounding box
    groups: int  # distinct vehicles
    grouped: dict[str, int]  # the count of images that share their group, by the reason
    simulated: bool
    skipped: list[SkippedImage]
    unrecognised: list[str]  # class names that are not a known make, type or view
    unmatched: list[UnmatchedName]
    presets: dict[str, PresetCoverage]
    classes: dict[Level, dict[str, int]]  # the image count by level, then by label


class PreparedDataset(TypedDict):
    """One dataset in the manifest."""

    external: bool  # also true for a gate set
    gate: bool
    simulated: bool
    folder: str  # the dataset's directory
    hash: str  # of the images, boxes, labels and splits
    images: int
    groups: int
    splits: dict[str, int]  # the image count by split
    skipped: int
    leaked: int  # held-out images excluded because their image or vehicle is in an earlier split


class PreparedDatasets(TypedDict):
    """The content of `build/prepare/datasets.json`."""

    datasets: dict[str, PreparedDataset]
    waiting: list[str]  # real datasets that are not scored while the simulated sample is in use


class ClassCounts(TypedDict):
    """The size of one dataset at one level."""

    classes: int
    images: int  # those that have a label at the level


class FusionComposition(TypedDict):
    """How much of a list of classes the sources cover."""

    classes: int  # those that have at least one image
    images: int
    sources: dict[str, int]  # the image count by source


class DatasetStatistics(TypedDict):
    """The content of `build/fusion/tables.json`."""

    classes: dict[str, dict[str, int]]  # the image count by shared class, then by source
    subsets: dict[str, dict[Level, ClassCounts]]  # by dataset, then by level
    fusions: dict[str, FusionComposition]  # the current and the alternative class lists, by title


class DatasetCoverage(TypedDict):
    """The distribution of one audited dataset."""

    images: int
    leaked: int
    grouped: dict[str, int]  # the count of images that share their group, by the reason
    classes: dict[str, int]  # the image count by label, largest first
    imbalance: float | None  # the largest class's image count divided by the smallest's
    views: dict[str, int]
    years: dict[str, int]


# `class` is the name in the dataset, and `label` is the class at the audited level.
AuditedImage = TypedDict(
    "AuditedImage",
    {
        "source": str,
        "path": str,
        "box": str,
        "class": str,
        "label": str,
        "split": str,
        "leaked": bool,
    },
)
# A class of one source that has no image in the split `missing_from`.
SmallClass = TypedDict(
    "SmallClass", {"source": str, "class": str, "images": int, "groups": int, "missing_from": str}
)


class DuplicateCluster(TypedDict):
    """Images that are exact or near duplicates of each other."""

    conflicting: bool  # their labels differ
    across_sources: bool
    exact: bool  # their files and boxes are identical
    images: list[AuditedImage]


class LabelError(AuditedImage):
    """An image whose label disagrees with a confident out-of-fold prediction."""

    guess: str  # the predicted label
    confidence: float  # the probability of the predicted label
    support: float  # the probability of the annotated label


class AuditFindings(TypedDict):
    """The output of `vmmr data audit --json`, and the content of `build/audit.json`."""

    level: Level
    simulated: bool
    datasets: dict[str, DatasetCoverage]
    duplicates: list[DuplicateCluster]
    too_small: list[SmallClass]
    unmatched: list[UnmatchedName]
    labels_checked: int  # the number of images
    wrong_labels: list[LabelError]
