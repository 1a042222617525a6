"""Load SigLIP and CLIP models from Hugging Face. No other module imports transformers.

A model's `name` is a repository id on the Hub or a local directory.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import ModelCard, hf_hub_download
from torch.nn import functional

from vmmr.core.bundle import BackboneMetadata, Preprocessing, VisionTransformerConfig
from vmmr.core.config.recipes import DEFAULT_BACKBONE
from vmmr.core.errors import VmmrError
from vmmr.core.utils.cache import Vector
from vmmr.models.network.device import create_autocast, select_device
from vmmr.models.network.model import UNKNOWN_LICENCE, Network
from vmmr.models.network.vision_transformer import VisionTransformer, convert_state_dict

SENTENCE_GROUPS_PER_BATCH = 32
# `text_embeddings.npz` is valid only for these weights.
DEFAULT_BACKBONE_REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()  # SigLIP 2's published config triggers warnings


def load_vision_transformer(name: str, image_size: int | None) -> Network:
    """Load the image encoder of the model `name` as a `Network` that returns features.

    The position embeddings are resampled if `image_size` is not the model's native size, which
    None selects.
    """
    model = _load_pretrained_model(name)
    vision_config = model.config.vision_config
    config_values = {
        "family": model.config.model_type,
        "activation": vision_config.hidden_act,
        "patch": vision_config.patch_size,
        "width": vision_config.hidden_size,
        "depth": vision_config.num_hidden_layers,
        "heads": vision_config.num_attention_heads,
        "hidden": vision_config.intermediate_size,
        "features": getattr(model.config, "projection_dim", vision_config.hidden_size),
        "epsilon": vision_config.layer_norm_eps,
        "logit_scale": model.logit_scale.exp().item(),
    }
    config = VisionTransformerConfig.parse_values(config_values, name)
    image_size = image_size or vision_config.image_size
    state_dict = convert_state_dict(model.state_dict())
    if image_size != vision_config.image_size:
        from timm.layers import resample_abs_pos_embed

        state_dict["pos_embed"] = resample_abs_pos_embed(
            state_dict["pos_embed"],
            new_size=[image_size // config.patch] * 2,
            num_prefix_tokens=1 if config.family == "clip" else 0,
        )
    encoder = VisionTransformer.from_state_dict(state_dict, config, image_size)
    with _translate_hub_errors(name):
        processor = transformers.AutoImageProcessor.from_pretrained(
            name, revision=_get_revision(name)
        )
    preprocessing = Preprocessing(
        size=image_size, mean=list(processor.image_mean), std=list(processor.image_std)
    )
    backbone = BackboneMetadata(name=name, licence=_read_licence(name), tower=config)
    return Network(encoder, backbone, preprocessing)


def embed_texts(name: str, sentence_groups: list[list[str]]) -> Iterator[Vector]:
    """Yield, for each group, the L2-normalised mean of its sentences' L2-normalised embeddings."""
    device = select_device()
    model = _load_pretrained_model(name).to(device)
    with _translate_hub_errors(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=_get_revision(name))
    # SigLIP pools the last position and was trained without an attention mask, so every
    # sentence must be padded to the full length.
    max_length = model.config.text_config.max_position_embeddings
    for batch in batched(sentence_groups, SENTENCE_GROUPS_PER_BATCH, strict=False):
        sentences = [sentence for group in batch for sentence in group]
        encoded = tokenizer(sentences, padding="max_length", max_length=max_length, truncation=True)
        with torch.inference_mode(), create_autocast(device):
            token_ids = torch.tensor(encoded["input_ids"], device=device)
            embeddings = model.get_text_features(token_ids).pooler_output
        group_sizes = [len(group) for group in batch]
        for group_embeddings in functional.normalize(embeddings.float()).split(group_sizes):
            mean_embedding = functional.normalize(group_embeddings.mean(dim=0), dim=0)
            yield mean_embedding.cpu().numpy().astype(np.float16)


def validate_backbone(name: str) -> None:
    """Raise `VmmrError` unless `name` is a SigLIP or CLIP model. Only its config is downloaded."""
    with _translate_hub_errors(name):
        config = transformers.AutoConfig.from_pretrained(
            name, revision=_get_revision(name), trust_remote_code=False
        )
    if config.model_type not in ("siglip", "clip"):
        raise VmmrError(
            f"The backbone '{name}' has the unsupported model type '{config.model_type}'. Use a "
            "fixed-resolution SigLIP, SigLIP 2 or CLIP model, or a timm model name without a slash."
        )


def _get_revision(name: str) -> str:
    return DEFAULT_BACKBONE_REVISION if name == DEFAULT_BACKBONE else "main"


def _load_pretrained_model(name: str) -> Any:
    validate_backbone(name)
    with _translate_hub_errors(name):
        # Pickled weights and Hub kernels would both run downloaded code.
        return transformers.AutoModel.from_pretrained(
            name,
            revision=_get_revision(name),
            dtype=torch.float32,
            use_safetensors=True,
            use_kernels=False,
        )


@contextmanager
def _translate_hub_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise VmmrError(
            f"Cannot load the backbone '{name}'. Check the name and the network connection, or "
            f"download it from huggingface.co and set `backbone` to its directory. Cause: {error}"
        ) from None


def _read_licence(name: str) -> str:
    try:
        card_file = Path(name, "README.md")
        if not Path(name).is_dir():
            card_file = Path(hf_hub_download(name, card_file.name, revision=_get_revision(name)))
        model_card = ModelCard(card_file.read_text(encoding="utf-8"))
    except OSError, ValueError:
        return UNKNOWN_LICENCE
    return str(model_card.data.get("license") or UNKNOWN_LICENCE)
