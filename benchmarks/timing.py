"""Interleaved timing, and the reporting of speed-ups."""

import json
import platform
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from vmmr.cli.output import print_table
from vmmr.core.utils.parallel import get_cpu_count

# Has the `TIMING_KEYS`, and any details that are specific to the benchmark.
type BenchmarkResult = dict[str, Any]

TIMING_KEYS = ("ratio", "spread", "seconds", "baseline_seconds")


def time_call[T](function: Callable[[], T]) -> tuple[float, T]:
    """Call `function`, and return the elapsed seconds and its return value."""
    start_time = time.perf_counter()
    value = function()
    return time.perf_counter() - start_time, value


def run_interleaved[T](run_count: int, *functions: Callable[[], T]) -> list[list[T]]:
    """Call `functions` round-robin, `run_count` times each, and return each one's return values.

    Interleaving makes a temporary slowdown of the machine affect all of them.
    """
    values_by_run = [[function() for function in functions] for _ in range(run_count)]
    return [list(values) for values in zip(*values_by_run, strict=True)]


def compute_speedup(
    vmmr_seconds: list[float], baseline_seconds: list[float], **details: Any
) -> BenchmarkResult:
    """Return the median and range of the paired runs' speed-ups, the median times and `details`."""
    ratios = [
        baseline_time / vmmr_time
        for vmmr_time, baseline_time in zip(vmmr_seconds, baseline_seconds, strict=True)
    ]
    return {
        "ratio": round(median(ratios), 2),
        "spread": [round(min(ratios), 2), round(max(ratios), 2)],
        "seconds": round(median(vmmr_seconds), 3),
        "baseline_seconds": round(median(baseline_seconds), 3),
        **details,
    }


def describe_cpu() -> str:
    """Return the CPU's model name and the number of usable cores."""
    cpuinfo_file = Path("/proc/cpuinfo")
    lines = cpuinfo_file.read_text().splitlines() if cpuinfo_file.is_file() else []
    model_name = next((line.partition(": ")[2] for line in lines if "model name" in line), None)
    return f"{model_name or platform.processor()}, {get_cpu_count()} cores"


def print_results(results: dict[str, BenchmarkResult], hardware: str, as_json: bool) -> None:
    """Print `results`, keyed by benchmark name, as JSON or as a table titled `hardware`."""
    if as_json:
        report = {name: result | {"hardware": hardware} for name, result in results.items()}
        print(json.dumps(report))
        return
    header = ["Name", "Ratio", "Range", "vmmr (s)", "Baseline (s)", "Details"]
    print_table(header, [_format_row(name, result) for name, result in results.items()], hardware)


def _format_row(name: str, result: BenchmarkResult) -> list[object]:
    min_ratio, max_ratio = result["spread"]
    details = [f"{key}: {value}" for key, value in result.items() if key not in TIMING_KEYS]
    return [
        name,
        f"{result['ratio']}×",
        f"{min_ratio} to {max_ratio}",
        result["seconds"],
        result["baseline_seconds"],
        "\n".join(details),
    ]
