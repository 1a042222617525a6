"""Convert labelled manifest rows to HOG features and subclass targets."""

from dataclasses import dataclass
from itertools import batched, compress
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from vmmr.core.constants import Level
from vmmr.core.crop import ResizeConfig
from vmmr.core.utils.console import iterate_with_progress
from vmmr.core.utils.parallel import map_in_threads
from vmmr.data.image_record import load_record_pixels, to_image_records
from vmmr.data.images import Pixels
from vmmr.data.viewpoints import mirror_label
from vmmr.models.boosting.augmentation import (
    HOG_IMAGE_HEIGHT,
    HOG_IMAGE_WIDTH,
    create_grey_augmentations,
)
from vmmr.models.boosting.ensemble import Array
from vmmr.models.boosting.hog import count_hog_features, hog

FEATURE_COUNT = count_hog_features(HOG_IMAGE_HEIGHT, HOG_IMAGE_WIDTH)
SAMPLES_PER_TASK = 32  # the largest batch for which `hog` does not start threads


@dataclass(frozen=True)
class SubclassIndex:
    """The subclasses of a training set, which are the outputs of the boosted classifiers.

    At the level "type", each viewpoint of a class is a subclass, because viewpoints differ too much
    to share one linear function. At other levels, each class has one subclass.
    """

    row_to_subclass: Array  # the subclass index of each row
    subclass_to_class: Array  # the class index of each subclass
    vehicle_types: Array  # the vehicle type of each subclass
    mirror_indices: (
        Array  # the subclass that each becomes under a horizontal flip, or -1 if there is none
    )

    @property
    def subclass_count(self) -> int:
        """The number of subclasses."""
        return len(self.subclass_to_class)

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, level: Level, classes: list[str]) -> Self:
        """Index the subclasses that occur in the training split of `rows`.

        Reads the columns `label`, `view`, `type` and `split`.
        """
        views = rows["view"] if level == "type" else [""] * len(rows)
        row_keys = list(zip(rows["label"], views, strict=True))
        subclasses = sorted(set(compress(row_keys, rows["split"] == "train")))
        index_by_key = {key: index for index, key in enumerate(subclasses)}
        # A validation row whose viewpoint has no training image uses any subclass of its class.
        fallback_by_label = {label: index for (label, _), index in index_by_key.items()}
        type_by_label = dict(zip(rows["label"], rows["type"], strict=True))
        mirrored_keys = [(mirror_label(label), mirror_label(view)) for label, view in subclasses]
        return cls(
            np.array([index_by_key.get(key, fallback_by_label[key[0]]) for key in row_keys]),
            np.array([classes.index(label) for label, _ in subclasses]),
            np.array([type_by_label[label] for label, _ in subclasses]),
            np.array([index_by_key.get(key, -1) for key in mirrored_keys]),
        )


def compute_hog_features(
    rows: pd.DataFrame, flip_masks: Array, resize_config: ResizeConfig, image_root: Path, seed: int
) -> Array:
    """Return the HOG features of augmentations of each row's image, of shape (N, A, F).

    `flip_masks` has shape (N, A), and selects which of the A augmentations of each row are flipped
    horizontally. The random warps depend only on `seed` and the row's index.
    """
    features = np.empty((*flip_masks.shape, FEATURE_COUNT), np.float32)

    def fill_batch(batch: tuple[tuple[int, Pixels], ...]) -> None:
        row_indices = [index for index, _ in batch]
        grey_images = [
            create_grey_augmentations(
                image, flip_masks[index], np.random.default_rng([seed, index])
            )
            for index, image in batch
        ]
        batch_features = hog(np.concatenate(grey_images))
        features[row_indices] = batch_features.reshape(len(batch), -1, FEATURE_COUNT)

    records = to_image_records(rows, image_root)
    images = iterate_with_progress(
        load_record_pixels(records, resize_config), "Computing HOG features", len(rows)
    )
    images_per_task = max(SAMPLES_PER_TASK // flip_masks.shape[1], 1)
    batches = batched(enumerate(images), images_per_task, strict=False)
    for _ in map_in_threads(fill_batch, batches, buffer_size=16):
        pass
    return features
