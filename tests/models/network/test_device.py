"""The selection of a precision from the CPU's capabilities."""

import pytest
import torch

from vmmr.models.network import device
from vmmr.models.network.device import has_fast_int8, select_dtype
from vmmr.models.network.int8 import Int8Linear

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"avx2": False, "avx512_vnni": False, "avx512_bf16": False}, (torch.float32, False, 64)),
        ({"avx2": True, "avx512_vnni": False, "avx512_bf16": False}, (torch.float32, True, 64)),
        ({"avx2": True, "avx512_vnni": True, "avx512_bf16": True}, (torch.bfloat16, True, 127)),
        ({"neon": True, "bf16": True, "i8mm": True}, (torch.float32, False, 64)),
    ],
    ids=["sse", "avx2", "avx512", "arm64"],
)
def test_precision_follows_cpu_capabilities(monkeypatch, capabilities, expected):
    monkeypatch.delenv("VMMR_PRECISION", raising=False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert (select_dtype(CPU), has_fast_int8(CPU), Int8Linear.get_max_weight()) == expected


@pytest.mark.parametrize(
    ("capability", "architectures", "expected_type"),
    [
        ((7, 0), ["sm_75", "sm_80", "sm_120", "compute_120"], "cpu"),
        ((8, 9), ["sm_75", "sm_86"], "cuda"),
        ((9, 0), ["sm_86"], "cpu"),
        ((13, 0), ["sm_120", "compute_120"], "cuda"),
        ((9, 4), ["gfx942"], "cuda"),
    ],
)
def test_gpu_is_selected_only_if_torch_has_its_kernels(
    monkeypatch, capability, architectures, expected_type
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(device, "has_usable_cuda", device.has_usable_cuda.__wrapped__)  # uncached
    assert device.select_device().type == expected_type
