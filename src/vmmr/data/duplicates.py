"""Detect duplicate images, including resized and re-encoded ones, without comparing all pairs.

Candidates come from locality-sensitive hashing (LSH). Each image's coarse DCT descriptor is hashed
by the signs of random projections, and sorting by that hash puts similar images close together.
Each image is then compared with a few neighbours in each of several such sorted tables, so the
number of comparisons is linear in the number of images.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vmmr.data.boxes import Box
from vmmr.data.image_record import to_image_records
from vmmr.data.image_signature import COLOUR_GRID_SIZE, THUMBNAIL_SIZE, compute_signatures

Indices = NDArray[np.intp]

LSH_TABLE_COUNT = 16
LSH_HASH_BITS = 64  # so that a hash sorts as one uint64
LSH_NEIGHBOUR_COUNT = 6
COARSE_FREQUENCY_COUNT = 8  # DCT frequencies per axis in the descriptor that selects candidates
MIN_COARSE_COSINE_SIMILARITY = 0.9
MIN_COSINE_SIMILARITY = 0.94
# On a scale of 0 to 255. Different cars in the same pose can have similar descriptors, but they
# differ in the brightness or colour of some region.
MAX_REGION_DIFFERENCE = 8
MIN_DESCRIPTOR_NORM = 8.0  # below this, a thumbnail has too little structure to be matched
# An image's only box also matches duplicates of the whole image if it covers this fraction of it.
MIN_DOMINANT_BOX_FRACTION = 0.2
CHUNK_SIZE = 16_384


def cluster_duplicates(images: pd.DataFrame, image_root: Path) -> Indices:
    """Return a cluster id for each row of `images`, equal for exact and near duplicates.

    Reads the columns `source`, `path`, `sha256` and `box`. Paths are relative to `image_root`.
    """
    # The regions to compare: one for each row, then the whole image of each dominant box.
    row_count = len(images)
    region_to_row = np.concatenate([np.arange(row_count), _find_dominant_boxes(images, image_root)])
    regions = images.iloc[region_to_row][["path", "sha256", "box"]].reset_index(drop=True)
    regions.loc[row_count:, "box"] = ""

    # Regions with identical content share one signature.
    content_ids = regions.groupby(["sha256", "box"]).ngroup().to_numpy()
    _, representative_indices = np.unique(content_ids, return_index=True)
    signatures = _require_signatures(regions.iloc[representative_indices], image_root)
    content_clusters = find_connected_components(len(signatures), *find_similar_pairs(signatures))

    # Link the row of each region to the row of the first region in the same cluster.
    first_regions = find_first_equal_indices(content_clusters[content_ids])
    return find_connected_components(row_count, region_to_row, region_to_row[first_regions])


def find_similar_pairs(signatures: NDArray[np.void]) -> tuple[Indices, Indices]:
    """Return the lower and the higher index of each near-duplicate pair in `signatures`.

    The search is approximate: a large cluster yields only some of its pairs.
    """
    descriptors = np.concatenate(
        [
            _compute_dct_descriptors(chunk["grey"], COARSE_FREQUENCY_COUNT)
            for chunk in _split_into_chunks(signatures)
        ]
    )
    textured_indices = np.flatnonzero(descriptors.any(axis=1))
    descriptors = descriptors[textured_indices]
    rng = np.random.default_rng(0)
    pair_ids = np.empty(0, np.intp)  # lower * len(signatures) + higher
    for _ in range(LSH_TABLE_COUNT):
        projection = rng.standard_normal((COARSE_FREQUENCY_COUNT**2, LSH_HASH_BITS), np.float32)
        hashes = np.packbits(descriptors @ projection > 0, axis=1).view(">u8").ravel()
        order = hashes.argsort(kind="stable")
        sorted_descriptors = descriptors[order]
        sorted_indices = textured_indices[order]
        candidate_ids = []
        for offset in range(1, LSH_NEIGHBOUR_COUNT + 1):
            similarity = _compute_cosine_similarity(
                sorted_descriptors[offset:], sorted_descriptors[:-offset]
            )
            matches = np.flatnonzero(similarity > MIN_COARSE_COSINE_SIMILARITY)
            pairs = (sorted_indices[matches], sorted_indices[matches + offset])
            lower, higher = np.sort(pairs, axis=0)
            candidate_ids.append(lower * len(signatures) + higher)
        new_ids = np.setdiff1d(np.concatenate(candidate_ids), pair_ids, assume_unique=True)
        pair_ids = np.concatenate([pair_ids, _verify_pairs(signatures, new_ids)])
    return np.divmod(pair_ids, len(signatures))


def find_connected_components(node_count: int, first: Indices, second: Indices) -> Indices:
    """Return each node's component id in the undirected graph of edges `(first[i], second[i])`."""
    edges = np.ones(len(first), bool)
    adjacency = coo_array((edges, (first, second)), shape=(node_count, node_count))
    _, component_ids = connected_components(adjacency, directed=False)
    return component_ids.astype(np.intp)


def find_first_equal_indices(values: Indices) -> Indices:
    """Return, for each element of `values`, the index of the first equal element."""
    _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _find_dominant_boxes(images: pd.DataFrame, image_root: Path) -> Indices:
    """Return the indices of the rows whose box is alone in its image and covers enough of it."""
    is_only_row = ~images.duplicated(["source", "path"], keep=False)
    indices = np.flatnonzero((images["box"] != "") & is_only_row)
    rows = images.iloc[indices]
    signatures = _require_signatures(rows.assign(box=""), image_root)
    box_areas = np.array([box.area for box in map(Box.from_text, rows["box"]) if box])
    min_areas = MIN_DOMINANT_BOX_FRACTION * signatures["width"] * signatures["height"]
    return indices[box_areas >= min_areas]


def _require_signatures(rows: pd.DataFrame, image_root: Path) -> NDArray[np.void]:
    """Return the signature of each row. Raises `VmmrError` if any image is unreadable."""
    records = to_image_records(rows, image_root)
    signatures, error_by_key = compute_signatures(records)
    if error_by_key:
        record = next(record for record in records if record.key in error_by_key)
        raise record.create_read_error(error_by_key[record.key])
    return signatures


def _compute_dct_descriptors(
    thumbnails: NDArray[np.uint8], frequency_count: int
) -> NDArray[np.float32]:
    """Map grey thumbnails (N, H, W) to unit vectors (N, frequency_count**2), or zero if flat.

    Each DCT coefficient is weighted by its frequency, so that edges count as much as broad shading.
    """
    basis = dct(np.eye(THUMBNAIL_SIZE, dtype=np.float32), axis=0, norm="ortho")[:frequency_count]
    weights = np.hypot(*np.mgrid[:frequency_count, :frequency_count]).astype(np.float32)
    spectra = basis @ thumbnails.astype(np.float32) @ basis.T * weights
    descriptors = spectra.reshape(-1, frequency_count**2)
    norms = np.linalg.norm(descriptors, axis=1, keepdims=True)
    return descriptors / np.where(norms > MIN_DESCRIPTOR_NORM, norms, np.inf)


def _verify_pairs(signatures: NDArray[np.void], pair_ids: Indices) -> Indices:
    """Return the `pair_ids` whose images agree in every region and in their full descriptors."""
    region_size = THUMBNAIL_SIZE // COLOUR_GRID_SIZE
    region_shape = (-1, COLOUR_GRID_SIZE, region_size, COLOUR_GRID_SIZE, region_size)
    verified_ids = []
    for chunk in _split_into_chunks(pair_ids):
        first, second = (signatures[indices] for indices in np.divmod(chunk, len(signatures)))
        pixel_difference = _compute_absolute_difference(first["grey"], second["grey"])
        luma_difference = pixel_difference.reshape(region_shape).mean(axis=(2, 4))
        chroma_difference = _compute_absolute_difference(first["colour"], second["colour"])
        region_difference = np.maximum(luma_difference, chroma_difference.max(axis=3))
        is_close = region_difference.max(axis=(1, 2), initial=0) < MAX_REGION_DIFFERENCE
        similarity = _compute_cosine_similarity(
            _compute_dct_descriptors(first["grey"][is_close], THUMBNAIL_SIZE),
            _compute_dct_descriptors(second["grey"][is_close], THUMBNAIL_SIZE),
        )
        verified_ids.append(chunk[is_close][similarity > MIN_COSINE_SIMILARITY])
    return np.concatenate(verified_ids)


def _compute_cosine_similarity(
    first: NDArray[np.float32], second: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return the dot product of each pair of rows of two (N, D) arrays of unit vectors."""
    return np.einsum("ij,ij->i", first, second)


def _compute_absolute_difference(
    first: NDArray[np.uint8], second: NDArray[np.uint8]
) -> NDArray[np.int16]:
    difference = first.astype(np.int16) - second
    return np.abs(difference)


def _split_into_chunks(values: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(values, len(values) // CHUNK_SIZE + 1)
