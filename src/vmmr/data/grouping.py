"""Merge the groups of one dataset that belong to the same vehicle."""

from pathlib import Path

import numpy as np
import pandas as pd

from vmmr.data.duplicates import (
    Indices,
    cluster_duplicates,
    find_connected_components,
    find_first_equal_indices,
)
from vmmr.data.related_images import find_related_pairs
from vmmr.data.vehicle_ids import normalise_identifier


def merge_related_groups(images: pd.DataFrame, image_root: Path) -> pd.DataFrame:
    """Return the columns `group` and `group_reason` for the valid scan rows `images`.

    Groups are merged if their identifiers are spellings of each other, if they share a `plate`, or
    if they have related images. A merged group takes the name of its first row, so that appending
    frames does not change its split.
    """
    has_identifier = (images["group_reason"] == "identifier").to_numpy()
    identifiers = images["group"][has_identifier]
    keys = identifiers.map({name: normalise_identifier(name) for name in identifiers.unique()})
    edges = [
        _link_equal_values(images["group"].mask(has_identifier, keys)),
        _link_equal_values(images["plate"]),
    ]
    # A dataset's identifiers are authoritative, and renders of one pose resemble each other.
    searched_indices = np.flatnonzero(~has_identifier & ~images["simulated"].to_numpy(bool))
    first, second = (
        searched_indices[indices]
        for indices in find_related_pairs(images.iloc[searched_indices], image_root)
    )
    first, second = _drop_duplicate_pairs(images, first, second, image_root)
    edges.append((first, second))

    component_ids = find_connected_components(
        len(images), *(np.concatenate(indices) for indices in zip(*edges, strict=True))
    )
    groups = images["group"].to_numpy()
    is_related = np.isin(component_ids, component_ids[first[groups[first] != groups[second]]])
    return pd.DataFrame(
        {
            "group": groups[find_first_equal_indices(component_ids)],
            "group_reason": images["group_reason"].mask(is_related, "similar content"),
        },
        images.index,
    )


def count_grouped_images(images: pd.DataFrame) -> dict[str, int]:
    """Count, by `group_reason`, the rows of one dataset that share their group with another row."""
    reasons = images.loc[images.duplicated("group", keep=False), "group_reason"]
    counts = reasons.replace("", "same image").value_counts()
    return {reason: int(count) for reason, count in counts.items()}


def format_grouped_images(counts: dict[str, int]) -> str:
    """Format the result of `count_grouped_images`, as in `12 by identifier, 2 by file name`."""
    return ", ".join(f"{count} by {reason}" for reason, count in counts.items())


def _link_equal_values(values: pd.Series) -> tuple[Indices, Indices]:
    """Return edges from each row with a non-empty value to the first row with that value."""
    indices = np.flatnonzero(values != "")
    return indices, indices[find_first_equal_indices(pd.factorize(values.iloc[indices])[0])]


def _drop_duplicate_pairs(
    images: pd.DataFrame, first: Indices, second: Indices, image_root: Path
) -> tuple[Indices, Indices]:
    """Leave plain duplicates to `assign_splits`, which never moves them out of training."""
    indices, inverse = np.unique([first, second], return_inverse=True)
    if not len(indices):
        return first, second
    first_clusters, second_clusters = cluster_duplicates(images.iloc[indices], image_root)[inverse]
    component_ids = find_connected_components(len(images), first, second)[first]
    is_kept = np.isin(component_ids, component_ids[first_clusters != second_clusters])
    return first[is_kept], second[is_kept]
