"""The vision transformer, and its conversion from Hugging Face models."""

import numpy as np
import pytest
import torch
import transformers
from support.backbones import write_backbone

from vmmr.core.errors import VmmrError
from vmmr.models.anchored.backbone import FrozenBackbone
from vmmr.models.network.huggingface import load_vision_transformer

PIXELS = np.random.default_rng(0).integers(256, size=(9, 32, 32, 3), dtype=np.uint8)


@pytest.mark.parametrize("family", ["siglip", "clip"])
def test_converted_model_matches_transformers(tmp_path, family):
    directory = str(write_backbone(tmp_path, family))
    processor = transformers.AutoImageProcessor.from_pretrained(directory)
    inputs = processor(list(PIXELS), do_resize=False, do_center_crop=False, return_tensors="pt")
    reference_model = transformers.AutoModel.from_pretrained(directory, use_kernels=False)
    expected = reference_model.get_image_features(**inputs).pooler_output.detach()

    network = load_vision_transformer(directory, None)
    assert network.classify_images(PIXELS).logits == pytest.approx(expected, abs=1e-4)
    cached_network = FrozenBackbone.from_pretrained(directory, None).network
    features = cached_network.compute_features(PIXELS).float()
    assert torch.cosine_similarity(features, expected).min() > 0.999


def test_compute_features_is_batch_independent_and_restores_thread_count(tiny_backbone):
    network = FrozenBackbone.from_pretrained(tiny_backbone, None).network
    thread_count = torch.get_num_threads()
    unbatched_features = torch.cat([network.compute_features(image[None]) for image in PIXELS])
    assert torch.allclose(network.compute_features(PIXELS), unbatched_features, atol=5e-3)
    assert torch.get_num_threads() == thread_count


def test_backbone_accepts_non_native_image_size(tiny_backbone):
    network = FrozenBackbone.from_pretrained(tiny_backbone, 48).network
    assert network.compute_features(np.zeros((2, 48, 48, 3), np.uint8)).shape == (2, 32)


def test_load_rejects_unsupported_model_type(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(VmmrError, match="unsupported model type 'bert'"):
        load_vision_transformer(str(tmp_path), None)


def test_load_rejects_pickled_weights(tmp_path):
    write_backbone(tmp_path, "siglip")
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(VmmrError, match=r"model\.safetensors"):
        load_vision_transformer(str(tmp_path), None)
