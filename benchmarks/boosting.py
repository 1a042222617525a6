"""`python -m benchmarks.boosting DATASET_DIRECTORY`: time HOG and boosting.

The problem size is that of Azim et al.
"""

import resource
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

import vmmr
from benchmarks.timing import (
    BenchmarkResult,
    compute_speedup,
    describe_cpu,
    print_results,
    run_interleaved,
    time_call,
)
from vmmr.core.config.recipes import BoostingConfig, LabelMergeConfig
from vmmr.core.crop import ResizeConfig
from vmmr.core.utils.console import log_info
from vmmr.data.images import load_pixels
from vmmr.data.labels import get_labels
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.viewpoints import merge_viewpoints
from vmmr.models.boosting.augmentation import (
    HOG_IMAGE_HEIGHT,
    HOG_IMAGE_WIDTH,
    SUPERSAMPLING_FACTOR,
    create_grey_augmentations,
    get_flip_mask,
)
from vmmr.training.boosting.features import SubclassIndex, compute_hog_features
from vmmr.workflows.standalone import scan_directories

type Samples = tuple[np.ndarray, np.ndarray]  # features (N, D), targets (N,)

RESIZE_CONFIG = ResizeConfig(
    SUPERSAMPLING_FACTOR * HOG_IMAGE_WIDTH, SUPERSAMPLING_FACTOR * HOG_IMAGE_HEIGHT
)
ROUNDS_BY_WEAK_LEARNER = {"linear": 15, "kernel": 8}


def main(
    dataset_directory: Annotated[Path, typer.Argument(help="The output of `vmmr render`.")],
    quick: Annotated[
        bool, typer.Option("--quick", help="Compare only with the tuned LightGBM.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
) -> None:
    """Time HOG and GentleBoost.C against scikit-image, statsmodels, LightGBM and scikit-learn."""
    scan = scan_directories([DatasetLocation.from_path(dataset_directory)])
    rows = merge_viewpoints(scan, LabelMergeConfig(views="15", big_vehicles=True))
    rows["label"] = get_labels(rows, "type-view")
    training_samples, test_samples = _build_samples(rows)
    training_features, training_targets = training_samples

    vmmr_fits = {}
    for weak_learner, round_count in ROUNDS_BY_WEAK_LEARNER.items():
        estimator = vmmr.GentleBoostClassifier(round_count, weak_learner=weak_learner)
        vmmr_fits[weak_learner] = _measure_fit(estimator, training_samples, test_samples)
    # Read before any baseline runs, so that the peak is vmmr's.
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

    results: dict[str, BenchmarkResult] = {}
    if not quick:
        results["hog"] = _measure_hog_time(rows["path"][:100].tolist())
        results |= _measure_round_time(training_features, training_targets)
    for baseline_name, baseline in _create_baselines(tuned_only=quick).items():
        baseline_seconds, baseline_top1 = _measure_fit(baseline, training_samples, test_samples)
        for weak_learner, (seconds, top1) in vmmr_fits.items():
            results[f"{weak_learner} against {baseline_name}"] = compute_speedup(
                [seconds], [baseline_seconds], top1=top1, baseline_top1=baseline_top1
            )
    summary = f"{len(training_targets)} simulated samples, vmmr peak memory {peak_gigabytes:.2f} GB"
    print_results(results, f"{describe_cpu()}; {summary}", as_json)


def _build_samples(rows: pd.DataFrame) -> tuple[Samples, Samples]:
    """Return training samples augmented to the default sample count, and unaugmented test ones."""
    subclasses = SubclassIndex.from_rows(rows, "type-view", sorted(rows["label"].unique()))

    def build_split(split: str, samples_per_image: int) -> Samples:
        in_split = (rows["split"] == split).to_numpy()
        flip_mask = np.tile(get_flip_mask(samples_per_image), (in_split.sum(), 1))
        features = compute_hog_features(rows[in_split], flip_mask, RESIZE_CONFIG, Path(), seed=0)
        image_targets = subclasses.row_to_subclass[in_split, None]
        targets = np.where(
            flip_mask, subclasses.mirror_indices[image_targets], image_targets
        ).ravel()
        return features.reshape(len(targets), -1), targets

    training_image_count = (rows["split"] == "train").sum()
    samples_per_image = round(BoostingConfig().samples / training_image_count)
    return build_split("train", samples_per_image), build_split("test", 1)


def _measure_fit(
    estimator: Any, training_samples: Samples, test_samples: Samples
) -> tuple[float, float]:
    """Fit `estimator`, and return the elapsed seconds and its top-1 percentage."""
    seconds, _ = time_call(partial(estimator.fit, *training_samples))
    top1 = round(100 * estimator.score(*test_samples), 1)
    log_info(f"{estimator}: {seconds:.1f} s, top-1 {top1}%")
    return seconds, top1


def _create_baselines(tuned_only: bool) -> dict[str, Any]:
    from lightgbm import LGBMClassifier
    from sklearn.ensemble import HistGradientBoostingClassifier

    baselines: dict[str, Any] = {
        "LightGBM, tuned": LGBMClassifier(
            verbose=-1, colsample_bytree=0.2, max_bin=31, n_estimators=150, reg_lambda=1
        )
    }
    if not tuned_only:
        baselines["LightGBM"] = LGBMClassifier(verbose=-1)
        baselines["histogram boosting"] = HistGradientBoostingClassifier(random_state=0)
    return baselines


def _measure_hog_time(paths: list[str]) -> BenchmarkResult:
    """Time `vmmr.hog` against scikit-image, on 30 augmentations of each image in `paths`."""
    from skimage.feature import hog

    rng = np.random.default_rng(0)
    flip_mask = get_flip_mask(30)
    grey_images = np.concatenate(
        [
            create_grey_augmentations(load_pixels(path, RESIZE_CONFIG), flip_mask, rng)
            for path in paths
        ]
    )

    def compute_vmmr_hog() -> np.ndarray:
        return vmmr.hog(grey_images)

    def compute_baseline_hog() -> np.ndarray:
        options = {"orientations": 9, "pixels_per_cell": (8, 8), "cells_per_block": (1, 1)}
        return np.stack([hog(image, **options) for image in grey_images])

    max_difference = float(np.abs(compute_vmmr_hog() - compute_baseline_hog()).max())
    vmmr_seconds, baseline_seconds = run_interleaved(
        3, lambda: time_call(compute_vmmr_hog)[0], lambda: time_call(compute_baseline_hog)[0]
    )
    return compute_speedup(
        vmmr_seconds,
        baseline_seconds,
        pictures=len(grey_images),
        largest_difference=f"{max_difference:.0e}",
    )


def _measure_round_time(features: np.ndarray, targets: np.ndarray) -> dict[str, BenchmarkResult]:
    """Time a boosting round with each solver, against weighted least squares in statsmodels."""
    import statsmodels.api as sm

    class_count = targets.max() + 1
    design_matrix = sm.add_constant(features.astype(float))
    residuals = (targets == 0) - 1 / class_count
    weights = np.maximum(1 / class_count * (1 - 1 / class_count), np.abs(residuals) / 4)

    def time_baseline_round() -> float:
        # statsmodels takes equally long for every class, so only class 0 is timed.
        seconds, _ = time_call(lambda: sm.WLS(residuals / weights, design_matrix, weights).fit())
        return class_count * seconds

    def time_vmmr_round(solver: str, round_count: int) -> float:
        estimator = vmmr.GentleBoostClassifier(round_count, solver=solver)
        seconds, _ = time_call(partial(estimator.fit, features, targets))
        return seconds / round_count

    cg_seconds, exact_seconds, baseline_seconds = run_interleaved(
        2,
        partial(time_vmmr_round, "cg", round_count=5),
        partial(time_vmmr_round, "exact", round_count=1),
        time_baseline_round,
    )
    return {
        "round": compute_speedup(cg_seconds, baseline_seconds),
        "round, exact": compute_speedup(exact_seconds, baseline_seconds),
    }


if __name__ == "__main__":
    typer.run(main)
