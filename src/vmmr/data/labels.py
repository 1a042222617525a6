"""Derive each image's label at a taxonomy level, merging different spellings of one name."""

from collections.abc import Iterable

import pandas as pd

from vmmr.core.constants import COMPOSITE_LEVELS, Level
from vmmr.core.project import get_active_taxonomy
from vmmr.core.taxonomy.normalisation import format_display_name, get_spelling_key


def find_unrecognised_rows(images: pd.DataFrame) -> pd.Series:
    """Return a boolean mask of the rows whose `class` is not a known make, type, view or colour."""
    candidates = images[(images["make"] == "") & (images["type"] == "")]
    names = candidates["class"]
    is_unrecognised = pd.Series(True, candidates.index)
    if (candidates[["view", "colour"]] == "").all(axis=None):  # avoids loading the taxonomy
        return is_unrecognised.reindex(images.index, fill_value=False)
    taxonomy = get_active_taxonomy()  # the one that parsed the rows, with the project's aliases
    # These may come from a separate column of the dataset, so check that `class` itself names one.
    for column, parse_value in (("view", taxonomy.parse_view), ("colour", taxonomy.parse_colour)):
        parsed_names = names.map({name: parse_value(name) for name in names.unique()})
        is_unrecognised &= (candidates[column] == "") | (parsed_names != candidates[column])
    return is_unrecognised.reindex(images.index, fill_value=False)


def get_labels(
    images: pd.DataFrame, level: Level, preferred_spellings: Iterable[str] = ()
) -> pd.Series:
    """Return each row's label at `level`, or "" if its annotation does not specify one.

    Labels that normalise to the same key get one spelling: the first in `preferred_spellings`, or
    else the first in sorted order. An unrecognised name is a separate class at every level, since
    there is no evidence for merging it. At level "class", the names are returned unchanged.
    """
    if level == "class":
        return images["class"]
    if level in COMPOSITE_LEVELS:
        columns, join_fields = COMPOSITE_LEVELS[level]
        column_values = (images[column].tolist() for column in columns)
        labels = pd.Series(list(map(join_fields, *column_values, strict=True)), images.index, str)
    else:
        labels = images[level]

    is_unrecognised = find_unrecognised_rows(images)
    display_names = {
        name: format_display_name(name) for name in images.loc[is_unrecognised, "class"].unique()
    }
    labels = labels.mask(is_unrecognised & (labels == ""), images["class"].map(display_names))

    unique_labels = sorted(labels.unique())
    spelling_by_key: dict[str, str] = {}
    for label in (*preferred_spellings, *unique_labels):
        spelling_by_key.setdefault(get_spelling_key(label), label)
    return labels.map({label: spelling_by_key[get_spelling_key(label)] for label in unique_labels})


def count_classes(images: pd.DataFrame, level: Level) -> dict[str, int]:
    """Return the image count of each label at `level`, sorted by label. Skip unlabelled rows."""
    counts = get_labels(images, level).value_counts().sort_index()
    return {label: int(count) for label, count in counts.items() if label}


def find_default_level(images: pd.DataFrame) -> Level | None:
    """Return the first of make, type, colour and view at which any of `images` has a label."""
    levels: tuple[Level, ...] = ("make", "type", "colour", "view")
    return next((level for level in levels if (get_labels(images, level) != "").any()), None)
