"""A worker process per implementation, which isolates their process-wide state."""

import ctypes
import multiprocessing
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from benchmarks.flops import IS_FLOAT32_CPU

_worker_generators: list[Iterator[Any]] = []  # in a worker process, holds its only generator


@contextmanager
def start_worker[T](
    generator_function: Callable[..., Iterator[T]], *arguments: Any
) -> Iterator[Callable[[], T]]:
    """Create `generator_function(*arguments)` in a spawned process.

    Yield a function that advances the generator and returns its next value.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_create_generator, generator_function, *arguments).result()
        try:
            yield lambda: pool.submit(_advance_generator).result()
        finally:
            pool.submit(_close_generator).result()


def _create_generator(generator_function: Callable[..., Iterator[Any]], *arguments: Any) -> None:
    # A DataLoader must use the platform's default start method, not the inherited "spawn".
    multiprocessing.set_start_method(None, force=True)
    _worker_generators.append(generator_function(*arguments))


def _advance_generator() -> Any:
    value = next(_worker_generators[0])
    # In float32, a worker peaks at over 10 GB, which it must release before the next one runs.
    if IS_FLOAT32_CPU and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    return value


def _close_generator() -> None:
    _worker_generators.clear()  # this also stops the workers of any DataLoader that it holds
