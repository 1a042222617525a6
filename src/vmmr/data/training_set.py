"""Select, limit, store and summarise the rows that one experiment trains on."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from vmmr.core.bundle import TrainingData
from vmmr.core.errors import VmmrError
from vmmr.core.utils.files import compute_digest, write_atomically

TRAINING_SET_COLUMNS = [
    "source",
    "path",
    "sha256",
    "box",
    "group",
    "label",
    "class",
    "model",
    "type",
    "view",
    "split",
    "simulated",
]
VALIDATION_LIMIT_FRACTION = 0.25  # of `max_images`


def select_training_set(
    images: pd.DataFrame, subject: str, hint: str, *, is_open_set: bool = False
) -> pd.DataFrame:
    """Return the train and validation rows of every `label` that has a training image.

    The rows are sorted by content, so that renaming files does not change the model. Raises
    `VmmrError` if there is no class, or only one and not `is_open_set`. Its message starts with
    `subject` and ends with `hint`.
    """
    classes = sorted(set(images.loc[images["split"] == "train", "label"]) - {""})
    min_class_count = 1 if is_open_set else 2
    if len(classes) < min_class_count:
        class_summary = f"only one class ({classes[0]})" if classes else "no class"
        raise VmmrError(
            f"{subject} has training images of {class_summary}, but needs at least "
            f"{min_class_count}. {hint}"
        )
    is_selected = images["split"].isin(["train", "validation"]) & images["label"].isin(classes)
    rows = images.loc[is_selected, TRAINING_SET_COLUMNS]
    return rows.sort_values(["sha256", "box", "label", "path"]).reset_index(drop=True)


def keep_largest_classes(
    images: pd.DataFrame, sources: list[str], max_classes: int
) -> pd.DataFrame:
    """Keep the `max_classes` classes with the most training images in each of `sources`.

    Rows of other sources are all kept. Classes are the datasets' `class` names, not the labels at
    a level, so that experiments at different levels get the same images.
    """
    is_limited = images["source"].isin(sources)
    training_rows = images[is_limited & (images["split"] == "train")]
    class_sizes = training_rows.groupby(["source", "class"]).size()
    class_sizes = class_sizes.sort_values(ascending=False, kind="stable")
    largest_classes = class_sizes.groupby("source").head(max_classes).index
    is_largest = pd.MultiIndex.from_frame(images[["source", "class"]]).isin(largest_classes)
    return images[is_largest | ~is_limited]


def subsample_images(images: pd.DataFrame, max_images: int) -> pd.DataFrame:
    """Keep about `max_images` of the `selected` rows in each split of each source.

    The limit of a validation split is `VALIDATION_LIMIT_FRACTION` of that. Each `label` keeps its
    proportion of the split, and at least one image. The other rows are reduced by the same factor,
    so that accuracy on all images stays unbiased.
    """
    selected_rows = images[images["selected"]].sort_values(["sha256", "box"], kind="stable")
    rows_by_split = selected_rows.groupby(["source", "split"])
    rows_by_class = selected_rows.groupby(["source", "split", "label"])
    is_validation = selected_rows["split"] == "validation"
    split_limits = np.where(is_validation, VALIDATION_LIMIT_FRACTION * max_images, max_images)
    class_sizes = rows_by_class["label"].transform("size")
    split_sizes = rows_by_split["label"].transform("size")
    class_limits = (class_sizes * split_limits / split_sizes).round().clip(lower=1)
    is_dropped = rows_by_class.cumcount() >= class_limits

    split_keys = [images["source"], images["split"]]
    dropped_fractions = (
        is_dropped.astype(float).reindex(images.index).groupby(split_keys).transform("mean")
    )
    other_rows = images[~images["selected"]].sort_values(["sha256", "box"], kind="stable")
    other_quantiles = other_rows.groupby(["source", "split"])["sha256"].rank("first", pct=True)
    is_other_dropped = other_quantiles > 1 - dropped_fractions[other_rows.index]
    return images.drop([*selected_rows.index[is_dropped], *other_rows.index[is_other_dropped]])


def write_training_set(file: Path, rows: pd.DataFrame) -> None:
    """Write `rows` to `file` atomically, as JSON Lines.

    Parquet is unsuitable: its bytes change with the library version, so DVC would retrain every
    model after an upgrade.
    """
    with write_atomically(file) as temporary_path:
        rows.to_json(temporary_path, orient="records", lines=True)


def read_training_set(file: Path) -> pd.DataFrame:
    """Read the rows that `write_training_set` wrote, without converting numeric strings."""
    return pd.read_json(file, lines=True, dtype=False)


def summarise_training_data(rows: pd.DataFrame) -> TrainingData:
    """Summarise a training set for a bundle's metadata. `images` counts only the train split."""
    return TrainingData(
        hash=compute_content_hash(rows),
        images=int((rows["split"] == "train").sum()),
        sources=sorted(rows["source"].unique()),
        simulated=bool(rows["simulated"].any()),
    )


def compute_content_hash(images: pd.DataFrame, label_columns: tuple[str, ...] = ("label",)) -> str:
    """Hash `sha256`, `box`, `split` and `label_columns`, ignoring file names and row order."""
    rows = images[["sha256", "box", "split", *label_columns]].itertuples(index=False)
    return compute_digest(sorted("\0".join(row).encode() for row in rows))


def validate_not_mixed(simulated_by_subject: Mapping[str, bool]) -> None:
    """Raise `VmmrError` if some subjects are simulated and others are real.

    Each key of `simulated_by_subject` describes an image or a model, for the error message.
    """
    subjects = {is_simulated: subject for subject, is_simulated in simulated_by_subject.items()}
    if len(subjects) > 1:
        raise VmmrError(
            f"Cannot mix simulated and real data: {subjects[True]} is simulated, but "
            f"{subjects[False]} is real. Leave out one of them."
        )


def validate_images_not_mixed(images: pd.DataFrame) -> None:
    """Apply `validate_not_mixed` to rows with the columns `source`, `path` and `simulated`."""
    examples = images.drop_duplicates("simulated").itertuples()
    validate_not_mixed({f"{row.path} in {row.source}": row.simulated for row in examples})
