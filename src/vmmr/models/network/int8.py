"""Dynamic int8 quantisation of a vision transformer's linear layers, for x86 CPUs.

With AVX2, int8 matrix products are about twice as fast as float ones. The oneDNN operators used
here are undocumented, so check `can_use_int8` first.
"""

from functools import cache

import torch
from torch import Tensor, nn

from vmmr.core.utils.console import log_warning
from vmmr.models.network.device import has_cpu_capability, has_fast_int8, select_dtype
from vmmr.models.network.vision_transformer import VisionTransformer

QUANTISATION_VERSION = 2  # increase it when the outputs change, to invalidate cached features
MIN_INT8_WIDTH = 256  # in a narrower transformer, quantising the inputs costs more than it saves
GELU_LOWER_BOUND = -0.175  # the minimum of GELU, with a margin for rounding
SAME_WIDTH_INTEGER_DTYPES = {torch.bfloat16: torch.int16, torch.float32: torch.int32}


class Int8Linear(nn.Module):
    """A linear layer with int8 weights, scaled per row, and uint8 inputs, scaled per token.

    Per-token scales need no calibration, and keep an image's output independent of its batch.
    """

    zero_point = 128  # oneDNN is fast only on unsigned inputs

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        """Quantise `weight` of shape (out, in). `bias` (out,) keeps its floating-point dtype."""
        super().__init__()
        weight = weight.detach()
        row_maxima = _compute_row_maxima(weight.float().abs())
        self.weight_scales = (row_maxima / self.get_max_weight()).flatten()
        quantised_weight = (weight / self.weight_scales[:, None]).round_().to(torch.int8)
        self.packed_weight = torch.ops.onednn.qlinear_prepack(quantised_weight, None)
        self.weight_zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.bias = bias.detach()

    def forward(self, tokens: Tensor) -> Tensor:
        """Map `tokens` of shape (..., in) to (..., out)."""
        quantised_tokens, token_scales = self.quantise_tokens(tokens)
        products = torch.ops.onednn.qlinear_pointwise(
            quantised_tokens,
            1.0,  # the input scale: the operator takes only one, so `token_scales` come after it
            self.zero_point,
            self.packed_weight,
            self.weight_scales,
            self.weight_zero_points,
            None,  # bias
            1.0,  # output scale
            0,  # output zero point
            tokens.dtype,  # output dtype
            "none",  # fused post-operation
            [],  # its arguments
            "",  # its algorithm
        )
        return torch.addcmul(self.bias, products, token_scales, out=products)

    @staticmethod
    def get_max_weight() -> int:
        """Return the largest magnitude of a quantised weight."""
        # Without VNNI, pairs of products are summed in 16 bits, which 2 × 255 × 127 overflows.
        return 127 if has_cpu_capability("avx512_vnni") else 64

    def quantise_tokens(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return `tokens` (..., in) as uint8 around `zero_point`, and their scales (..., 1)."""
        scales = _compute_row_maxima(tokens.abs()) / 126  # bfloat16 rounding could exceed 127
        signed_tokens = (tokens / scales).round_().to(torch.int8)
        return signed_tokens.view(torch.uint8).bitwise_xor_(128), scales  # the XOR adds 128


class PostGeluInt8Linear(Int8Linear):
    """An `Int8Linear` for the outputs of a GELU, which are barely negative and fit in 7 bits."""

    zero_point = 24

    @staticmethod
    def get_max_weight() -> int:
        """Return the full int8 range: with 7-bit inputs, the 16-bit sums cannot overflow."""
        return 127

    def quantise_tokens(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Scale, shift and round `tokens` in one operation.

        From 1 / eps to 2 / eps, floats are consecutive integers. Adding 1 / eps therefore rounds
        a value, and leaves it in the low bits of the mantissa.
        """
        min_scale = -GELU_LOWER_BOUND / self.zero_point
        scales = (_compute_row_maxima(tokens) / (126 - self.zero_point)).clamp_(min=min_scale)
        offset = 1 / torch.finfo(tokens.dtype).eps + self.zero_point
        offsets = tokens.new_full(tokens.shape[-1:], offset)
        shifted_tokens = torch.addcmul(offsets, tokens, scales.reciprocal())
        return shifted_tokens.view(SAME_WIDTH_INTEGER_DTYPES[tokens.dtype]).to(torch.uint8), scales


def convert_to_int8(transformer: VisionTransformer) -> None:
    """Quantise the linear layers in the blocks of `transformer`, in place."""
    for block in transformer.blocks:
        for name in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2"):
            layer_class = PostGeluInt8Linear if name == "mlp.fc2" else Int8Linear
            weight = block.get_parameter(f"{name}.weight")
            bias = block.get_parameter(f"{name}.bias")
            block.set_submodule(name, layer_class(weight, bias))
    for module in transformer.blocks.modules():
        # Exact GELU is five times as fast as the tanh approximation, and differs from it by less
        # than one quantisation step.
        if isinstance(module, nn.GELU):
            module.approximate = "none"


def can_use_int8(device: torch.device) -> bool:
    """Return whether int8 is fast and allowed on `device`, and the oneDNN operators work."""
    return has_fast_int8(device) and _check_int8_operators(select_dtype(device))


def get_quantisation_key() -> tuple[int, int]:
    """Return the values that int8 outputs depend on, for use in a cache key."""
    return QUANTISATION_VERSION, Int8Linear.get_max_weight()


@cache
def _check_int8_operators(dtype: torch.dtype) -> bool:
    """Run a small identity layer. Warn and return False if it raises or changes its input."""
    width = 16
    tokens = torch.linspace(-1, 1, 4 * width, dtype=dtype).view(1, 4, width)
    try:
        layer = Int8Linear(torch.eye(width, dtype=dtype), torch.zeros(width, dtype=dtype))
        if torch.allclose(layer(tokens), tokens, atol=0.05):
            return True
        cause = "they return incorrect values"
    except (AttributeError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0]
    log_warning(
        f"Cannot use the int8 operators of torch {torch.__version__}, so features are computed "
        f"in {dtype}, which is slower. Cause: {cause}"
    )
    return False


def _compute_row_maxima(rows: Tensor) -> Tensor:
    """Return the maximum along the last dimension, with shape (..., 1) and a minimum of 1e-12."""
    # Positive floats have the same order as their bit patterns, and integers compare much faster.
    max_bits = rows.view(SAME_WIDTH_INTEGER_DTYPES[rows.dtype]).amax(dim=-1, keepdim=True)
    return max_bits.view(rows.dtype).clamp(min=1e-12)
