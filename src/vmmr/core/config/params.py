"""The schema of `params.yaml`, which is validated before any stage does work."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from vmmr.core.config.links import validate_links
from vmmr.core.config.recipes import ZERO_SHOT, TrainingConfig
from vmmr.core.config.schema import StrictModel, to_list, to_lower_case, validate_format_version
from vmmr.core.constants import BoxFormat, FormatName, Level, StudyName, StudySize
from vmmr.core.errors import VmmrError, suggest_alternative

FORMAT_VERSION = 1
FUSION_NAME = (
    "fusion"  # names the experiment on all sources, their pooled test set and shared classes
)
ALL_SOURCES = "all"  # in `sources`: every training source
OWN_CLASSES = "own"  # in `classes`: every class of the experiment's sources, shared or not
LINK_SECTIONS = ("weights_from", "order_from")  # they map an experiment to its dependency
SAMPLE_SOURCES = ("studio", "adverts", "frontal")
SAMPLE_EXTERNAL_DATASETS = ("dashcam",)

LowerCase = BeforeValidator(to_lower_case)


def validate_name(name: str) -> str:
    """Return `name`, or raise `ValueError` if it is unsafe in a path, a command or a metric."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name):
        raise ValueError(
            f"'{name}' is not a valid name. Use a letter followed by up to 63 letters, digits, "
            "'-' and '_'."
        )
    return name


def validate_dataset_name(name: str) -> str:
    """Return `name`, or raise `ValueError` if it is reserved or invalid."""
    if name.lower() in (FUSION_NAME, ALL_SOURCES):
        raise ValueError(f"'{name}' is reserved for all sources combined. Choose another name.")
    if name.lower() == ZERO_SHOT:
        raise ValueError(f"'{name}' is reserved for the built-in model. Choose another name.")
    return validate_name(name)


class DatasetConfig(StrictModel):
    """An entry of `datasets`. It is a training source unless `external` or `gate` is true."""

    external: bool = False  # used for testing only
    gate: bool = False  # used for promotion decisions only
    format: Annotated[FormatName | None, LowerCase] = None  # None: detect the format
    subset: Annotated[str | None, LowerCase] = None  # None: the format's default subset
    boxes: bool = True  # crop the images to the dataset's bounding boxes
    # For ambiguous box columns. None: `x y w h` is a corner.
    box_format: Annotated[BoxFormat | None, LowerCase] = None
    path: str | None = None  # only for a dataset that is stored outside the project

    @model_validator(mode="after")
    def _validate_role(self) -> Self:
        if self.external and self.gate:
            raise ValueError(
                "`external` and `gate` cannot both be true: a dataset used for model selection "
                "cannot be a test set. Remove one."
            )
        return self


class SampleConfig(StrictModel):
    """The section `sample`: the simulated sample datasets."""

    seed: int = Field(default=0, ge=0)
    images: int = Field(default=450, ge=40, le=100_000)  # per source


class SplitConfig(StrictModel):
    """The section `prepare`: the fractions of the groups in the validation and test splits."""

    seed: int = 0
    validation: float = Field(default=0.1, ge=0, lt=1)
    test: float = Field(default=0.2, gt=0, lt=1)

    @model_validator(mode="after")
    def _validate_fractions(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError(
                f"validation={self.validation} and test={self.test} leave no training images. "
                "Reduce their sum to less than 1."
            )
        return self


class FusionConfig(StrictModel):
    """The section `fusion`: how the classes that the sources share are selected."""

    level: Annotated[Level, LowerCase] = "make"
    min_sources: int = Field(default=2, ge=1)  # a class must occur in this many sources
    preset: Annotated[str | None, LowerCase] = None  # overrides `level` and `min_sources`


class ExperimentConfig(TrainingConfig):
    """An entry of `experiments`: a training configuration, with its data and its seeds."""

    sources: Annotated[list[str], Field(min_length=1), BeforeValidator(to_list)] = Field(
        default=[ALL_SOURCES]
    )
    level: Annotated[Level | None, LowerCase] = None  # None: the project's level
    classes: Annotated[str, LowerCase] = FUSION_NAME  # or OWN_CLASSES, or the name of a preset
    max_classes: int | None = Field(default=None, ge=2)
    max_images: int | None = Field(default=None, ge=2)
    seeds: list[Annotated[int, Field(ge=0, lt=2**63)]] = Field(default=[], max_length=100)

    @property
    def all_seeds(self) -> list[int]:
        """The seeds to train. The first gives the experiment's model, to avoid selection bias."""
        return self.seeds or [self.seed]

    def get_class_selection(self, is_open_set: bool) -> str:
        """Return `classes`, whose default is `own` for an open-set model."""
        return (
            OWN_CLASSES if is_open_set and "classes" not in self.model_fields_set else self.classes
        )

    @model_validator(mode="after")
    def _validate_seeds(self) -> Self:
        if self.seeds and self.recipe == ZERO_SHOT:
            raise ValueError(f"the recipe '{ZERO_SHOT}' does not support `seeds`. Remove it.")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError(f"seeds={self.seeds} contains a duplicate. Remove the duplicate.")
        return self

    @model_validator(mode="before")
    @classmethod
    def _validate_no_link_keys(cls, values: Any) -> Any:
        for section in LINK_SECTIONS:
            if isinstance(values, dict) and section in values:
                raise ValueError(
                    f"DVC cannot read `{section}` inside an experiment. Move it to the top-level "
                    f"section `{section}`, as `THIS_EXPERIMENT: {values[section]}`."
                )
        return values


class StudyConfig(StrictModel):
    """An entry of `studies`: the arguments of `vmmr study use`, which determine its experiments."""

    size: StudySize
    sources: list[str]
    seeds: list[int] = Field(min_length=1)
    meshes: str | None = None  # a path; only for the study `views`


class TrackingConfig(StrictModel):
    """The section `tracking`: what is uploaded to a remote MLflow server."""

    remote_galleries: bool = False  # off because the images can show number plates and faces


class Params(StrictModel):
    """The content of `params.yaml`."""

    format_version: int = Field(default=1, ge=1)
    datasets: dict[Annotated[str, AfterValidator(validate_dataset_name)], DatasetConfig]
    sample: SampleConfig
    prepare: SplitConfig
    fusion: FusionConfig
    experiments: dict[Annotated[str, AfterValidator(validate_name)], ExperimentConfig] = Field(
        min_length=1
    )
    weights_from: dict[str, str] = Field(default={})
    order_from: dict[str, str] = Field(default={})
    studies: dict[StudyName, StudyConfig] = Field(default={})
    tracking: TrackingConfig = TrackingConfig()

    @property
    def user_sources(self) -> list[str]:
        """The names of the training sources that the user has added."""
        datasets = self.datasets.items()
        return [name for name, config in datasets if not (config.external or config.gate)]

    @property
    def gate_datasets(self) -> list[str]:
        """The names of the gate datasets."""
        return [name for name, config in self.datasets.items() if config.gate]

    @property
    def uses_sample(self) -> bool:
        """Whether the simulated sample is in use, as it is until the user adds a source."""
        return not self.user_sources

    @property
    def sample_datasets(self) -> list[str]:
        """The names of the sample datasets in use."""
        return [*SAMPLE_SOURCES, *SAMPLE_EXTERNAL_DATASETS] if self.uses_sample else []

    @property
    def sources(self) -> list[str]:
        """The names of the training sources in use: the user's, or else the sample's."""
        return self.user_sources or list(SAMPLE_SOURCES)

    @property
    def frozen_backbone(self) -> tuple[str, int | None] | None:
        """The name and image size of the first frozen backbone, whose features can be reused."""
        for config in self.experiments.values():
            if config.family.has_frozen_backbone:
                return config.backbone, config.image_size
        return None

    def get_links(self, experiment: str) -> dict[str, str]:
        """Return the names of the experiments that `experiment` depends on, by link section."""
        sections = {section: getattr(self, section) for section in LINK_SECTIONS}
        return {key: links[experiment] for key, links in sections.items() if experiment in links}

    def get_sources(self, experiment: str) -> list[str]:
        """Return the sorted training sources of `experiment`, with `all` expanded."""
        sources = self.get_experiment(experiment).sources
        return sorted(self.sources if ALL_SOURCES in sources else set(sources))

    def get_experiment(self, name: str) -> ExperimentConfig:
        """Return the configuration of the experiment `name`, or raise `VmmrError`."""
        if name not in self.experiments:
            hint = suggest_alternative(name, self.experiments)
            raise VmmrError(f"params.yaml has no experiment '{name}'. {hint}")
        return self.experiments[name]

    @model_validator(mode="after")
    def _validate_unique_names(self) -> Self:
        names_by_section = {
            "datasets": [*self.sample_datasets, *self.datasets],
            "experiments": list(self.experiments),
        }
        for section, names in names_by_section.items():
            for name, count in Counter(name.lower() for name in names).items():
                if count > 1:
                    is_sample = name in self.sample_datasets
                    conflict = "a sample dataset" if is_sample else "another entry, ignoring case"
                    raise ValueError(
                        f"{section}.{name} has the same name as {conflict}. Rename it."
                    )
        return self

    @model_validator(mode="after")
    def _validate_zero_shot_recipe(self) -> Self:
        if ZERO_SHOT in self.experiments and self.experiments[ZERO_SHOT].recipe != ZERO_SHOT:
            raise ValueError(
                f"experiments.{ZERO_SHOT}: this name is reserved for the built-in model. Rename "
                f"the experiment, or set `recipe: {ZERO_SHOT}`."
            )
        return self

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        choices = [*self.sources, ALL_SOURCES]
        for name, config in self.experiments.items():
            for source in config.sources:
                if source in choices:
                    continue
                if source in self.gate_datasets:
                    cause = "is a gate dataset and cannot be used for training"
                elif source in self.datasets or source in self.sample_datasets:
                    cause = "is an external dataset and cannot be used for training"
                else:
                    cause = "is not a training source"
                hint = suggest_alternative(source, choices)
                raise ValueError(f"experiments.{name}.sources: '{source}' {cause}. {hint}")
        if not self.fusion.preset and self.fusion.min_sources > max(len(self.sources), 2):
            raise ValueError(
                f"fusion.min_sources is {self.fusion.min_sources}, but the only sources are "
                f"{', '.join(self.sources)}. Reduce it, or add a source."
            )
        return self

    @model_validator(mode="after")
    def _validate_dependencies(self) -> Self:
        validate_links(self.experiments, self.weights_from, self.order_from)
        return self


def read_yaml(source: Path | str) -> Any:
    """Parse a file or a string as DVC does (YAML 1.2: `1e-3` is a number), keeping comments."""
    try:
        return YAML().load(source)
    except (YAMLError, RecursionError) as error:
        raise VmmrError(f"{source} is not valid YAML: {error}") from None


def load_params(params_file: Path) -> Params:
    """Read and validate `params_file`. Raises `VmmrError`, naming each invalid key."""
    values = read_yaml(params_file)
    if isinstance(values, dict):
        validate_format_version(params_file, values.get("format_version"), FORMAT_VERSION)
    return Params.parse_values(values, params_file.name)
