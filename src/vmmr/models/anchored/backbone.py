"""A frozen backbone whose weights and per-image features are cached on disk."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vmmr.core.bundle import (
    WEIGHTS_FILENAME,
    BackboneMetadata,
    Preprocessing,
    translate_load_errors,
)
from vmmr.core.config.recipes import is_vision_language
from vmmr.core.config.schema import StrictModel
from vmmr.core.utils.cache import Vector, are_cached, get_cache_directory, get_or_compute_vectors
from vmmr.core.utils.console import iterate_with_progress, log_info
from vmmr.core.utils.files import compute_digest, read_json, write_atomically, write_json
from vmmr.data.image_record import ImageRecord, load_record_pixels
from vmmr.data.images import DECODING_VERSION
from vmmr.models.network.device import select_device, select_dtype
from vmmr.models.network.int8 import can_use_int8, get_quantisation_key
from vmmr.models.network.model import Network
from vmmr.models.network.serialisation import serialise_tensors

BATCH_SIZE = 64
DESCRIPTION_FILENAME = "backbone.json"


class BackboneDescription(StrictModel):
    """The content of `backbone.json`, which is cached beside a backbone's weights."""

    backbone: BackboneMetadata
    preprocessing: Preprocessing


@dataclass(frozen=True)
class FrozenBackbone:
    """A feature extractor. Its network is built lazily, so cached features do not need it."""

    metadata: BackboneMetadata
    preprocessing: Preprocessing
    weights: bytes = field(repr=False)  # safetensors, in memory because fine-tuning replaces them
    weights_file: Path  # named in error messages

    @classmethod
    def from_file(
        cls, weights_file: Path, metadata: BackboneMetadata, preprocessing: Preprocessing
    ) -> Self:
        """Read the backbone's weights from the safetensors file `weights_file`."""
        return cls(metadata, preprocessing, weights_file.read_bytes(), weights_file)

    @classmethod
    def from_pretrained(cls, name: str, image_size: int | None) -> Self:
        """Load a timm or Hugging Face backbone from the cache, and download it on a cache miss."""
        cache_key = compute_digest([compute_source_key(name), str(image_size).encode()])
        cache_directory = get_cache_directory() / "backbones" / cache_key
        weights_file = cache_directory / WEIGHTS_FILENAME
        if not (description := _read_cached_description(cache_directory)):
            log_info(f"Fetching the backbone {name} into the cache that all projects share.")
            network = _load_pretrained_network(name, image_size)
            description = BackboneDescription(
                backbone=network.backbone, preprocessing=network.preprocessing
            )
            with write_atomically(weights_file) as temporary_path:
                temporary_path.write_bytes(serialise_tensors(network.model.state_dict(), half=True))
            write_json(cache_directory / DESCRIPTION_FILENAME, description.model_dump())
        return cls.from_file(weights_file, description.backbone, description.preprocessing)

    @cached_property
    def network(self) -> Network:
        """The backbone as a `Network` without a classification head."""
        with translate_load_errors(self.weights_file):
            return Network.from_bytes(
                self.weights, self.metadata, self.preprocessing, class_count=0
            )

    def compute_features(self, records: Sequence[ImageRecord]) -> Tensor:
        """Return L2-normalised features (N, D) for `records`, computing only the uncached ones."""
        keys = [record.cache_key for record in records]
        records_by_key = dict(zip(keys, records, strict=True))

        def compute_missing_features(missing_keys: list[str]) -> Iterator[Vector]:
            network = self.network
            missing_records = [records_by_key[key] for key in missing_keys]
            images = load_record_pixels(missing_records, self.preprocessing.resize_config)
            images = iterate_with_progress(images, "Computing features", len(missing_keys))
            for batch in batched(images, BATCH_SIZE, strict=False):
                yield from network.compute_features(np.stack(batch)).numpy()

        features = get_or_compute_vectors(self._cache_name, keys, compute_missing_features)
        return torch.from_numpy(features)

    def has_cached_features(self, records: Sequence[ImageRecord]) -> list[bool]:
        """Return, for each of `records`, whether its features are in the cache."""
        return are_cached(self._cache_name, [record.cache_key for record in records])

    @cached_property
    def _cache_name(self) -> str:
        """The feature cache's name: a hash of everything but the image that features depend on.

        It covers the weights themselves, so backbones with equal metadata never share features.
        Any change to the hashed text invalidates every user's cache.
        """
        device = select_device()
        precision = (select_dtype(device), can_use_int8(device) and get_quantisation_key())
        key_text = f"{DECODING_VERSION} {self.preprocessing} {self.metadata} {precision}"
        # Keep the key independent of the Python class name in the repr.
        key_text = key_text.replace(f"={type(self.metadata.tower).__name__}(", "=Tower(")
        return f"features/{compute_digest([key_text.encode(), self.weights])}"


def compute_source_key(name: str) -> bytes:
    """Return the cache key of the backbone `name`.

    A timm or Hub name is its key, so it is downloaded only once. The key of a local directory
    includes its files' modification times, so it is reloaded when they change.
    """
    if not (is_vision_language(name) and Path(name).is_dir()):
        return name.encode()
    files = sorted(Path(name).resolve().iterdir())
    modification_times = [(str(file), file.stat().st_mtime_ns) for file in files]
    return os.fsencode(f"{name} {modification_times}")


def _read_cached_description(cache_directory: Path) -> BackboneDescription | None:
    """Return None if the description or the weights are missing, truncated or invalid."""
    try:
        with safe_open(cache_directory / WEIGHTS_FILENAME, "numpy"):  # validates the file size
            values = read_json(cache_directory / DESCRIPTION_FILENAME)
            return BackboneDescription.model_validate(values)
    except FileNotFoundError, SafetensorError, ValueError:
        return None


def _load_pretrained_network(name: str, image_size: int | None) -> Network:
    if is_vision_language(name):
        from vmmr.models.network.huggingface import load_vision_transformer

        return load_vision_transformer(name, image_size)
    return Network.from_timm(name, image_size, class_count=0, pretrained=True)
