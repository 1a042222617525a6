"""The 25 viewpoints of Azim et al., and the coarser sets that they merge into."""

import re

import pandas as pd

from vmmr.core.config.recipes import LabelMergeConfig
from vmmr.core.taxonomy.vehicle_types import BIG_TYPES, BIG_VEHICLE

SIMULATED_TYPES = ("car", *BIG_TYPES)
TOP_VIEW = "top"
AZIMUTH_STEP_DEGREES = 45
# In order of azimuth, from 0 degrees.
DIRECTIONS = (
    "rear",
    "rear-left",
    "left",
    "front-left",
    "front",
    "front-right",
    "right",
    "rear-right",
)
# The azimuth and the inclination of each view, in degrees.
VIEWS = {
    f"{direction}{suffix}": (AZIMUTH_STEP_DEGREES * index, inclination)
    for inclination, suffix in ((0, ""), (30, "-30"), (60, "-60"))
    for index, direction in enumerate(DIRECTIONS)
} | {TOP_VIEW: (0, 90)}


def merge_viewpoint(view: str, view_set: str, is_big_vehicle: bool = False) -> str:
    """Return the name of `view` in `view_set`, which is "25", "15", "13a", "13b" or "11".

    The suffix `raised` covers the inclinations of 30 and 60 degrees. With `is_big_vehicle`, the
    sets other than "25" also merge left and right at ground level into `side`. A name that is not
    in `VIEWS` is returned unchanged.
    """
    if view not in VIEWS or view == TOP_VIEW or view_set == "25":
        return view
    azimuth, inclination = VIEWS[view]
    direction = DIRECTIONS[azimuth // AZIMUTH_STEP_DEGREES]
    cardinal_direction = direction.rpartition("-")[2]  # "front-left" becomes "left"
    is_front_or_rear = azimuth % 180 == 0
    if inclination == 0:
        return "side" if is_big_vehicle and not is_front_or_rear else cardinal_direction
    if view_set == "13a" or (is_front_or_rear and view_set != "13b"):
        return f"{cardinal_direction}-{inclination}"
    if view_set == "11":
        return f"{cardinal_direction}-raised"
    return f"{direction}-raised"


def merge_viewpoints(images: pd.DataFrame, config: LabelMergeConfig) -> pd.DataFrame:
    """Return `images` with the columns `type` and `view` merged as `config` specifies."""
    if config.views == "25" and not config.big_vehicles:
        return images
    big_vehicle_mask = images["type"].isin(BIG_TYPES) & config.big_vehicles
    pairs = zip(images["view"].tolist(), big_vehicle_mask.tolist(), strict=True)
    views = [merge_viewpoint(view, config.views, is_big_vehicle) for view, is_big_vehicle in pairs]
    return images.assign(
        type=images["type"].mask(big_vehicle_mask, BIG_VEHICLE),
        view=pd.Series(views, images.index, str),
    )


def parse_vehicle_type(label: str) -> str:
    """Return the type in a `type-view` label such as "bus rear", or `label` if it is one word."""
    return label.rpartition(" ")[0] or label


def mirror_label(label: str) -> str:
    """Return the label of the horizontally flipped image, by swapping "left" and "right"."""
    opposites = {"left": "right", "right": "left"}
    return re.sub(r"\b(left|right)\b", lambda match: opposites[match[0]], label)
