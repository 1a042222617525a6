"""A timm model or a vision transformer, together with its input normalisation."""

from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from vmmr.core.bundle import (
    WEIGHTS_FILENAME,
    BackboneMetadata,
    BundleMetadata,
    Preprocessing,
    translate_load_errors,
)
from vmmr.core.errors import VmmrError
from vmmr.core.outputs import ClassifierOutput
from vmmr.data.images import Pixels
from vmmr.models.network.device import (
    disable_malloc_trimming,
    map_batch_over_threads,
    release_free_memory,
    select_device,
    select_dtype,
    select_memory_format,
    translate_oom_errors,
)
from vmmr.models.network.int8 import MIN_INT8_WIDTH, can_use_int8, convert_to_int8
from vmmr.models.network.vision_transformer import VisionTransformer

DEFAULT_IMAGE_SIZE = 224
UNKNOWN_LICENCE = "not stated"


class Network(nn.Module):
    """A model on the device that `select_device` returns, with its input normalisation.

    It maps RGB images of shape (N, 3, H, W) in [0, 1] to logits (N, C) or, if it has no classes,
    to features (N, D).
    """

    @translate_oom_errors()
    def __init__(
        self, model: nn.Module, backbone: BackboneMetadata, preprocessing: Preprocessing
    ) -> None:
        super().__init__()
        self.device = select_device()
        self.backbone = backbone
        self.preprocessing = preprocessing
        self.memory_format = select_memory_format(self.device)
        self.model: Any = model.to(  # type: ignore[call-overload]
            self.device, torch.float32, memory_format=self.memory_format
        )
        mean, std = torch.tensor([preprocessing.mean, preprocessing.std]).view(2, 3, 1, 1)
        self.scale = nn.Buffer((1 / std).to(self.device), persistent=False)
        self.offset = nn.Buffer((-mean / std).to(self.device), persistent=False)

    @classmethod
    def from_timm(
        cls, name: str, image_size: int | None, class_count: int, pretrained: bool
    ) -> Self:
        """Create the timm model `name`. With `class_count=0`, it returns features.

        Raise `VmmrError` if the download fails or the model does not accept `image_size`.
        """
        from vmmr.models.network.timm_factory import create_model, get_pretrained_config

        config = get_pretrained_config(name)
        image_size = image_size or DEFAULT_IMAGE_SIZE
        preprocessing = Preprocessing(size=image_size, mean=list(config.mean), std=list(config.std))
        backbone = BackboneMetadata(name=name, licence=config.license or UNKNOWN_LICENCE)
        try:
            model = create_model(name, image_size, class_count, pretrained)
            network = cls(model, backbone, preprocessing)
            # Some models reject an image size only in the forward pass.
            network.classify_images(np.zeros((1, image_size, image_size, 3), np.uint8))
        except OSError as error:
            raise VmmrError(
                f"Cannot download the weights of '{name}' from huggingface.co. Check the network "
                f"connection. Cause: {error}"
            ) from None
        except (AssertionError, RuntimeError, TypeError) as error:
            raise VmmrError(
                f"Cannot build '{name}' with image_size={image_size}: {error}\n"
                f"Its native image_size is {config.input_size[-1]}."
            ) from None
        return network

    @classmethod
    def from_bundle(cls, bundle_directory: Path, metadata: BundleMetadata) -> Self:
        """Load a bundle of the family `network`. Raise `VmmrError` if its weights are corrupt."""
        weights_file = bundle_directory / WEIGHTS_FILENAME
        with translate_load_errors(weights_file):
            weights = weights_file.read_bytes()
            class_count = len(metadata.classes)
            return cls.from_bytes(weights, metadata.backbone, metadata.preprocessing, class_count)

    @classmethod
    def from_bytes(
        cls,
        weights: bytes,
        backbone: BackboneMetadata,
        preprocessing: Preprocessing,
        class_count: int,
    ) -> Self:
        """Create the architecture that `backbone` describes from the safetensors `weights`."""
        state_dict = safetensors.torch.load(weights)
        image_size = preprocessing.size
        if backbone.tower:
            transformer = VisionTransformer.from_state_dict(state_dict, backbone.tower, image_size)
            return cls(transformer, backbone, preprocessing)
        from vmmr.models.network.timm_factory import create_model

        model = create_model(backbone.name, image_size, class_count, pretrained=False)
        model.load_state_dict(state_dict, assign=True)
        return cls(model, backbone, preprocessing)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.normalise_images(images))

    def normalise_images(self, images: Tensor) -> Tensor:
        """Return `(images - mean) / std` for `images` of shape (N, 3, H, W) in [0, 1]."""
        normalised_images = torch.addcmul(self.offset, images, self.scale)
        return normalised_images.contiguous(memory_format=self.memory_format)

    def to_input(self, pixels: Pixels | Tensor) -> Tensor:
        """Convert uint8 `pixels` of shape (N, H, W, 3) to floats (N, 3, H, W) on the device."""
        # Transfer before converting, because uint8 is a quarter of the size.
        return torch.as_tensor(pixels, device=self.device).permute(0, 3, 1, 2) / 255

    def get_head_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the classification head."""
        head = self.model.get_classifier()
        heads = head if isinstance(head, tuple) else (head,)  # distilled models have two
        return [parameter for module in heads for parameter in module.parameters()]

    def set_trainable(self, head_only: bool) -> None:
        """Enter training mode, and freeze everything but the head if `head_only`.

        Batch norm updates its running statistics in either case.
        """
        self.train().requires_grad_(not head_only)
        for parameter in self.get_head_parameters():
            parameter.requires_grad_()

    @translate_oom_errors()
    @torch.inference_mode()
    def classify_images(self, pixels: Pixels) -> ClassifierOutput:
        """Return the logits (N, C) for uint8 `pixels` of shape (N, H, W, 3)."""
        self.eval()
        return ClassifierOutput(self(self.to_input(pixels)).float().cpu().numpy())

    @translate_oom_errors()
    @torch.inference_mode()
    def compute_features(self, pixels: Pixels) -> Tensor:
        """Return L2-normalised features (N, D) for uint8 `pixels` of shape (N, H, W, 3).

        They are on the CPU and in float16, as the feature cache stores them.
        """
        self.eval()
        forward_features = self._fast_forward_features

        @torch.inference_mode()  # the mode is thread-local
        def encode_chunk(chunk: Tensor) -> Tensor:
            images = self.normalise_images(self.to_input(chunk)).to(select_dtype(self.device))
            # Pool in float32: in bfloat16, the rounding would depend on the batch size.
            return self.model.forward_head(forward_features(images).float())

        features = map_batch_over_threads(encode_chunk, torch.from_numpy(pixels).to(self.device))
        return functional.normalize(features).half().cpu()

    def release_training_weights(self) -> None:
        """Free what `compute_features` does not need. No other method works afterwards."""
        _ = self._fast_forward_features  # has its own copy of the transformer's blocks
        if self.backbone.tower:
            del self.model.blocks
        release_free_memory()

    @cached_property
    def _fast_forward_features(self) -> Callable[[Tensor], Tensor]:
        """`forward_features` of a copy of the model in the device's fastest precision.

        This is faster than autocast, which converts the weights on every call.
        """
        disable_malloc_trimming(self.device, keeps_large_blocks=False)
        dtype = select_dtype(self.device)
        # Passed as the memo, these stop `deepcopy` from duplicating the float32 weights.
        converted_parameters = {
            id(parameter): nn.Parameter(parameter.detach().to(dtype), requires_grad=False)
            for parameter in self.model.parameters()
        }
        model = deepcopy(self.model, memo=converted_parameters).to(dtype)
        config = self.backbone.tower
        if config and config.width >= MIN_INT8_WIDTH and can_use_int8(self.device):
            convert_to_int8(model)
        return model.forward_features
