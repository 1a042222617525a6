"""`python -m benchmarks`: time vmmr and each baseline on the same real images."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.timing import BenchmarkResult, describe_cpu, print_results
from vmmr.core.errors import VmmrError, suggest_alternative

BENCHMARK_NAMES = ("train_plain", "train_tuned", "loader", "to_accuracy", "predict")


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(BENCHMARK_NAMES)}.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Run the named benchmarks, or all of them, on the datasets in VMMR_TEST_DATA."""
    import torch

    from benchmarks import flops, prediction, training
    from benchmarks.dataset import load_manifest

    requested_names = set(names or BENCHMARK_NAMES)
    if unknown_names := sorted(requested_names - set(BENCHMARK_NAMES)):
        hint = suggest_alternative(unknown_names[0], BENCHMARK_NAMES)
        raise VmmrError(f"Unknown benchmark '{unknown_names[0]}'. {hint}")
    manifest = load_manifest()
    peak_gflops = flops.measure_peak_gflops()
    results: dict[str, BenchmarkResult] = {}

    def add_utilisation(result: BenchmarkResult, gflop_per_image: float) -> None:
        achieved_gflops = gflop_per_image * result["photos"] / result["seconds"]
        result["share_of_matmul_limit"] = round(achieved_gflops / peak_gflops, 2)

    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        if requested_names & {"train_plain", "train_tuned", "to_accuracy"}:
            results |= training.measure_epoch_time(manifest, work_directory)
            add_utilisation(results["train_tuned"], flops.count_training_gflop())
        if "loader" in requested_names:
            results["loader"] = training.measure_loader_time(manifest, work_directory)
        if "to_accuracy" in requested_names:
            results["to_accuracy"] = training.measure_time_to_accuracy(
                manifest, work_directory, results["train_tuned"]
            )
        if "predict" in requested_names:
            results["predict"] = prediction.measure_prediction_time(manifest)
            add_utilisation(results["predict"], flops.count_prediction_gflop())

    gpu_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    hardware = f"{describe_cpu()}, {gpu_name}, {peak_gflops:.0f} GFLOP/s, torch {torch.__version__}"
    print_results(results, hardware, as_json)


if __name__ == "__main__":
    try:
        typer.run(main)
    except VmmrError as error:
        sys.exit(f"Error: {error}")
