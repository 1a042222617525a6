"""`python -m benchmarks.onroad DATASET_DIRECTORY`: default classifiers on a small real dataset.

The classifiers are cross-validated on HOG features of the GTI vehicle images. Each fold holds out
one of GTI's four groups of cars, which differ in road position, and a quarter of the backgrounds,
in frame order.
"""

import re
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from lightgbm import LGBMClassifier
from PIL import Image
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import vmmr
from vmmr.cli.output import print_table
from vmmr.core.crop import ResizeConfig
from vmmr.data.images import load_pixels
from vmmr.evaluation.formatting import format_percent

CLASSIFIERS = {
    "GentleBoost.C": vmmr.GentleBoostClassifier(),
    "GentleBoost.C, kernel": vmmr.GentleBoostClassifier(weak_learner="kernel"),
    "LightGBM": LGBMClassifier(verbose=-1),
    "Histogram boosting": HistGradientBoostingClassifier(),
}


def main(
    dataset_directory: Annotated[
        Path, typer.Argument(help="A directory with the subdirectories car and background.")
    ],
) -> None:
    """Print each classifier's accuracy with the framings `crop` and `squash`."""
    car_files = sorted((dataset_directory / "car").iterdir())
    background_files = sorted((dataset_directory / "background").iterdir(), key=_parse_frame_number)
    files = [*car_files, *background_files]
    is_car = np.arange(len(files)) < len(car_files)

    car_groups = [file.stem.partition("-")[0] for file in car_files]
    group_names, car_folds = np.unique(car_groups, return_inverse=True)
    background_folds = np.arange(len(background_files)) * len(group_names) // len(background_files)
    folds = PredefinedSplit([*car_folds, *background_folds])

    feature_sets = [_compute_features(files, crop=True), _compute_features(files, crop=False)]
    rows = []
    for name, classifier in CLASSIFIERS.items():
        row = [name]
        for features in feature_sets:
            predictions = cross_val_predict(classifier, features, is_car, cv=folds)
            row.append(format_percent((predictions == is_car).mean()))
        rows.append(row)
    print_table(["Top-1 %", "Cropped", "Squashed"], rows)


def _parse_frame_number(file: Path) -> int:
    return int(re.sub(r"\D", "", file.stem))


def _compute_features(files: list[Path], crop: bool) -> np.ndarray:
    images = (Image.fromarray(load_pixels(file, ResizeConfig(100, 50, crop))) for file in files)
    return vmmr.hog([np.asarray(image.convert("L")) for image in images])


if __name__ == "__main__":
    typer.run(main)
