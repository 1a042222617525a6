"""Device and precision selection, and device-specific threading and memory management."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock

import torch
from torch import Tensor

from vmmr.core.errors import VmmrError, suggest_alternative
from vmmr.core.utils.distributed import WORLD_SIZE, has_usable_cuda

PRECISIONS = ("float32", "bfloat16", "int8")  # the values of VMMR_PRECISION, highest first
MAX_IMAGES_PER_THREAD = 4

# `mallopt` parameters, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4
MAX_MMAP_THRESHOLD = 32 * 2**20

_THREAD_COUNT_LOCK = Lock()  # torch's thread count is process-wide


def select_device() -> torch.device:
    """Return this process's CUDA device, or else MPS (single process only), or else the CPU."""
    if has_usable_cuda():
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) if WORLD_SIZE > 1 else 0)
    return torch.device("mps" if torch.backends.mps.is_available() and WORLD_SIZE == 1 else "cpu")


def select_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` has native support and VMMR_PRECISION allows it, else float32."""
    return torch.bfloat16 if _has_fast_bfloat16(device) else torch.float32


def select_memory_format(device: torch.device) -> torch.memory_format:
    """Return the fastest memory format for convolutions that is safe on `device`."""
    # The MPS backward pass can fail on channels-last tensors.
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def create_autocast(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, which is disabled if `select_dtype` returns float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_fast_bfloat16(device))


def has_cpu_capability(name: str) -> bool:
    """Return whether the CPU has the instruction set `name`, such as `avx2`.

    torch omits the keys of other architectures, so an x86 instruction set is False on ARM.
    """
    return bool(torch.cpu.get_capabilities().get(name, False))


def has_fast_int8(device: torch.device) -> bool:
    """Return whether `device` is a CPU with AVX2 and VMMR_PRECISION allows int8."""
    return _is_precision_allowed("int8") and device.type == "cpu" and has_cpu_capability("avx2")


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Check for native support, because emulated bfloat16 is slower than float32."""
    if not _is_precision_allowed("bfloat16"):
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and has_cpu_capability("avx512_bf16")


def _is_precision_allowed(precision: str) -> bool:
    min_precision = os.environ.get("VMMR_PRECISION", "").lower() or PRECISIONS[-1]
    if min_precision not in PRECISIONS:
        hint = suggest_alternative(min_precision, PRECISIONS)
        raise VmmrError(f"Invalid VMMR_PRECISION '{min_precision}'. {hint}")
    return PRECISIONS.index(precision) <= PRECISIONS.index(min_precision)


def get_random_state(device: torch.device) -> list[list[int]]:
    """Return the JSON-serialisable RNG states of the CPU and, if it is a GPU, of `device`."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return [state.tolist() for state in states]


def set_random_state(device: torch.device, states: list[list[int]]) -> None:
    """Restore the RNG `states` that `get_random_state` returned."""
    torch.set_rng_state(torch.ByteTensor(states[0]))
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(torch.ByteTensor(states[1]), device)


@contextmanager
def translate_oom_errors(hint: str = "Stop other programs that use its memory.") -> Iterator[None]:
    """Convert torch's out-of-memory errors to a `VmmrError` whose message includes `hint`."""
    try:
        yield
    except RuntimeError as error:
        # Only CUDA has a dedicated exception type, so match the message.
        if "can't allocate memory" in str(error):
            raise VmmrError(f"The machine ran out of memory. {hint}") from None
        if "out of memory" not in str(error):
            raise
        raise VmmrError(
            f"The GPU ran out of memory. {hint} To use the CPU instead, set CUDA_VISIBLE_DEVICES "
            "to an empty string."
        ) from None


def map_batch_over_threads(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """Apply `function` to chunks of a CPU `batch` in parallel, and concatenate the results.

    This is faster than torch's intra-op parallelism: a chunk's activations stay in one core's
    cache, and the cores do not synchronise after every layer. A batch on a GPU, or with fewer
    images than threads, is processed in one call.
    """
    thread_count = _get_default_thread_count()
    if not batch.is_cpu or len(batch) < thread_count:
        return function(batch)
    chunks = batch.split(min(len(batch) // thread_count, MAX_IMAGES_PER_THREAD))
    with _THREAD_COUNT_LOCK, ThreadPoolExecutor(thread_count) as pool:
        torch.set_num_threads(1)
        try:
            return torch.cat(list(pool.map(function, chunks)))
        finally:
            torch.set_num_threads(thread_count)


@cache
def _get_default_thread_count() -> int:
    """Cache the count, which a concurrent `map_batch_over_threads` temporarily sets to 1."""
    return torch.get_num_threads()


def disable_malloc_trimming(device: torch.device, *, keeps_large_blocks: bool) -> None:
    """Make glibc keep freed memory, for the whole process, if `device` is the CPU.

    By default it returns each step's activations to the kernel, and the page faults of the next
    step take up to a third of its time. Without `keeps_large_blocks`, it still returns the blocks
    of over `MAX_MMAP_THRESHOLD` bytes, such as those of a large decoded image.
    """
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        if keeps_large_blocks:
            libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_MMAP_THRESHOLD, MAX_MMAP_THRESHOLD)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def release_free_memory() -> None:
    """Return the memory that glibc has kept, despite `disable_malloc_trimming`, to the kernel."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
