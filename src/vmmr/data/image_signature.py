"""File hashes, and image signatures: the size, the simulated flag and a small thumbnail.

Both are cached, so a rerun hashes only the files that changed and decodes only new content.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vmmr.core.utils.cache import UncachedValue, get_or_compute_values
from vmmr.core.utils.console import iterate_with_progress
from vmmr.core.utils.files import compute_file_fingerprint
from vmmr.core.utils.parallel import map_in_threads
from vmmr.data.image_record import ImageRecord
from vmmr.data.images import (
    DECODING_VERSION,
    UnreadableImageError,
    load_image,
    load_image_with_info,
)

THUMBNAIL_SIZE = 16  # pixels per side
COLOUR_GRID_SIZE = 4  # regions per side
# In pixels. A JPEG that is decoded any smaller shifts by a visible fraction of a thumbnail pixel.
MIN_DECODE_SIZE = 128
# Two writes within this interval may leave a file with the same timestamps.
TIMESTAMP_RESOLUTION_NS = 2 * 10**9

# Existing caches depend on these names, and on the layout of the dtype.
HASH_CACHE_NAME = "hashes"
SIGNATURE_CACHE_NAME = f"glances-{DECODING_VERSION}"
SIGNATURE_DTYPE = np.dtype(
    [
        ("width", "<u4"),
        ("height", "<u4"),
        ("simulated", "?"),
        ("grey", "u1", (THUMBNAIL_SIZE, THUMBNAIL_SIZE)),  # the Y channel
        ("colour", "u1", (COLOUR_GRID_SIZE, COLOUR_GRID_SIZE, 2)),  # the Cb and Cr channels
    ]
)


def compute_file_hashes(directory: Path, paths: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the hex SHA-256 of each of `paths` in `directory`, and the error messages by path.

    The hash of a file that cannot be read is "".
    """
    error_by_path: dict[str, str] = {}
    directory = directory.resolve()
    fingerprints = [
        compute_file_fingerprint(os.path.join(directory, path))  # noqa: PTH118 - pathlib is slower
        for path in paths
    ]
    path_by_fingerprint = dict(zip(fingerprints, paths, strict=True))

    def hash_file(fingerprint: str) -> bytes:
        path = path_by_fingerprint[fingerprint]
        try:
            with (directory / path).open("rb") as stream:
                age_ns = time.time_ns() - os.fstat(stream.fileno()).st_ctime_ns
                digest = hashlib.file_digest(stream, "sha256").digest()
        except OSError as error:
            error_by_path[path] = error.strerror or str(error)
            return UncachedValue()
        return digest if age_ns > TIMESTAMP_RESOLUTION_NS else UncachedValue(digest)

    def hash_files(missing_fingerprints: list[str]) -> Iterator[bytes]:
        results = map_in_threads(hash_file, missing_fingerprints)
        return iterate_with_progress(results, "Hashing", len(missing_fingerprints))

    digests = get_or_compute_values(HASH_CACHE_NAME, fingerprints, hash_files)
    return [digest.hex() for digest in digests], error_by_path


def compute_signatures(records: Sequence[ImageRecord]) -> tuple[NDArray[np.void], dict[str, str]]:
    """Return a `SIGNATURE_DTYPE` array for `records`, and the error messages by `ImageRecord.key`.

    The signature of an image that cannot be decoded is all zeros.
    """
    error_by_key: dict[str, str] = {}
    keys = [record.key for record in records]
    record_by_key = dict(zip(keys, records, strict=True))

    def decode_image(key: str) -> bytes:
        try:
            return _compute_signature(record_by_key[key])
        except UnreadableImageError as error:
            error_by_key[key] = str(error)
            return UncachedValue(SIGNATURE_DTYPE.itemsize)

    def decode_images(missing_keys: list[str]) -> Iterator[bytes]:
        results = map_in_threads(decode_image, missing_keys)
        return iterate_with_progress(results, "Decoding", len(missing_keys))

    signatures = get_or_compute_values(SIGNATURE_CACHE_NAME, keys, decode_images)
    return np.frombuffer(b"".join(signatures), SIGNATURE_DTYPE), error_by_key


def _compute_signature(record: ImageRecord) -> bytes:
    if record.box:
        image = load_image(record.image, MIN_DECODE_SIZE)
        width, height = image.size
        is_simulated = False
    else:
        image, width, height, is_simulated = load_image_with_info(record.file, MIN_DECODE_SIZE)
    size = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    thumbnail = image.resize(size, Image.Resampling.BILINEAR).convert("YCbCr")
    luma = np.asarray(thumbnail)[..., 0]
    chroma = np.asarray(thumbnail.reduce(THUMBNAIL_SIZE // COLOUR_GRID_SIZE))[..., 1:]
    return np.array((width, height, is_simulated, luma, chroma), SIGNATURE_DTYPE).tobytes()
