"""Find mirrored, shifted, rotated and re-cropped copies of an image, and consecutive frames.

Colour histograms, which such changes barely affect, select a few candidates for each image. Each
candidate is then verified by aligning the two thumbnails. The search is limited to blocks of one
class, so its time is linear and its memory constant in the number of images.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from vmmr.core.utils.cache import UncachedValue, get_or_compute_values
from vmmr.core.utils.console import iterate_with_progress
from vmmr.core.utils.files import compute_digest
from vmmr.core.utils.parallel import map_in_threads
from vmmr.data.alignment import THUMBNAIL_SIZE, compute_aligned_differences
from vmmr.data.duplicates import Indices
from vmmr.data.image_record import ImageRecord, to_image_records
from vmmr.data.images import DECODING_VERSION, UnreadableImageError, load_image

BLOCK_SIZE = 4096  # images of one class that are searched together
CANDIDATE_COUNT = 4  # the most similar histograms, in addition to the next file by name
MIN_HISTOGRAM_SIMILARITY = 0.9
MAX_REGION_DIFFERENCE = 0.14  # as `compute_aligned_differences` measures it
MIN_CONTRAST = 6  # the standard deviation of grey levels that an image needs to be matched
PAIRS_PER_BATCH = 128
HISTOGRAM_MARGIN = 6  # thumbnail pixels; a copy's border may be cropped off or filled in
LUMA_BIN_EDGES = np.arange(32, 256, 32)
CHROMA_BIN_EDGES = np.array([112, 124, 132, 144])
BIN_COUNTS = (len(LUMA_BIN_EDGES) + 1, len(CHROMA_BIN_EDGES) + 1, len(CHROMA_BIN_EDGES) + 1)
THUMBNAIL_DTYPE = np.dtype(
    [("grey", "u1", (THUMBNAIL_SIZE, THUMBNAIL_SIZE)), ("histogram", "<u2", np.prod(BIN_COUNTS))]
)
THUMBNAIL_CACHE_NAME = f"thumbnails-{DECODING_VERSION}"
PAIR_CACHE_NAME = f"related-{DECODING_VERSION}"
SEARCH_VERSION = b"1"  # part of the cache key; increment it when a change affects the pairs


def find_related_pairs(images: pd.DataFrame, image_root: Path) -> tuple[Indices, Indices]:
    """Return the positions in `images` of the pairs that show the same scene.

    Reads the columns `class`, `path`, `sha256` and `box`. Only rows of one `class` are compared.
    """
    blocks = [
        indices[start : start + BLOCK_SIZE + 1]  # the overlap keeps a sequence of frames connected
        for indices in images.groupby("class").indices.values()
        for start in range(0, len(indices) - 1, BLOCK_SIZE)
    ]

    def search_block(indices: Indices) -> Indices:
        records = to_image_records(images.iloc[indices], image_root)
        key = compute_digest([SEARCH_VERSION, *(record.cache_key.encode() for record in records)])
        (pair_bytes,) = get_or_compute_values(
            PAIR_CACHE_NAME,
            [key],
            lambda _: [_find_pairs_in_block(_load_thumbnails(records)).astype("<u4").tobytes()],
        )
        return indices[np.frombuffer(pair_bytes, "<u4").reshape(-1, 2)]

    pairs = [np.empty((0, 2), np.intp)]
    pairs += map(search_block, iterate_with_progress(blocks, "Finding related images"))
    first, second = np.concatenate(pairs).T
    return first, second


def _find_pairs_in_block(thumbnails: NDArray[np.void]) -> Indices:
    """Return the index pairs (P, 2) of the related `thumbnails`."""
    grey = thumbnails["grey"]
    histograms = np.sqrt(thumbnails["histogram"], dtype=np.float32)
    histograms /= np.linalg.norm(histograms, axis=1, keepdims=True).clip(1)
    histograms[grey.std(axis=(1, 2), dtype=np.float32) < MIN_CONTRAST] = 0
    similarities = histograms @ histograms.T  # Bhattacharyya coefficients
    np.fill_diagonal(similarities, 0)

    indices = np.arange(len(thumbnails))
    neighbour_count = min(CANDIDATE_COUNT, len(thumbnails) - 1)
    neighbours = np.argpartition(-similarities, neighbour_count)[:, :neighbour_count]
    neighbours = np.column_stack([neighbours, np.roll(indices, -1)])
    pairs = np.column_stack([indices.repeat(neighbour_count + 1), neighbours.ravel()])
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    pairs = pairs[similarities[pairs[:, 0], pairs[:, 1]] > MIN_HISTOGRAM_SIMILARITY]

    def verify_pairs(batch: Indices) -> Indices:
        differences = compute_aligned_differences(grey[batch[:, 0]], grey[batch[:, 1]])
        return batch[differences < MAX_REGION_DIFFERENCE]

    batches = np.array_split(pairs, len(pairs) // PAIRS_PER_BATCH + 1)
    return np.concatenate(list(map_in_threads(verify_pairs, batches)))


def _load_thumbnails(records: Sequence[ImageRecord]) -> NDArray[np.void]:
    record_by_key = {record.cache_key: record for record in records}

    def compute_thumbnails(missing_keys: list[str]) -> Iterator[bytes]:
        return map_in_threads(_compute_thumbnail, map(record_by_key.__getitem__, missing_keys))

    keys = [record.cache_key for record in records]
    values = get_or_compute_values(THUMBNAIL_CACHE_NAME, keys, compute_thumbnails)
    return np.frombuffer(b"".join(values), THUMBNAIL_DTYPE)


def _compute_thumbnail(record: ImageRecord) -> bytes:
    with suppress(UnreadableImageError):
        image = load_image(record.image, min_size=2 * THUMBNAIL_SIZE)
        resized_image = image.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BILINEAR)
        pixels = np.asarray(resized_image.convert("YCbCr"))
        centre = pixels[HISTOGRAM_MARGIN:-HISTOGRAM_MARGIN, HISTOGRAM_MARGIN:-HISTOGRAM_MARGIN]
        bins = [
            edges.searchsorted(centre[..., channel].ravel())
            for channel, edges in enumerate((LUMA_BIN_EDGES, CHROMA_BIN_EDGES, CHROMA_BIN_EDGES))
        ]
        histogram = np.bincount(
            np.ravel_multi_index(bins, BIN_COUNTS), minlength=np.prod(BIN_COUNTS)
        )
        return np.array((pixels[..., 0], histogram), THUMBNAIL_DTYPE).tobytes()
    return UncachedValue(THUMBNAIL_DTYPE.itemsize)  # blank, so it matches nothing
