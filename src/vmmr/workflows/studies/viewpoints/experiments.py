"""Render the simulated images of the study `views`, and train and run its models.

These models are not experiments of the project, which never mixes simulated images with photos.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vmmr.core.bundle import BundleMetadata, read_metadata
from vmmr.core.config.recipes import BOOSTING, RECIPES, TrainingConfig
from vmmr.core.constants import (
    BACKGROUND,
    DEFAULT_SCENE_COUNT,
    DEFAULT_TEST_MODEL_COUNT,
    DEFAULT_TRAINING_MODEL_COUNT,
    StudySize,
)
from vmmr.core.taxonomy.parser import get_builtin_taxonomy
from vmmr.core.utils.console import log_info
from vmmr.core.utils.files import compute_digest
from vmmr.data.image_record import to_image_records
from vmmr.data.labels import get_labels
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.scan import filter_valid_rows, prefix_paths, scan_dataset
from vmmr.data.simulation.vehicles.procedural import create_designs
from vmmr.data.simulation.viewpoint_dataset import VehicleAsset, write_viewpoint_dataset
from vmmr.data.training_set import select_training_set
from vmmr.data.viewpoints import SIMULATED_TYPES, merge_viewpoints, parse_vehicle_type
from vmmr.inference.predictor import Predictor
from vmmr.models.factory import load_model
from vmmr.training.train import train_model


@dataclass(frozen=True)
class DatasetSize:
    """The amount of simulated data at one study size. Vehicle counts are per vehicle type."""

    training_vehicles: int
    validation_vehicles: int
    test_vehicles: int
    boosting_samples: int  # the recipe's `samples`, for a model of all types
    # A backbone is about 1000 times as slow as HOG, so it uses a subset of the training vehicles.
    backbone_training_vehicles: int


DATASET_SIZES: dict[StudySize, DatasetSize] = {
    "quick": DatasetSize(
        training_vehicles=12,
        validation_vehicles=2,
        test_vehicles=3,
        boosting_samples=12_000,
        backbone_training_vehicles=4,
    ),
    "full": DatasetSize(
        training_vehicles=DEFAULT_TRAINING_MODEL_COUNT,
        validation_vehicles=4,
        test_vehicles=DEFAULT_TEST_MODEL_COUNT,
        boosting_samples=75_000,
        backbone_training_vehicles=9,
    ),
}


@dataclass(frozen=True)
class ViewpointExperiment:
    """One model at the level `type-view`: its training images and its `TrainingConfig` values."""

    vehicle_types: tuple[str, ...] = SIMULATED_TYPES
    views: str = "15"
    big_vehicles: bool = False
    approach: str = "joint"
    algorithm: str = "gentleboost"
    weak_learner: str | None = None  # None selects the algorithm's default
    recipe: str = BOOSTING
    trains_between_views: bool = True  # False trains only on images at the 25 standard views


class ViewpointRunner:
    """Renders images and trains models on demand.

    Both are stored in `cache_directory`, so a rerun only predicts. If set, `backbone` replaces the
    default of the recipes that have one.
    """

    def __init__(
        self, cache_directory: Path, size: StudySize, seed: int, backbone: str | None
    ) -> None:
        self.cache_directory = cache_directory
        self.dataset_size = DATASET_SIZES[size]
        self.seed = seed
        self.backbone = backbone
        self._predictions: dict[tuple[ViewpointExperiment, str], pd.DataFrame] = {}

    @cached_property
    def images(self) -> pd.DataFrame:
        """The images of the procedural vehicles, in all splits."""
        vehicles = [
            *create_designs("train", self.dataset_size.training_vehicles),
            *create_designs("validation", self.dataset_size.validation_vehicles),
            *create_designs("test", self.dataset_size.test_vehicles),
        ]
        return self.render_dataset("vehicles", vehicles)

    @cached_property
    def test_images(self) -> pd.DataFrame:
        """The images of the held-out vehicles."""
        return self.images[self.images["split"] == "test"]

    def render_dataset(self, name: str, vehicles: Sequence[VehicleAsset]) -> pd.DataFrame:
        """Render `vehicles` as the dataset `name` unless it is cached, and return its scan.

        The added column `is_between_views` marks the images from between the standard views.
        """
        directory = self.cache_directory / name
        if not directory.is_dir():
            write_viewpoint_dataset(
                directory, vehicles, scene_count=DEFAULT_SCENE_COUNT, seed=self.seed
            )
        location = DatasetLocation.from_path(directory)
        source = f"_{name}"  # a project's dataset cannot start with an underscore
        scan = scan_dataset(location, location.read_annotations(get_builtin_taxonomy()), source)
        rows = filter_valid_rows(prefix_paths(directory, scan))
        # A vehicle's files are named VIEW.SCENE.jpg, and even scenes are between the views.
        scene_numbers = rows["path"].str.extract(r"\.(\d+)\.jpg$", expand=False)
        return rows.assign(is_between_views=scene_numbers.fillna("1").astype(int) % 2 == 0)

    def ensure_bundle(self, experiment: ViewpointExperiment) -> Path:
        """Train `experiment` unless it is cached, and return its bundle directory."""
        cache_key = compute_digest([repr((experiment, self.backbone)).encode()])
        bundle_directory = self.cache_directory / "models" / cache_key
        if not bundle_directory.is_dir():
            log_info(f"Training {experiment}")
            config = self._build_config(experiment)
            images = _add_labels(self._select_training_images(experiment, config), config)
            rows = select_training_set(images, subject=str(experiment), hint="")
            train_model(
                rows, "type-view", config, image_root=Path(), output_directory=bundle_directory
            )
        return bundle_directory

    def load_metadata(self, experiment: ViewpointExperiment) -> BundleMetadata:
        """Return the bundle metadata of `experiment`, training it first if necessary."""
        return read_metadata(self.ensure_bundle(experiment))

    def predict_images(
        self, experiment: ViewpointExperiment, images: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Predict the backgrounds and the experiment's vehicle types among `images`.

        `images` defaults to `test_images`. It must have one `source`, by which the result is
        cached. The result adds the columns `label`, `predicted_label`, `is_type_correct` and
        `is_view_correct`, which requires the correct type too.
        """
        if images is None:
            images = self.test_images
        cache_key = (experiment, images["source"].iloc[0])
        if cache_key not in self._predictions:
            rows = _add_labels(_select_types(images, experiment), self._build_config(experiment))
            predictor = Predictor(*load_model(self.ensure_bundle(experiment)))
            predictions = predictor.stream_records(to_image_records(rows, Path()), top=1)
            predicted_labels = np.array([prediction["label"] for prediction in predictions])
            predicted_types = [parse_vehicle_type(label) for label in predicted_labels]
            self._predictions[cache_key] = rows.assign(
                predicted_label=predicted_labels,
                is_view_correct=rows["label"] == predicted_labels,
                is_type_correct=rows["type"] == predicted_types,
            )
        return self._predictions[cache_key]

    def _build_config(self, experiment: ViewpointExperiment) -> TrainingConfig:
        type_count = len(experiment.vehicle_types)
        overrides: dict[str, Any] = {
            "open_set": False,
            "approach": experiment.approach,
            "algorithm": experiment.algorithm,
            "weak_learner": experiment.weak_learner,
            "samples": self.dataset_size.boosting_samples * type_count // len(SIMULATED_TYPES),
        }
        if self.backbone:
            overrides["backbone"] = self.backbone
        values = {
            "recipe": experiment.recipe,
            "views": experiment.views,
            "big_vehicles": experiment.big_vehicles,
            "seed": self.seed,
            # A recipe rejects the keys that it does not use.
            **{key: value for key, value in overrides.items() if key in RECIPES[experiment.recipe]},
        }
        return TrainingConfig.parse_values(values, "The study 'views'")

    def _select_training_images(
        self, experiment: ViewpointExperiment, config: TrainingConfig
    ) -> pd.DataFrame:
        rows = _select_types(self.images, experiment)
        if config.family.has_frozen_backbone:
            vehicles = [
                *create_designs("train", self.dataset_size.backbone_training_vehicles),
                *create_designs("validation", 1),
            ]
            rows = rows[rows["group"].str.startswith(tuple(vehicle.name for vehicle in vehicles))]
        return rows if experiment.trains_between_views else rows[~rows["is_between_views"]]


def _select_types(images: pd.DataFrame, experiment: ViewpointExperiment) -> pd.DataFrame:
    return images[images["type"].isin([*experiment.vehicle_types, BACKGROUND])]


def _add_labels(images: pd.DataFrame, config: TrainingConfig) -> pd.DataFrame:
    images = merge_viewpoints(images, config)
    return images.assign(label=get_labels(images, "type-view"))
