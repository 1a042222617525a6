"""A study's plan: the experiments that it runs, and the tables and figures that it reports."""

from dataclasses import dataclass, field
from typing import Any, Literal

from vmmr.core.config.params import Params, StudyConfig

type ExperimentValues = dict[str, Any]  # one entry of `experiments` in `params.yaml`


@dataclass(frozen=True)
class StudyContext:
    """The inputs of a plan: the study's configuration and the project's parameters."""

    config: StudyConfig
    params: Params

    @property
    def is_quick(self) -> bool:
        """Whether the study is scaled down to run on a CPU."""
        return self.config.size == "quick"

    def get_format(self, source: str) -> str:
        """Return the dataset format of `source`, or "" if `params.yaml` does not state one."""
        dataset = self.params.datasets.get(source)
        return (dataset and dataset.format) or ""


@dataclass(frozen=True)
class RowSpec:
    """A table row, which reports one experiment."""

    experiment: str
    title: str
    published_result: str = ""  # set only if the data is the same as the paper's
    baseline: str = ""  # the experiment to which its top-1 accuracy is compared


@dataclass(frozen=True)
class TableSpec:
    """A table to be filled in from the results of its rows' experiments."""

    title: str
    # The `out-of-domain` layout has the `in-domain` columns too.
    layout: Literal["in-domain", "out-of-domain", "per-test-set"]
    published_metrics: str  # names the values in each `RowSpec.published_result`
    rows: list[RowSpec]


@dataclass
class StudyPlan:
    """What a study adds to `params.yaml`, and what its stage reports."""

    # Sections of `params.yaml`.
    experiments: dict[str, ExperimentValues] = field(default_factory=dict)
    weights_from: dict[str, str] = field(default_factory=dict)
    order_from: dict[str, str] = field(default_factory=dict)

    tables: list[TableSpec] = field(default_factory=list)

    # Figures, by file stem: a baseline and a variant, the rows to plot, or one experiment.
    recall_differences: dict[str, tuple[str, str]] = field(default_factory=dict)
    recall_histograms: dict[str, list[RowSpec]] = field(default_factory=dict)
    galleries: dict[str, str] = field(default_factory=dict)
