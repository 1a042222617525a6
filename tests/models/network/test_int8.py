"""The int8 layers, and the fallback to floats if their oneDNN operators fail."""

import pytest
import torch
from support.images import write_image
from torch.nn import functional

from vmmr.data.image_record import ImageRecord
from vmmr.models.anchored.backbone import FrozenBackbone
from vmmr.models.network import int8, model
from vmmr.models.network.device import has_cpu_capability, select_device
from vmmr.models.network.int8 import Int8Linear, PostGeluInt8Linear

pytestmark = pytest.mark.skipif(not has_cpu_capability("avx2"), reason="needs a CPU with AVX2")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int8_linear_is_accurate_at_every_token_scale(dtype):
    torch.manual_seed(0)
    layer = torch.nn.Linear(256, 64).requires_grad_(False)
    layer.bias *= 1e-3
    tokens = torch.randn(2, 5, 256) * torch.logspace(-3, 3, 5)[:, None]
    tokens[0, 0] = 0
    expected = layer(tokens)
    actual = Int8Linear(layer.weight.to(dtype), layer.bias.to(dtype))(tokens.to(dtype))
    assert ((actual - expected).norm(dim=2) / expected.norm(dim=2)).max() < 0.02


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_post_gelu_quantisation_preserves_sign_and_magnitude(dtype):
    torch.manual_seed(0)
    tokens = functional.gelu(torch.randn(64, 6, 256) * torch.logspace(-2, 3, 6)[:, None]).to(dtype)
    tokens[0, 0] = -0.17
    float_layer = torch.nn.Linear(256, 8).to(dtype)
    layer = PostGeluInt8Linear(float_layer.weight, float_layer.bias)
    quantised_tokens, scales = layer.quantise_tokens(tokens)
    errors = (quantised_tokens.float() - layer.zero_point) - tokens.float() / scales
    assert errors.abs().max() < 1.1


@pytest.fixture
def logged_warnings(monkeypatch):
    """The warnings of the operator check, whose cached result is cleared around the test."""
    messages = []
    monkeypatch.setattr(int8, "log_warning", messages.append)
    int8._check_int8_operators.cache_clear()
    yield messages
    int8._check_int8_operators.cache_clear()


def raise_schema_error(*_):
    raise RuntimeError("expected at most 12 argument(s)")


def create_zero_output(tokens, *arguments):
    output_dtype = arguments[8]
    return torch.zeros_like(tokens, dtype=output_dtype)


@pytest.mark.skipif(select_device().type != "cpu", reason="only a CPU uses int8")
@pytest.mark.parametrize(
    ("operator_name", "broken_operator"),
    [
        ("qlinear_prepack", None),
        ("qlinear_pointwise", raise_schema_error),
        ("qlinear_pointwise", create_zero_output),
    ],
)
def test_broken_operator_falls_back_to_float_features_and_their_cache(
    tiny_backbone, tmp_path, monkeypatch, logged_warnings, operator_name, broken_operator
):
    monkeypatch.setenv("VMMR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(model, "MIN_INT8_WIDTH", 1)
    records = [ImageRecord(tmp_path, str(write_image(tmp_path / "image.png", seed=0)), "hash")]

    def load_backbone(min_precision):
        monkeypatch.setenv("VMMR_PRECISION", min_precision)
        return FrozenBackbone.from_pretrained(tiny_backbone, None)

    int8_features = load_backbone("int8").compute_features(records)
    assert not logged_warnings

    monkeypatch.setattr(torch.ops.onednn, operator_name, broken_operator)
    int8._check_int8_operators.cache_clear()
    fallback_backbone = load_backbone("int8")
    assert fallback_backbone.has_cached_features(records) == [False]
    fallback_features = fallback_backbone.compute_features(records)
    assert not torch.equal(fallback_features, int8_features)
    (warning,) = logged_warnings
    assert "Cannot use the int8 operators" in warning

    assert load_backbone("bfloat16").has_cached_features(records) == [True]
    monkeypatch.setenv("VMMR_CACHE", str(tmp_path / "empty cache"))
    assert torch.equal(load_backbone("bfloat16").compute_features(records), fallback_features)


def test_operator_check_preserves_random_state(monkeypatch, logged_warnings):
    monkeypatch.setenv("VMMR_PRECISION", "int8")
    random_state = torch.get_rng_state()
    assert int8.can_use_int8(torch.device("cpu"))
    assert torch.equal(torch.get_rng_state(), random_state)
