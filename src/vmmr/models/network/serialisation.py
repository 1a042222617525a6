"""Serialise tensors in the safetensors format."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor


def serialise_tensors(tensors: Mapping[str, Tensor], half: bool = False) -> bytes:
    """Return `tensors` as the content of a safetensors file.

    If `half`, tensors with two or more dimensions are stored in float16. Vectors keep their dtype,
    because batch norm's running variances can overflow or underflow float16.
    """

    def copy_to_cpu(tensor: Tensor) -> Tensor:
        dtype = torch.float16 if half and tensor.ndim > 1 else tensor.dtype
        return tensor.detach().to("cpu", dtype, memory_format=torch.contiguous_format, copy=True)

    return safetensors.torch.save({key: copy_to_cpu(tensor) for key, tensor in tensors.items()})
