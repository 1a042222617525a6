"""Thread pools for work that releases the GIL: reading, hashing and decoding images."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

MAX_THREAD_COUNT = 32


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    return os.process_cpu_count() or 1


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], buffer_size: int = 256
) -> Iterator[R]:
    """Apply `function` to `items` in a thread pool, and yield the results in order.

    At most `buffer_size` results are computed ahead of the consumer, which bounds memory use.
    """
    with ThreadPoolExecutor(min(get_cpu_count(), MAX_THREAD_COUNT)) as executor:
        yield from executor.map(function, items, buffersize=buffer_size)
