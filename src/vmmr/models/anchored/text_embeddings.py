"""Text embeddings: built in for the default backbone's catalogue prompts, and otherwise cached.

After changing the catalogue or the prompts, regenerate `text_embeddings.npz` with
`python -m vmmr.models.anchored.text_embeddings`.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vmmr.core.config.recipes import DEFAULT_BACKBONE
from vmmr.core.taxonomy.catalogue import load_catalogue
from vmmr.core.taxonomy.vehicle_types import SUBTYPES
from vmmr.core.utils.cache import Vector, get_or_compute_vectors
from vmmr.core.utils.console import iterate_with_progress
from vmmr.core.utils.files import compute_digest, write_atomically
from vmmr.models.anchored.backbone import compute_source_key
from vmmr.models.anchored.prompts import (
    COLOUR_SHADES,
    NON_VEHICLE_SENTENCES,
    SCENE_SENTENCES,
    VEHICLE_SENTENCES,
    Prompt,
    SentenceGroup,
    build_prompts,
)

BUILTIN_EMBEDDINGS_FILE = Path(__file__).with_suffix(".npz")


def embed_prompts(backbone_name: str, prompts: Sequence[Prompt]) -> Tensor:
    """Return the embeddings (P, D) of `prompts`: the weighted sums of their components'."""
    components = [
        (prompt_index, weight, sentences)
        for prompt_index, prompt in enumerate(prompts)
        for weight, sentences in prompt.components
    ]
    prompt_indices, weights, sentence_groups = zip(*components, strict=True)
    vectors = embed_sentences(backbone_name, sentence_groups)
    weighted_vectors = torch.tensor(weights)[:, None] * vectors
    embeddings = torch.zeros(len(prompts), vectors.shape[1])
    return embeddings.index_add_(0, torch.tensor(prompt_indices), weighted_vectors)


def embed_sentences(backbone_name: str, groups: Sequence[SentenceGroup]) -> Tensor:
    """Return one L2-normalised embedding for each of `groups`, with shape (len(groups), D)."""
    embeddings = load_builtin_embeddings() if backbone_name == DEFAULT_BACKBONE else {}
    if missing_groups := [group for group in groups if group not in embeddings]:
        vectors = _get_or_compute_embeddings(backbone_name, missing_groups)
        # Not `|=`, which would modify the dictionary that `load_builtin_embeddings` caches.
        embeddings = embeddings | dict(zip(missing_groups, vectors, strict=True))
    return torch.from_numpy(np.stack([embeddings[group] for group in groups]))


@cache
def load_builtin_embeddings() -> dict[SentenceGroup, NDArray[np.float32]]:
    """Load the default backbone's precomputed embeddings, which are stored as quantised integers.

    They save the first `vmmr predict` several minutes of text encoding.
    """
    with np.load(BUILTIN_EMBEDDINGS_FILE) as arrays:
        vectors = arrays["mean"] + arrays["step"] * arrays["codes"]
        groups = map(tuple, json.loads(arrays["groups"].tobytes()))
        return dict(zip(groups, vectors, strict=True))


def list_builtin_sentences() -> list[SentenceGroup]:
    """Return the sorted sentence groups that `text_embeddings.npz` must contain."""
    names = (*load_catalogue(), *SUBTYPES, *COLOUR_SHADES)
    prompts = (prompt for name in names for prompt in build_prompts(name))
    prompt_sentences = {sentences for prompt in prompts for _, sentences in prompt.components}
    return sorted({*prompt_sentences, *VEHICLE_SENTENCES, *NON_VEHICLE_SENTENCES, *SCENE_SENTENCES})


def _get_or_compute_embeddings(
    backbone_name: str, groups: Sequence[SentenceGroup]
) -> NDArray[np.float32]:
    def compute_missing_embeddings(missing_keys: list[str]) -> Iterator[Vector]:
        # Importing transformers takes seconds.
        from vmmr.models.network.huggingface import embed_texts

        vectors = embed_texts(backbone_name, [json.loads(key) for key in missing_keys])
        return iterate_with_progress(vectors, "Embedding prompts", len(missing_keys))

    cache_name = f"texts/{compute_digest([compute_source_key(backbone_name)])}"
    keys = [json.dumps(group) for group in groups]
    return get_or_compute_vectors(cache_name, keys, compute_missing_embeddings)


def _write_builtin_embeddings() -> None:
    """Add the missing embeddings. The others keep their codes, so that models stay identical."""
    groups = list_builtin_sentences()
    vectors = embed_sentences(DEFAULT_BACKBONE, groups).numpy()
    with np.load(BUILTIN_EMBEDDINGS_FILE) as arrays:
        mean, quantisation_step = arrays["mean"], arrays["step"]
    # int16, since a new embedding may lie outside the range that the step was chosen for.
    codes = np.round((vectors - mean) / quantisation_step).astype(np.int16)
    with write_atomically(BUILTIN_EMBEDDINGS_FILE) as temporary_path:
        np.savez_compressed(
            temporary_path,
            groups=np.frombuffer(json.dumps(groups).encode(), np.uint8),
            codes=codes,
            mean=mean,
            step=quantisation_step,
        )


if __name__ == "__main__":
    _write_builtin_embeddings()
