"""Assign train, validation and test splits that keep groups and duplicates together.

A group holds the images of one vehicle. The column `picture` is the duplicate cluster id.
"""

import hashlib

import numpy as np
import pandas as pd

from vmmr.core.config.params import SplitConfig
from vmmr.data.duplicates import Indices, find_connected_components, find_first_equal_indices
from vmmr.data.schemas import SmallClass

EXTERNAL_SPLIT = "external"
SCORED_SPLITS = ("test", EXTERNAL_SPLIT)
SPLIT_ORDER = ("train", "validation", "test")  # in the order in which a model uses them
_SPLIT_BY_RANK = dict(enumerate(SPLIT_ORDER))
_RANK_BY_SPLIT = {split: rank for rank, split in _SPLIT_BY_RANK.items()}
_RANK_BY_SPLIT[EXTERNAL_SPLIT] = _RANK_BY_SPLIT["test"]


def draw_split(group: str, predefined_split: str, config: SplitConfig) -> str:
    """Return the split of `group` from a hash of it and `config.seed`, independent of other groups.

    `predefined_split` is the split that the dataset assigns, or "". It is kept, except that a
    predefined training split also supplies the validation split.
    """
    if predefined_split not in ("", "train"):
        return predefined_split
    digest = hashlib.sha256(f"{config.seed}:{group}".encode()).digest()
    uniform_value = int.from_bytes(digest[:8]) / 2**64
    if uniform_value >= 1 - config.validation:
        return "validation"
    return "test" if uniform_value < config.test and not predefined_split else "train"


def assign_splits(images: pd.DataFrame, config: SplitConfig) -> pd.DataFrame:
    """Return `images` with `split` and `group` updated. Also reads `source` and `picture`.

    Groups of one source that share a duplicate are merged. They take the name that sorts first,
    and the earliest of their splits, so a new image can move others into training but never out of
    it. Rows with a predefined held-out split keep that split.
    """
    pairs = zip(images["group"].tolist(), images["split"].tolist(), strict=True)
    splits = [draw_split(group, predefined_split, config) for group, predefined_split in pairs]
    drawn_splits = pd.Series(splits, images.index, dtype=str)

    component_ids = _link_rows(images, ["source"])
    earliest_ranks = drawn_splits.map(_RANK_BY_SPLIT).groupby(component_ids).transform("min")
    group_codes, group_names = pd.factorize(images["group"], sort=True)
    merged_groups = group_names[pd.Series(group_codes).groupby(component_ids).transform("min")]

    is_assignable = images["split"].isin(["", "train"])
    final_splits = earliest_ranks.map(_SPLIT_BY_RANK).where(is_assignable, drawn_splits)
    return images.assign(split=final_splits, group=merged_groups)


def find_leaked_rows(images: pd.DataFrame) -> pd.Series:
    """Return a boolean mask of the held-out rows that would bias a model's metrics upwards.

    A row has leaked if a chain of groups, plates and duplicates links it to an earlier split.
    """
    ranks = images["split"].map(_RANK_BY_SPLIT)
    earliest_ranks = ranks.groupby(_link_rows(images, [])).transform("min")
    # External rows must not link the rows of the sources to each other: adding an external dataset
    # would then change the sources' rows, and retrain their models.
    is_source = images["split"] != EXTERNAL_SPLIT
    source_component_ids = _link_rows(images[is_source], [])
    earliest_ranks[is_source] = ranks[is_source].groupby(source_component_ids).transform("min")
    return ranks > earliest_ranks


def find_small_classes(images: pd.DataFrame) -> list[SmallClass]:
    """Return each source's classes, by `label`, that have no image in its train or test split."""
    rows = images[(images["split"] != EXTERNAL_SPLIT) & (images["label"] != "")]
    rows = rows.assign(train=rows["split"] == "train", test=rows["split"] == "test")
    rows_by_class = rows.groupby(["source", "label"])
    classes = rows_by_class["group"].agg(images="size", groups="nunique")
    is_present = rows_by_class[["train", "test"]].any()
    classes["missing_from"] = np.where(is_present["train"], "test", "train")
    small_classes = classes[~is_present.all(axis="columns")].reset_index()
    return small_classes.rename(columns={"label": "class"}).to_dict("records")


def _link_rows(images: pd.DataFrame, scope_columns: list[str]) -> Indices:
    """Return each row's connected component, linking equal groups, plates or duplicates.

    Plates and duplicates are linked only between rows that are equal in `scope_columns`.
    """
    row_indices = np.arange(len(images))
    plate_ids = np.where(images["plate"] == "", -1 - row_indices, pd.factorize(images["plate"])[0])
    linked_indices = [
        find_first_equal_indices(
            images.assign(plate=plate_ids).groupby(columns).ngroup().to_numpy()
        )
        for columns in (["source", "group"], [*scope_columns, "picture"], [*scope_columns, "plate"])
    ]
    return find_connected_components(
        len(images), np.tile(row_indices, len(linked_indices)), np.concatenate(linked_indices)
    )
