"""Multi-process execution under torchrun. In a single process, the collectives are no-ops."""

import atexit
import ctypes
import json
import os
import re
import signal
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vmmr.core.errors import VmmrError
from vmmr.core.utils.parallel import get_cpu_count

if TYPE_CHECKING:
    from torch import Tensor

# Other launchers also set RANK and WORLD_SIZE, so they are read only under torchrun.
_IS_TORCHRUN_WORKER = "TORCHELASTIC_RUN_ID" in os.environ
RANK = int(os.environ.get("RANK") or 0) if _IS_TORCHRUN_WORKER else 0
WORLD_SIZE = int(os.environ.get("WORLD_SIZE") or 1) if _IS_TORCHRUN_WORKER else 1
IS_MAIN_PROCESS = RANK == 0  # only the main process prints and writes outputs

RENDEZVOUS_ENV_VAR = "VMMR_RENDEZVOUS"
PR_SET_PDEATHSIG = 1  # from prctl.h
COLLECTIVE_TIMEOUT_HOURS = 12  # the workers may wait while one of them decodes a new dataset


@cache
def has_usable_cuda() -> bool:
    """Return whether there is a CUDA device for which this build of torch has kernels."""
    import torch

    if not torch.cuda.is_available():
        return False
    major, minor = torch.cuda.get_device_capability()
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code (sm) runs on later minor versions, and PTX (compute) on any later version.
    is_supported = not targets or any(  # a ROCm build lists neither
        (int(target_major), int(target_minor)) <= (major, minor)
        and (target_type == "compute" or int(target_major) == major)
        for target_type, target_major, target_minor in targets
    )
    if not is_supported:
        from vmmr.core.utils.console import log_warning  # that module imports this one

        log_warning(
            f"Using the CPU: torch {torch.__version__} has no kernels for this GPU's compute "
            f"capability {major}.{minor}. Install a build of torch that supports it."
        )
    return is_supported


def relaunch_with_torchrun(process_count: int) -> bool:
    """Run the current command under torchrun with `process_count` workers, and return True.

    Return False at once if `process_count` is 1 or this process is already a worker: the caller
    then does the work. Raises `VmmrError` if there are too few GPUs or a worker fails.
    """
    if WORLD_SIZE > 1 and sys.platform == "linux":
        # torchrun starts each worker in a new session, where it would outlive a killed parent.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if process_count == 1 or WORLD_SIZE > 1:
        return False

    import torch
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    gpu_count = torch.cuda.device_count() if has_usable_cuda() else 0
    if 0 < gpu_count < process_count:
        raise VmmrError(
            f"processes={process_count} exceeds the number of GPUs, which is {gpu_count}. "
            "Reduce `processes`."
        )
    with tempfile.TemporaryDirectory() as rendezvous_directory:
        # By default torchrun listens on every interface. Use file stores and loopback instead.
        loopback_interface = "lo0" if sys.platform == "darwin" else "lo"
        os.environ.update(
            {
                RENDEZVOUS_ENV_VAR: Path(rendezvous_directory, "workers").as_uri(),
                "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
                "GLOO_SOCKET_IFNAME": loopback_interface,
                "NCCL_SOCKET_IFNAME": loopback_interface,
            }
        )
        os.environ.setdefault("OMP_NUM_THREADS", str(max(get_cpu_count() // process_count, 1)))
        torchrun_options = [
            "--rdzv-backend=c10d",
            "--rdzv-conf=store_type=file",
            "--local-addr=127.0.0.1",
            f"--rdzv-endpoint={Path(rendezvous_directory, 'agent')}",
            f"--nproc-per-node={process_count}",
        ]
        try:
            run.main([*torchrun_options, "--module", "--", "vmmr", *sys.argv[1:]])
        except ChildFailedError:
            raise VmmrError(
                f"One of the {process_count} worker processes failed. See its error above."
            ) from None
        except SignalException as error:
            sys.exit(128 + error.sigval)
    return True


@cache
def init_process_group() -> None:
    """Initialise the default process group and select this worker's GPU, on the first call only."""
    from datetime import timedelta

    import torch
    from torch import distributed

    has_cuda = has_usable_cuda()
    if has_cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group(
        backend="cpu:gloo,cuda:nccl" if has_cuda else "gloo",
        init_method=os.environ.get(RENDEZVOUS_ENV_VAR, "env://"),
        timeout=timedelta(hours=COLLECTIVE_TIMEOUT_HOURS),
        world_size=WORLD_SIZE,
        rank=RANK,
    )
    atexit.register(distributed.destroy_process_group)


def get_local_shard[T](items: Sequence[T]) -> Sequence[T]:
    """Return this process's shard of `items`. Each item is in one shard, and none is padded."""
    return items[RANK::WORLD_SIZE]


def all_gather_json(local_results: list[Any]) -> list[Any]:
    """Gather each process's results for its `get_local_shard`, in the original item order.

    The results must be JSON-serialisable. Unlike `torch.distributed.all_gather_object`, this
    avoids pickle.
    """
    if WORLD_SIZE == 1:
        return local_results
    import torch

    payload = torch.frombuffer(bytearray(json.dumps(local_results).encode()), dtype=torch.uint8)
    # Each process fills only its segment of a zeroed tensor, so the sum is a concatenation.
    rank_one_hot = torch.eye(WORLD_SIZE, dtype=torch.long)[RANK]
    payload_sizes = all_reduce_sum(len(payload) * rank_one_hot).tolist()
    buffer = torch.zeros(sum(payload_sizes), dtype=torch.uint8)
    buffer.split(payload_sizes)[RANK].copy_(payload)
    payloads = all_reduce_sum(buffer).split(payload_sizes)

    shards = [json.loads(payload.numpy().tobytes()) for payload in payloads]
    item_count = sum(map(len, shards))
    return [shards[index % WORLD_SIZE][index // WORLD_SIZE] for index in range(item_count)]


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Sum `tensor` over all processes in place, and return it."""
    if WORLD_SIZE > 1:
        from torch import distributed

        init_process_group()
        distributed.all_reduce(tensor)
    return tensor


def wait_for_all_processes() -> None:
    """Block until every process has called this function."""
    all_gather_json([])
