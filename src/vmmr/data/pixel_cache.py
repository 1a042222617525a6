"""A memory-mapped cache of decoded images, shared by all experiments and projects.

Each image size has two append-only files of fixed-length slots: `planes` holds the pixels, and
`keys` identifies the image in the same slot.
"""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from vmmr.core.crop import ResizeConfig
from vmmr.core.errors import VmmrError
from vmmr.core.utils.cache import get_cache_directory
from vmmr.core.utils.console import iterate_with_progress
from vmmr.data.image_record import ImageRecord, load_record_pixels
from vmmr.data.images import DECODING_VERSION, Pixels

KEY_BYTES = 16


@dataclass(frozen=True)
class CachedPixels:
    """The square images of a dataset, read on demand so that they need not fit in memory."""

    planes: Pixels  # (slot_count, 3, H, W): augmentation is fastest on channels-first memory
    slots: NDArray[np.intp]  # each record's index into `planes`

    def __getitem__(self, indices: NDArray[np.intp]) -> Pixels:
        """Return the images of the records at `indices`, with the shape (N, H, W, 3)."""
        return self.planes.take(self.slots[indices], axis=0).transpose(0, 2, 3, 1)

    @classmethod
    def from_records(cls, records: Sequence[ImageRecord], image_size: int) -> Self:
        """Open the cache for `image_size` pixels per side, and add the `records` that it lacks.

        Raises `VmmrError` if the disk has too little free space, or an image is unreadable.
        """
        directory = get_cache_directory() / f"pixels/{DECODING_VERSION}-{image_size}"
        directory.mkdir(parents=True, exist_ok=True)
        keys = [
            hashlib.sha256(record.cache_key.encode()).digest()[:KEY_BYTES] for record in records
        ]
        record_by_key = dict(zip(keys, records, strict=True))
        with FileLock(directory / "lock"):
            slot_by_key = _append_missing_images(directory, record_by_key, image_size)
            shape = (len(slot_by_key), 3, image_size, image_size)
            planes = np.memmap(directory / "planes", np.uint8, "r", shape=shape)
        return cls(np.asarray(planes), np.array([slot_by_key[key] for key in keys]))


def _append_missing_images(
    directory: Path, record_by_key: dict[bytes, ImageRecord], image_size: int
) -> dict[bytes, int]:
    """Decode and append the records that are not cached, and return the slot of every cached key.

    A slot is valid only if it is complete in both files. An interrupted write or a deleted file
    therefore only causes images to be decoded again.
    """
    image_bytes = 3 * image_size**2
    with (
        (directory / "keys").open("a+b") as keys_file,
        (directory / "planes").open("ab") as planes_file,
    ):
        slot_count = min(keys_file.tell() // KEY_BYTES, planes_file.tell() // image_bytes)
        keys_file.truncate(slot_count * KEY_BYTES)
        planes_file.truncate(slot_count * image_bytes)
        keys_file.seek(0)
        slot_by_key = {keys_file.read(KEY_BYTES): slot for slot in range(slot_count)}
        missing_keys = [key for key in record_by_key if key not in slot_by_key]
        if not missing_keys:
            return slot_by_key

        required_bytes = len(missing_keys) * image_bytes
        if required_bytes > shutil.disk_usage(directory).free:
            raise VmmrError(
                f"Decoding {len(missing_keys)} images needs {required_bytes / 1e9:.1f} GB in "
                f"{directory}. Free that much space, or set VMMR_CACHE to a directory on a larger "
                "disk."
            )
        missing_records = [record_by_key[key] for key in missing_keys]
        images = load_record_pixels(missing_records, ResizeConfig(image_size, image_size))
        images = iterate_with_progress(images, "Decoding", len(missing_keys))
        for key, pixels in zip(missing_keys, images, strict=True):
            planes_file.write(pixels.transpose(2, 0, 1).tobytes())
            keys_file.write(key)
            slot_by_key[key] = len(slot_by_key)
    return slot_by_key
