"""The decoded images and class targets that a network is trained on."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from vmmr.core.utils.files import compute_digest
from vmmr.core.utils.parallel import map_in_threads
from vmmr.data.image_record import to_image_records
from vmmr.data.pixel_cache import CachedPixels

PREFETCH_BATCH_COUNT = 3


@dataclass(frozen=True)
class TrainingDataset:
    """N resized images in the pixel cache, with their targets and their split."""

    pixels: CachedPixels  # uint8, (N, H, W, 3)
    targets: NDArray[np.int64]  # (N,)
    train_indices: NDArray[np.intp]
    validation_indices: NDArray[np.intp]
    content_hash: str  # of the images, in order

    @classmethod
    def from_rows(
        cls, rows: pd.DataFrame, targets: NDArray[np.int64], image_size: int, image_root: Path
    ) -> Self:
        """Decode the images of `rows` into the pixel cache, and divide them by `split`."""
        records = to_image_records(rows, image_root)
        return cls(
            pixels=CachedPixels.from_records(records, image_size),
            targets=targets,
            train_indices=np.flatnonzero(rows["split"] == "train"),
            validation_indices=np.flatnonzero(rows["split"] == "validation"),
            content_hash=compute_digest(record.cache_key.encode() for record in records),
        )

    def iterate_batches(
        self, batches: Iterable[NDArray[np.intp]], device: torch.device
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield uint8 pixels (B, 3, H, W) and targets (B,) on `device` for each array of indices.

        Reads are prefetched in threads and CUDA transfers are asynchronous, to keep a GPU busy.
        """
        is_cuda = device.type == "cuda"

        def read_batch(indices: NDArray[np.intp]) -> tuple[Tensor, Tensor]:
            pixels = torch.from_numpy(self.pixels[indices]).permute(0, 3, 1, 2)
            return pixels, torch.from_numpy(self.targets[indices])

        def move_to_device(tensor: Tensor) -> Tensor:
            return (tensor.pin_memory() if is_cuda else tensor).to(device, non_blocking=is_cuda)

        for pixels, targets in map_in_threads(read_batch, batches, PREFETCH_BATCH_COUNT):
            yield move_to_device(pixels), move_to_device(targets)
