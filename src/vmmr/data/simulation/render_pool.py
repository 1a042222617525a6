"""Parallel rendering in a process pool."""

import itertools
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Protocol

from vmmr.core.utils.console import iterate_with_progress
from vmmr.core.utils.parallel import get_cpu_count

JOBS_PER_CHUNK = 16


class RenderJob(Protocol):
    """A picklable description of a single image."""

    def write_image(self, output_directory: Path) -> None:
        """Render the image and write it under `output_directory`."""


def render_in_parallel(jobs: Sequence[RenderJob], output_directory: Path, description: str) -> None:
    """Run `jobs` on all cores, with a progress bar titled `description`.

    The workers are spawned processes, so a calling script needs a `__main__` guard.
    """
    worker_count = min(get_cpu_count(), 1 + len(jobs) // JOBS_PER_CHUNK)
    # Forking is unsafe once the caller has threads, and both Embree and PyTorch start some.
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"))
    try:
        results = pool.map(
            _run_job, jobs, itertools.repeat(output_directory), chunksize=JOBS_PER_CHUNK
        )
        for _ in iterate_with_progress(results, description, total=len(jobs)):
            pass
    finally:
        pool.shutdown(cancel_futures=True)


def _run_job(job: RenderJob, output_directory: Path) -> None:
    job.write_image(output_directory)
