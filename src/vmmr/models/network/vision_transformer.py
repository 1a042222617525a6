"""The image encoder of SigLIP and CLIP, so that inference needs neither transformers nor timm.

The modules' attribute paths are the tensor keys in `weights.safetensors`, and must not change.
In shapes, N is the batch size, T the token count and D the transformer's width.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from vmmr.core.bundle import VisionTransformerConfig


class QuickGelu(nn.Module):
    """The sigmoid approximation of GELU that OpenAI's CLIP uses."""

    def forward(self, values: Tensor) -> Tensor:
        return values * torch.sigmoid(1.702 * values)


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu_pytorch_tanh": partial(nn.GELU, "tanh"),
    "gelu": nn.GELU,
    "quick_gelu": QuickGelu,
}

# From transformers' state dict keys to this module's, which match timm's. Applied in order.
KEY_SUBSTITUTIONS = (
    (r"^vision_model\.head\.attention\.out_proj", "attn_pool.proj"),
    (r"^vision_model\.head\.layernorm", "attn_pool.norm"),
    (r"^vision_model\.head\.probe", "attn_pool.latent"),
    (r"^vision_model\.head", "attn_pool"),
    (r"^vision_model\.embeddings\.patch_embedding", "patch_embed.proj"),
    (r"^vision_model\.embeddings\.position_embedding\.weight", "pos_embed"),
    (r"^vision_model\.embeddings\.class_embedding", "cls_token"),
    (r"^vision_model\.encoder\.layers", "blocks"),
    (r"^vision_model\.pre_layrnorm", "norm_pre"),
    (r"^vision_model\.post_layernorm", "norm"),
    (r"^visual_projection", "head"),
    (r"layer_norm", "norm"),
    (r"self_attn\.out_proj", "attn.proj"),
)


class _SkipInit(TorchFunctionMode):
    """Skips random initialisation. The meta device would too, but its imports are slow."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_initialiser = getattr(func, "__module__", None) == "torch.nn.init"
        return None if is_initialiser else func(*args, **kwargs or {})


class VisionTransformer(nn.Module):
    """Maps normalised images (N, 3, H, W) to features (N, `config.features`).

    CLIP projects a class token. SigLIP has none, and pools the patch tokens by attention.
    """

    def __init__(self, config: VisionTransformerConfig, image_size: int) -> None:
        super().__init__()
        self.is_clip = config.family == "clip"
        width = config.width
        patch_count = (image_size // config.patch) ** 2
        token_count = patch_count + 1 if self.is_clip else patch_count
        patch_projection = nn.Conv2d(3, width, config.patch, config.patch, bias=not self.is_clip)
        self.patch_embed = nn.ModuleDict({"proj": patch_projection})
        self.pos_embed = nn.Parameter(torch.empty(1, token_count, width))
        self.blocks = nn.Sequential(*(Block(config) for _ in range(config.depth)))
        self.norm = nn.LayerNorm(width, config.epsilon)
        if self.is_clip:
            self.cls_token = nn.Parameter(torch.empty(1, 1, width))
            self.norm_pre = nn.LayerNorm(width, config.epsilon)
            self.head = nn.Linear(width, config.features)
        else:
            self.attn_pool = AttentionPool(config)

    @classmethod
    def from_state_dict(
        cls, state_dict: dict[str, Tensor], config: VisionTransformerConfig, image_size: int
    ) -> Self:
        """Create a transformer that uses the tensors of `state_dict` without copying them."""
        with _SkipInit():
            transformer = cls(config, image_size)
        transformer.load_state_dict(state_dict, assign=True)
        return transformer

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))

    def forward_features(self, images: Tensor) -> Tensor:
        """Return the last block's tokens (N, T, D) for `images` of shape (N, 3, H, W)."""
        tokens = self.patch_embed["proj"](images).flatten(2).transpose(1, 2)
        if not self.is_clip:
            return self.blocks(tokens + self.pos_embed)
        tokens = torch.cat([self.cls_token.expand(tokens.shape[0], -1, -1), tokens], dim=1)
        return self.blocks(self.norm_pre(tokens + self.pos_embed))

    def forward_head(self, tokens: Tensor) -> Tensor:
        """Pool `tokens` of shape (N, T, D) to one feature vector per image."""
        if self.is_clip:
            return self.head(self.norm(tokens[:, 0]))
        return self.attn_pool(self.norm(tokens))


class Mlp(nn.Module):
    """The two-layer feed-forward network of a transformer block."""

    def __init__(self, config: VisionTransformerConfig) -> None:
        super().__init__()
        self.fc1: nn.Module = nn.Linear(config.width, config.hidden)
        self.fc2: nn.Module = nn.Linear(config.hidden, config.width)
        self.activation = ACTIVATIONS[config.activation]()

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(self.activation(self.fc1(tokens)))


class Block(nn.Module):
    """A pre-norm transformer block on tokens of shape (N, T, D)."""

    def __init__(self, config: VisionTransformerConfig) -> None:
        super().__init__()
        width = config.width
        self.head_count = config.heads
        self.norm1 = nn.LayerNorm(width, config.epsilon)
        self.norm2 = nn.LayerNorm(width, config.epsilon)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        )
        self.mlp = Mlp(config)

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = self.attn["qkv"](self.norm1(tokens)).unflatten(2, (3, self.head_count, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
        head_outputs = _compute_attention(queries, keys, values)
        tokens = tokens + self.attn["proj"](head_outputs.transpose(1, 2).flatten(2))
        return tokens + self.mlp(self.norm2(tokens))


class AttentionPool(nn.Module):
    """SigLIP's pooling head: multi-head attention with one learned query."""

    def __init__(self, config: VisionTransformerConfig) -> None:
        super().__init__()
        width = config.width
        self.head_count = config.heads
        self.latent = nn.Parameter(torch.empty(1, 1, width))
        self.q = nn.Linear(width, width)
        self.kv = nn.Linear(width, 2 * width)
        self.proj = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width, config.epsilon)
        self.mlp = Mlp(config)

    def forward(self, tokens: Tensor) -> Tensor:
        """Pool `tokens` of shape (N, T, D) to (N, D) without projecting each token.

        With a single query, the key projection can be folded into the query, and the value
        projection can be applied after the weighted mean.
        """
        query = self.q(self.latent).view(self.head_count, -1)
        key_weight, value_weight = self.kv.weight.view(2, *query.shape, -1)
        folded_query = torch.einsum("hd,hdw->wh", query / query.shape[1] ** 0.5, key_weight)
        attention = (tokens @ folded_query).softmax(dim=1)  # (N, T, heads)
        mean_tokens = attention.transpose(1, 2) @ tokens  # (N, heads, D)
        values = torch.einsum("nhw,hdw->nhd", mean_tokens, value_weight).flatten(1)
        value_bias = self.kv.bias.chunk(2)[1]
        pooled = self.proj(values + value_bias)
        return pooled + self.mlp(self.norm(pooled))


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Return scaled dot-product attention. All tensors have shape (N, heads, T, D / heads)."""
    if not (queries.is_cpu and queries.dtype == torch.bfloat16) or queries.requires_grad:
        return functional.scaled_dot_product_attention(queries, keys, values)
    # On sequences this short, the fused bfloat16 CPU kernel is half as fast as plain products.
    # The scores are transposed because softmax is faster along columns.
    queries = (queries * queries.shape[-1] ** -0.5).contiguous()
    return (keys @ queries.mT).softmax(dim=2).mT @ values


def convert_state_dict(source_state_dict: dict[str, Tensor]) -> dict[str, Tensor]:
    """Convert the state dict of a transformers SigLIP or CLIP model for `VisionTransformer`.

    The text encoder's tensors are dropped.
    """
    state_dict = {}
    for key, tensor in source_state_dict.items():
        if key.startswith(("vision_model.", "visual_projection.")):
            for pattern, replacement in KEY_SUBSTITUTIONS:
                key = re.sub(pattern, replacement, key)
            state_dict[key] = tensor
    query_keys = [key for key in state_dict if ".self_attn.q_proj." in key]
    for key in query_keys:
        projections = [state_dict.pop(key.replace("q_proj", f"{name}_proj")) for name in "qkv"]
        state_dict[key.replace("self_attn.q_proj", "attn.qkv")] = torch.cat(projections)
    state_dict["pos_embed"] = state_dict["pos_embed"][None]
    if "cls_token" in state_dict:
        state_dict["cls_token"] = state_dict["cls_token"][None, None]
        state_dict["head.bias"] = torch.zeros(len(state_dict["head.weight"]))
    else:
        for parameter_name in ("weight", "bias"):
            qkv = state_dict.pop(f"attn_pool.attention.in_proj_{parameter_name}")
            width = len(qkv) // 3
            state_dict[f"attn_pool.q.{parameter_name}"] = qkv[:width]
            state_dict[f"attn_pool.kv.{parameter_name}"] = qkv[width:]
    return state_dict
