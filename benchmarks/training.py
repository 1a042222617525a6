"""The training benchmarks: `train_plain`, `train_tuned`, `loader` and `to_accuracy`."""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import torch

import vmmr
from benchmarks.baselines import (
    IMAGE_SIZE,
    PAPER_CONFIG,
    BaselineTrainer,
    Loader,
    create_plain_loader,
    create_timm_loader,
)
from benchmarks.dataset import copy_to_class_directories, select_splits
from benchmarks.flops import IS_FLOAT32_CPU
from benchmarks.reference import (
    EPOCH_COUNT,
    REFERENCE_FILE,
    SPLITS_BY_TEST_SET,
    compute_dataset_hash,
)
from benchmarks.timing import BenchmarkResult, compute_speedup, run_interleaved, time_call
from benchmarks.workers import start_worker
from vmmr.core.utils.files import read_json
from vmmr.core.utils.parallel import get_cpu_count
from vmmr.models.network.device import disable_malloc_trimming, select_device
from vmmr.models.network.model import Network
from vmmr.training.network.augmentation import augment_batch
from vmmr.training.network.curriculum import sample_batches
from vmmr.training.network.dataset import TrainingDataset
from vmmr.training.network.trainer import Trainer

type EpochRun = tuple[float, float]  # seconds, mean loss

RUN_COUNT = 5
PLAIN_RUN_COUNT = 3  # an epoch of the plain baseline takes a minute or more
CPU_IMAGES_PER_EPOCH = 128 if IS_FLOAT32_CPU else 320
IMAGES_PER_EPOCH = 3200 if torch.cuda.is_available() else CPU_IMAGES_PER_EPOCH
LOADER_IMAGE_COUNT = 1280
CANDIDATE_WORKER_COUNTS = sorted({get_cpu_count() * quarters // 4 for quarters in range(1, 5)})


def measure_epoch_time(manifest: pd.DataFrame, work_directory: Path) -> dict[str, BenchmarkResult]:
    """Time epochs of the `paper` recipe, and return the results `train_plain` and `train_tuned`."""
    image_directory = work_directory / "epoch"
    rows = select_splits(manifest, "train")[:IMAGES_PER_EPOCH]
    rows = copy_to_class_directories(rows, image_directory)
    with (
        start_worker(_time_vmmr_epochs, rows, work_directory / "epoch-cache") as run_vmmr,
        start_worker(_time_plain_epochs, rows, image_directory) as run_plain,
        start_worker(_time_tuned_epochs, rows, image_directory) as run_tuned,
    ):
        vmmr_runs, plain_runs, tuned_runs = run_interleaved(
            PLAIN_RUN_COUNT, run_vmmr, run_plain, run_tuned
        )
        for _ in range(RUN_COUNT - PLAIN_RUN_COUNT):
            vmmr_runs.append(run_vmmr())
            tuned_runs.append(run_tuned())
        head_only_seconds, _ = run_tuned()

    results = {
        name: compute_speedup(
            [seconds for seconds, _ in vmmr_runs[: len(baseline_runs)]],
            [seconds for seconds, _ in baseline_runs],
            photos=len(rows),
            loss=[loss for _, loss in vmmr_runs],
            baseline_loss=[loss for _, loss in baseline_runs],
        )
        for name, baseline_runs in (("train_plain", plain_runs), ("train_tuned", tuned_runs))
    }
    results["train_tuned"]["baseline_head_seconds"] = round(head_only_seconds, 2)
    return results


def measure_loader_time(manifest: pd.DataFrame, work_directory: Path) -> BenchmarkResult:
    """Time passes over augmented batches of large images, excluding vmmr's one-off decoding."""
    image_directory = work_directory / "large"
    rows = select_splits(manifest, "train")[:LOADER_IMAGE_COUNT]
    rows = copy_to_class_directories(rows, image_directory, upscale=True)
    with (
        start_worker(_time_vmmr_loader, rows, work_directory / "large-cache") as run_vmmr,
        start_worker(_time_plain_loader, image_directory) as run_baseline,
    ):
        decoding_seconds, vmmr_statistics = run_vmmr()
        baseline_statistics = run_baseline()
        vmmr_seconds, baseline_seconds = run_interleaved(RUN_COUNT, run_vmmr, run_baseline)
    batch_count = len(rows) / PAPER_CONFIG.batch_size
    return compute_speedup(
        vmmr_seconds,
        baseline_seconds,
        batches_a_second=round(batch_count / median(vmmr_seconds), 1),
        seconds_to_decode_once=round(decoding_seconds, 2),
        mean_and_spread=vmmr_statistics,
        baseline_mean_and_spread=baseline_statistics,
    )


def measure_time_to_accuracy(
    manifest: pd.DataFrame, work_directory: Path, tuned_result: BenchmarkResult
) -> BenchmarkResult:
    """Time `vmmr train` with an empty cache, against a full run of the tuned baseline.

    The baseline's time is extrapolated from the epochs in `tuned_result`, and its accuracy is read
    from `REFERENCE_FILE`.
    """
    data_directory = work_directory / "raw"
    bundle_directory = work_directory / "model"
    rows = copy_to_class_directories(select_splits(manifest, "train", "validation"), data_directory)
    relative_paths = [Path(path).relative_to(data_directory).as_posix() for path in rows["path"]]
    labels = rows[["class", "make", "model", "group", "split"]].assign(path=relative_paths)
    labels.to_csv(data_directory / "labels.csv", index=False)

    options = ["--data", str(data_directory), "--out", str(bundle_directory)]
    options += ["--set", "open_set=false"]  # the same classes as the baseline
    command = [sys.executable, "-m", "vmmr", "train", *options]
    environment = os.environ | {"VMMR_CACHE": str(work_directory / "cold")}
    vmmr_seconds, _ = time_call(
        lambda: subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
    )

    predictor = vmmr.load(bundle_directory)
    top1_by_test_set = {}
    for name, split in SPLITS_BY_TEST_SET.items():
        test_rows = select_splits(manifest, split)
        predictions = predictor.predict(test_rows["path"].tolist())
        is_correct = test_rows["label"] == [prediction["label"] for prediction in predictions]
        top1_by_test_set[name] = round(100 * is_correct.mean(), 1)

    head_only_seconds = PAPER_CONFIG.head_epochs * tuned_result["baseline_head_seconds"]
    full_seconds = (EPOCH_COUNT - PAPER_CONFIG.head_epochs) * tuned_result["baseline_seconds"]
    image_count_ratio = len(select_splits(manifest, "train")) / tuned_result["photos"]
    reference = read_json(REFERENCE_FILE)
    if reference["photos"] == compute_dataset_hash(manifest):
        reference_status = "the same"
    else:
        reference_status = "others: run `python -m benchmarks.reference`"
    return compute_speedup(
        [vmmr_seconds],
        [image_count_ratio * (head_only_seconds + full_seconds)],
        top1=top1_by_test_set,
        baseline_top1=reference["top1"],
        baseline_photos=reference_status,
    )


def _decode_dataset(rows: pd.DataFrame, cache_directory: Path) -> tuple[float, TrainingDataset]:
    """Decode the images into `cache_directory`, and return the elapsed seconds and the dataset."""
    os.environ["VMMR_CACHE"] = str(cache_directory)
    targets, _ = pd.factorize(rows["label"], sort=True)
    return time_call(lambda: TrainingDataset.from_rows(rows, targets, IMAGE_SIZE, Path()))


def _time_vmmr_epochs(rows: pd.DataFrame, cache_directory: Path) -> Iterator[EpochRun]:
    """Yield vmmr's epochs. The time of the first includes decoding."""
    class_count = rows["label"].nunique()
    config = PAPER_CONFIG.model_copy(update={"head_epochs": 0, "epochs": RUN_COUNT})
    decoding_seconds, dataset = _decode_dataset(rows, cache_directory)

    def create_trainer() -> Trainer:
        torch.manual_seed(0)
        network = Network.from_timm(PAPER_CONFIG.backbone, IMAGE_SIZE, class_count, pretrained=True)
        class_start_epochs = np.ones(class_count, int)
        return Trainer(network, dataset, config, class_start_epochs, flip=True)

    create_trainer().train_epoch(1)  # warm-up on a separate network, as in the tuned baseline
    trainer = create_trainer()
    for epoch in count(1):
        seconds, metrics = time_call(partial(trainer.train_epoch, epoch))
        if epoch == 1:
            seconds += decoding_seconds
        yield seconds, round(metrics["train_loss"], 2)


def _time_plain_epochs(rows: pd.DataFrame, image_directory: Path) -> Iterator[EpochRun]:
    trainer = BaselineTrainer(sorted(rows["label"].unique()), is_tuned=False)
    loader = create_plain_loader(image_directory, min(4, get_cpu_count()))
    while True:
        seconds, loss = time_call(partial(trainer.train_epoch, loader))
        yield seconds, round(loss, 2)


def _time_tuned_epochs(rows: pd.DataFrame, image_directory: Path) -> Iterator[EpochRun]:
    """Yield `RUN_COUNT` epochs of the whole network, then one of the head only."""
    classes = sorted(rows["label"].unique())
    loader = _select_fastest_loader(
        partial(create_timm_loader, image_directory),
        BaselineTrainer(classes, is_tuned=True).train_epoch,
    )
    trainer = BaselineTrainer(classes, is_tuned=True)
    for run_index in range(RUN_COUNT + 1):
        head_only = run_index == RUN_COUNT
        seconds, loss = time_call(partial(trainer.train_epoch, loader, head_only))
        yield seconds, round(loss, 2)


def _time_vmmr_loader(rows: pd.DataFrame, cache_directory: Path) -> Iterator[Any]:
    """Yield the decoding time with the pixel statistics, then the seconds of each further pass."""
    device = select_device()
    rng = np.random.default_rng(0)
    network = Network.from_timm(PAPER_CONFIG.backbone, IMAGE_SIZE, class_count=2, pretrained=False)
    decoding_seconds, dataset = _decode_dataset(rows, cache_directory)
    disable_malloc_trimming(device)

    def generate_batches() -> Iterator[torch.Tensor]:
        batch_indices = sample_batches(dataset.train_indices, dataset.targets, PAPER_CONFIG, rng)
        for pixels, _ in dataset.iterate_batches(batch_indices, device):
            yield network.normalise_images(augment_batch(pixels, PAPER_CONFIG, flip=True))

    yield decoding_seconds, _compute_mean_and_std(generate_batches())
    while True:
        yield _time_iteration(generate_batches())


def _time_plain_loader(image_directory: Path) -> Iterator[Any]:
    """Yield the pixel statistics, then the seconds of each further pass."""

    def generate_batches(loader: Loader) -> Iterator[torch.Tensor]:
        return (images.to(select_device(), non_blocking=True) for images, _ in loader)

    loader = _select_fastest_loader(
        partial(create_plain_loader, image_directory),
        lambda candidate: _time_iteration(generate_batches(candidate)),
    )
    yield _compute_mean_and_std(generate_batches(loader))
    while True:
        yield _time_iteration(generate_batches(loader))


def _select_fastest_loader(
    create_loader: Callable[[int], Loader], run_workload: Callable[[Loader], object]
) -> Loader:
    """Return the loader whose worker count makes `run_workload` fastest."""
    run_workload(create_loader(CANDIDATE_WORKER_COUNTS[0]))  # warm-up
    loaders = [create_loader(worker_count) for worker_count in CANDIDATE_WORKER_COUNTS]
    for loader in loaders:
        next(iter(loader))  # starts its persistent workers
    return min(loaders, key=lambda loader: time_call(partial(run_workload, loader))[0])


def _time_iteration(batches: Iterable[torch.Tensor]) -> float:
    def drain_batches() -> None:
        (last_batch,) = deque(batches, maxlen=1)
        last_batch[0, 0, 0, 0].item()  # waits for an asynchronous device to finish

    seconds, _ = time_call(drain_batches)
    return seconds


def _compute_mean_and_std(batches: Iterable[torch.Tensor]) -> list[float]:
    """Return the mean and the standard deviation of the pixels, each averaged over `batches`."""
    statistics = torch.stack([torch.stack([batch.mean(), batch.std()]) for batch in batches])
    return [round(value, 2) for value in statistics.mean(dim=0).tolist()]
