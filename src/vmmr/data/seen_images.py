"""The images that a model was trained or selected on, so that no score counts them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from vmmr.core.bundle import SEEN_IMAGES_FILENAME, translate_load_errors
from vmmr.core.utils.files import read_json

HASH_DIGITS = 16  # of a file's SHA-256

type ImageId = tuple[str, str]  # the prefix of the file's hash, and the box or ""


@dataclass(frozen=True)
class SeenImages:
    """The content of a bundle's `seen_images.json`."""

    train: frozenset[ImageId] = frozenset()
    validation: frozenset[ImageId] = frozenset()

    @classmethod
    def from_rows(cls, rows: pd.DataFrame) -> Self:
        """Identify `rows` by `sha256` and `box`. Any `split` but `validation` counts as `train`."""
        is_validation = rows["split"] == "validation"
        return cls(
            frozenset(_list_image_ids(rows[~is_validation])),
            frozenset(_list_image_ids(rows[is_validation])),
        )

    @classmethod
    def from_bundle(cls, bundle_directory: Path | None) -> Self:
        """Read a bundle's images. There are none without a bundle, or if it lacks the file."""
        if bundle_directory is None or not (bundle_directory / SEEN_IMAGES_FILENAME).is_file():
            return cls()
        file = bundle_directory / SEEN_IMAGES_FILENAME
        with translate_load_errors(file):
            values = read_json(file)
            train, validation = (
                frozenset((text[:HASH_DIGITS], text[HASH_DIGITS + 1 :]) for text in values[split])
                for split in ("train", "validation")
            )
        return cls(train, validation)

    def to_json(self) -> dict[str, list[str]]:
        """Return the sorted identifiers by split, each as `HASH` or `HASH BOX`."""
        return {
            split: sorted(" ".join(image_id).strip() for image_id in image_ids)
            for split, image_ids in vars(self).items()
        }

    def __or__(self, other: SeenImages) -> SeenImages:
        return SeenImages(self.train | other.train, self.validation | other.validation)


def find_seen_rows(rows: pd.DataFrame, seen_ids: frozenset[ImageId]) -> pd.Series:
    """Return a mask of the `rows` in `seen_ids`. A whole image matches any box in it."""
    seen_hashes = {file_hash for file_hash, _ in seen_ids}
    is_seen = [
        (file_hash, box) in seen_ids or (file_hash, "") in seen_ids
        if box
        else file_hash in seen_hashes
        for file_hash, box in _list_image_ids(rows)
    ]
    return pd.Series(is_seen, rows.index, bool)


def _list_image_ids(rows: pd.DataFrame) -> Iterable[ImageId]:
    hashes = (sha256[:HASH_DIGITS] for sha256 in rows["sha256"])
    return zip(hashes, rows["box"], strict=True)
