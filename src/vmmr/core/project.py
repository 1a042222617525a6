"""A project's configuration and directory layout. The paths must match those in `dvc.yaml`."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from vmmr.core.config.params import FUSION_NAME, OWN_CLASSES, ExperimentConfig, Params, load_params
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import Taxonomy, get_builtin_taxonomy
from vmmr.core.taxonomy.presets import Preset, load_preset


@dataclass(frozen=True)
class Project:
    """A directory that has `params.yaml` and vmmr's `dvc.yaml`. Files are read on first use."""

    root: Path

    @classmethod
    def find_enclosing(cls) -> Self | None:
        """Return the project that contains the working directory, or None."""
        working_directory = Path.cwd()
        for directory in (working_directory, *working_directory.parents):
            pipeline_file = directory / "dvc.yaml"
            if (
                (directory / "params.yaml").is_file()
                and pipeline_file.is_file()
                and b"vmmr stage" in pipeline_file.read_bytes()  # or it is another DVC project
            ):
                return cls(directory)
        return None

    @classmethod
    def require_enclosing(cls) -> Self:
        """Return the project that contains the working directory, or raise `VmmrError`."""
        if project := cls.find_enclosing():
            return project
        raise VmmrError(
            f"{Path.cwd()} is not in a project. Change to a project directory, or create one with "
            "`vmmr init DIR`."
        )

    # Configuration

    @cached_property
    def params(self) -> Params:
        """The validated content of `params.yaml`."""
        return load_params(self.params_file)

    @cached_property
    def preset(self) -> Preset | None:
        """The preset that `fusion.preset` names, if it is set."""
        name = self.params.fusion.preset
        return load_preset(name, self.taxonomy_directory, "fusion.preset") if name else None

    @property
    def level(self) -> Level:
        """The default label level: the preset's, or else `fusion.level`."""
        return self.preset.level if self.preset else self.params.fusion.level

    def get_preset(self, experiment: str) -> Preset | None:
        """Return the preset that defines the classes of `experiment`, or None."""
        config = self.params.get_experiment(experiment)
        if config.classes == OWN_CLASSES:
            return None
        if config.classes == FUSION_NAME:
            return self.preset if config.level in (None, self.level) else None
        params_key = f"experiments.{experiment}.classes"
        preset = load_preset(config.classes, self.taxonomy_directory, params_key)
        if config.level not in (None, preset.level):
            raise VmmrError(
                f"params.yaml: {params_key} names a preset at level '{preset.level}', but the "
                f"experiment has level '{config.level}'. Remove the experiment's `level`."
            )
        return preset

    def get_training_config(self, experiment: str) -> ExperimentConfig:
        """Return the configuration of `experiment`. A preset makes `open_set` false by default."""
        config = self.params.get_experiment(experiment)
        if config.open_set is None and self.get_preset(experiment):
            return config.model_copy(update={"open_set": False})
        return config

    def get_class_selection(self, experiment: str) -> str:
        """Return the effective `classes` of `experiment`. An open-set model defaults to `own`."""
        config = self.get_training_config(experiment)
        if self.get_preset(experiment):
            return config.classes
        return config.get_class_selection(config.is_open_set)

    def get_level(self, experiment: str) -> Level:
        """Return the label level of `experiment`: its preset's, its `level`, or the default."""
        if preset := self.get_preset(experiment):
            return preset.level
        return self.params.get_experiment(experiment).level or self.level

    @cached_property
    def taxonomy(self) -> Taxonomy:
        """The built-in taxonomy, extended by `taxonomy/names.toml` if that file exists."""
        names_file = self.taxonomy_directory / "names.toml"
        return Taxonomy(names_file) if names_file.is_file() else get_builtin_taxonomy()

    # Inputs

    @property
    def taxonomy_directory(self) -> Path:
        return self.root / "taxonomy"

    @property
    def corrections_file(self) -> Path:
        return self.taxonomy_directory / "corrections.csv"

    @property
    def params_file(self) -> Path:
        return self.root / "params.yaml"

    @property
    def checkout_root(self) -> Path:
        """The user's checkout. It differs from `root` while DVC runs in a temporary copy."""
        return Path(os.environ.get("DVC_ROOT", self.root))

    @property
    def raw_directory(self) -> Path:
        return self.root / "data/raw"

    @property
    def sample_directory(self) -> Path:
        return self.root / "data/sample"

    @property
    def dataset_paths(self) -> dict[str, Path]:
        """The directory or label table of each dataset in use, with the sample datasets first."""
        paths = {name: self.sample_directory / name for name in self.params.sample_datasets}
        for name, config in self.params.datasets.items():
            if config.path:
                paths[name] = self.checkout_root / Path(config.path).expanduser()
            else:
                paths[name] = self.raw_directory / name
        return paths

    @property
    def dataset_directories(self) -> dict[str, Path]:
        """`dataset_paths`, with each file replaced by its dataset's directory."""
        return {
            name: find_dataset_directory(path) if path.is_file() else path
            for name, path in self.dataset_paths.items()
        }

    def to_portable_path(self, path: Path) -> Path:
        """Return `path` as the outputs store it: relative to `root` if it is under `data/`."""
        return path.relative_to(self.root) if path.is_relative_to(self.root / "data") else path

    # Outputs of the data stages

    @property
    def stage_inputs_directory(self) -> Path:
        return self.root / "build/inputs"

    def get_scan_file(self, dataset: str) -> Path:
        """Return the path of the table of the images and labels in `dataset`."""
        return self.root / f"build/scans/{dataset}.parquet"

    @property
    def sample_scan_file(self) -> Path:
        return self.get_scan_file("_sample")  # a dataset name cannot start with an underscore

    @property
    def manifest_file(self) -> Path:
        return self.root / "build/prepare/manifest.parquet"

    @property
    def leaked_file(self) -> Path:
        return self.root / "build/prepare/leaked.parquet"

    @property
    def skipped_file(self) -> Path:
        return self.root / "build/prepare/skipped.csv"

    @property
    def datasets_summary_file(self) -> Path:
        return self.root / "build/prepare/datasets.json"

    @property
    def fusion_summary_file(self) -> Path:
        return self.root / "build/fusion/fusion.json"

    @property
    def fusion_tables_file(self) -> Path:
        return self.root / "build/fusion/tables.json"

    @property
    def fusion_names_file(self) -> Path:
        return self.root / "build/fusion/names.csv"

    @property
    def audit_file(self) -> Path:
        return self.root / "build/audit.json"

    def get_test_set_file(self, experiment: str) -> Path:
        """Return the path of the table of the experiment's test images."""
        return self.root / f"build/fusion/tests/{experiment}.parquet"

    def get_training_set_file(self, experiment: str) -> Path:
        """Return the path of the table of the experiment's training and validation images."""
        return self.root / f"build/fusion/slices/{experiment}.jsonl"

    def get_gate_set_file(self, experiment: str) -> Path:
        """Return the path of the table of the images that decide the experiment's promotion."""
        return self.root / f"build/fusion/gates/{experiment}.parquet"

    # Outputs of training and evaluation

    def get_checkpoint_directory(self, experiment: str) -> Path:
        """Return the checkpoint directory. It is not a stage output, as DVC would delete that."""
        return self.root / f"build/checkpoints/{experiment}"

    def get_links_directory(self, experiment: str) -> Path:
        """Return the directory of the hashes of the models that `experiment` depends on."""
        return self.root / f"build/links/{experiment}"

    def get_extra_seeds_directory(self, experiment: str) -> Path:
        """Return the directory of the bundles and histories of all seeds after the first."""
        return self.root / f"build/seeds/{experiment}"

    def get_training_record_file(self, experiment: str) -> Path:
        """Return the path of the commit and project files that the experiment was trained from."""
        return self.get_extra_seeds_directory(experiment) / "training_record.json"

    def get_bundle_directory(self, experiment: str, seed: int | None = None) -> Path:
        """Return the bundle directory of `seed`, or the first seed's if there is no such seed."""
        if self._is_extra_seed(experiment, seed):
            return self.get_extra_seeds_directory(experiment) / f"{seed}/model"
        return self.root / f"build/models/{experiment}"

    def get_history_file(self, experiment: str, seed: int | None = None) -> Path:
        """Return the history file of `seed`, or the first seed's if there is no such seed."""
        if self._is_extra_seed(experiment, seed):
            return self.get_extra_seeds_directory(experiment) / f"{seed}/history.json"
        return self.root / f"build/history/{experiment}.json"

    def _is_extra_seed(self, experiment: str, seed: int | None) -> bool:
        return seed is not None and seed in self.params.get_experiment(experiment).all_seeds[1:]

    def get_evaluation_directory(self, experiment: str) -> Path:
        """Return the output directory of the experiment's `evaluate` stage."""
        return self.root / f"build/evaluation/{experiment}"

    def get_scores_file(self, experiment: str) -> Path:
        """Return the path of the experiment's metrics on every test set."""
        return self.get_evaluation_directory(experiment) / "scores.json"

    def get_predictions_file(self, experiment: str) -> Path:
        """Return the path of the experiment's predictions for its test images."""
        return self.get_evaluation_directory(experiment) / "predictions.parquet"

    def get_figures_directory(self, experiment: str) -> Path:
        """Return the directory of the experiment's plots."""
        return self.get_evaluation_directory(experiment) / "figures"

    # Reports and studies

    @property
    def report_file(self) -> Path:
        return self.root / "reports/report.html"

    @property
    def audit_page_file(self) -> Path:
        return self.root / "reports/audit.html"

    def get_study_directory(self, name: str) -> Path:
        """Return the directory of the tables and figures of the study `name`."""
        return self.root / f"reports/studies/{name}"

    @property
    def study_cache_directory(self) -> Path:
        return self.root / "build/views"

    @property
    def report_figures_directory(self) -> Path:
        return self.root / "reports/figures"

    @property
    def metrics_file(self) -> Path:
        return self.root / "reports/metrics.json"


def find_dataset_directory(file: Path) -> Path:
    """Return the directory of the dataset that a table or an annotation `file` describes."""
    is_export = file.suffix.lower() in (".json", ".xml", ".txt")
    is_nested = is_export and file.parent.name.lower() in ("annotations", "gt", "det")
    return file.parent.parent if is_nested else file.parent


def get_active_taxonomy() -> Taxonomy:
    """Return the enclosing project's taxonomy, or the built-in taxonomy outside a project."""
    project = Project.find_enclosing()
    return project.taxonomy if project else get_builtin_taxonomy()
