"""Label levels, dataset formats, studies and default values.

The CLI imports this module at start-up, so it may import only the standard library. The `Literal`
types are plain aliases, not `type` statements, because Typer and `get_args` read their values.
"""

import os
from collections.abc import Sequence
from typing import Literal, get_args

# Label levels. `class` is a dataset's original class name.
Level = Literal["make", "model", "model-year", "class", "type", "view", "type-view", "colour"]
LEVELS: tuple[Level, ...] = get_args(Level)
VIEW_LEVELS = ("view", "type-view")  # the levels whose labels include the viewpoint
CATALOGUE_LEVELS = ("make", "model", "type")  # the levels at which the catalogue has classes
Attribute = Literal["make", "model", "type", "colour"]  # the levels that one prediction describes
ATTRIBUTES: tuple[Attribute, ...] = get_args(Attribute)
BACKGROUND = "background"  # the vehicle type of an image without a vehicle

# Dataset formats.
FormatName = Literal[
    "folders",
    "table",
    "compcars",
    "compcars-surveillance",
    "vmmrdb",
    "frontal-103",
    "stanford",
    "boxcars",
    "prevention",
    "yolo",
    "coco",
    "voc",
    "cvat",
    "mot",
    "label-studio",
    "roboflow",
    "filenames",
]
# The meaning of four numbers: the edges, the top-left corner and size, or the centre and size.
BoxFormat = Literal["edges", "corner", "centre"]
# The values of `--subset` by format. The first is the default.
SUBSETS: dict[str, tuple[str, ...]] = dict.fromkeys(get_args(FormatName), ("all",)) | {
    "compcars": ("paper", "official", "all"),
    "vmmrdb": ("all", "paper"),
    "boxcars": ("all", "hard", "medium"),
}

# Studies.
StudyName = Literal["curriculum", "datasets", "losses", "cross-dataset", "views"]
StudySize = Literal["quick", "full"]

# Prediction.
type ClassList = Sequence[str] | str | os.PathLike[str]  # class names, or a file that lists them
DEFAULT_CONFIDENCE_THRESHOLD = 0.6  # a prediction with a lower confidence is flagged `unknown`

# Defaults of `vmmr render`.
DEFAULT_TRAINING_MODEL_COUNT = 48  # vehicle models per type
DEFAULT_TEST_MODEL_COUNT = 12  # additional vehicle models per type, for the test split only
DEFAULT_SCENE_COUNT = 2  # images per vehicle and viewpoint


def join_model_and_year(model: str, year: str) -> str:
    """Return the label at the level `model-year`, or "" unless both parts are known."""
    return f"{model} {year}" if model and year else ""


def join_type_and_view(vehicle_type: str, view: str) -> str:
    """Return the label at the level `type-view`, or "" unless both parts are known.

    A background image has no viewpoint, so its label is `BACKGROUND` alone.
    """
    if vehicle_type == BACKGROUND:
        return BACKGROUND
    return f"{vehicle_type} {view}" if vehicle_type and view else ""


# The levels whose label joins two fields: the fields' names, and the function that joins them.
COMPOSITE_LEVELS = {
    "model-year": (("model", "year"), join_model_and_year),
    "type-view": (("type", "view"), join_type_and_view),
}
