"""The definition of each study. Other code uses the fields of `Study`, and never tests a name.

The `check` stage imports this module on every `dvc repro`, so a hook that needs a slow library
imports it inside the function.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vmmr.core.config.params import Params, StudyConfig
from vmmr.core.constants import StudyName
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.workflows.studies import make_model
from vmmr.workflows.studies.plan import StudyContext, StudyPlan
from vmmr.workflows.studies.schemas import StudyTable
from vmmr.workflows.studies.sources import select_all_sources, select_largest_source
from vmmr.workflows.studies.viewpoints import hooks

DEFAULT_CAPTION_TEMPLATE = (
    "Size: {size}. Sources: {sources}. Accuracies are in %, on test images; ± is the standard "
    "deviation over the seeds. A difference is in percentage points of top-1 accuracy, paired on "
    "the same images, and relative to the first row unless the table names a baseline."
)


@dataclass(frozen=True, kw_only=True)
class Study:
    """A study's description, requirements and hooks.

    Attributes:
        question: The research question, which is the title of the study's page.
        paper: The paper whose tables and figures the study reproduces.
        build_plan: Returns the study's experiments, tables and figures.
        default_seed_count: The number of seeds without `--seeds`.
        select_default_sources: Returns the sources to train on without `--source`.
        min_source_count: The minimum length of `studies.NAME.sources`.
        is_single_source: Whether the study trains on only one source.
        accepts_meshes: Whether `--meshes` applies.
        compute_extra_inputs: Returns fingerprints, by name, of the inputs that DVC cannot track.
            The `study` stage reruns when one changes.
        write_extra_outputs: Writes files that are not in the plan to the output directory, and
            returns the tables that precede the plan's.
        caption_template: The text above the tables. It may contain `{size}` and `{sources}`.
        is_always_simulated: Whether the study uses simulated images even if its sources are real.
    """

    question: str
    paper: str = "Corrales Sánchez et al. (2021)"
    build_plan: Callable[[StudyContext], StudyPlan]
    default_seed_count: int = 1
    select_default_sources: Callable[[Project], list[str]] = select_all_sources
    min_source_count: int = 1
    is_single_source: bool = False
    accepts_meshes: bool = False
    compute_extra_inputs: Callable[[Project, StudyConfig], dict[str, str]] = lambda *_: {}
    write_extra_outputs: Callable[[Project, StudyConfig, Path], list[StudyTable]] = lambda *_: []
    caption_template: str = DEFAULT_CAPTION_TEMPLATE
    is_always_simulated: bool = False


STUDIES: dict[StudyName, Study] = {
    "curriculum": Study(
        question="Does curriculum learning improve accuracy? Tables 3–5",
        build_plan=make_model.build_curriculum_plan,
        default_seed_count=3,
        select_default_sources=partial(select_largest_source, preferred_format="compcars"),
        is_single_source=True,
    ),
    "datasets": Study(
        question="How difficult is each dataset in-domain? Table 7",
        build_plan=make_model.build_datasets_plan,
    ),
    "losses": Study(
        question="Do weighted losses help out-of-domain? Tables 8–9",
        build_plan=make_model.build_losses_plan,
        default_seed_count=3,
        select_default_sources=partial(select_largest_source, preferred_format="vmmrdb"),
        is_single_source=True,
    ),
    "cross-dataset": Study(
        question="Do models generalise across datasets? Tables 11–12",
        build_plan=make_model.build_cross_dataset_plan,
        min_source_count=2,
    ),
    "views": Study(
        question="Can boosting classify type and view? Tables IV–XV",
        paper="Azim et al.",
        build_plan=hooks.build_photo_plan,
        select_default_sources=hooks.select_sources_with_types,
        min_source_count=0,  # it renders its training images
        accepts_meshes=True,
        compute_extra_inputs=hooks.compute_mesh_inputs,
        write_extra_outputs=hooks.write_simulated_outputs,
        caption_template=hooks.CAPTION_TEMPLATE,
        is_always_simulated=True,
    ),
}


def build_plan(name: StudyName, config: StudyConfig, params: Params) -> StudyPlan:
    """Return the plan of the study `name`. Raises `VmmrError` if `config` has too few sources."""
    validate_source_count(name, config)
    return STUDIES[name].build_plan(StudyContext(config, params))


def validate_source_count(name: StudyName, config: StudyConfig) -> None:
    """Raise `VmmrError` if `config` has fewer sources than the study `name` needs."""
    min_source_count = STUDIES[name].min_source_count
    if len(config.sources) < min_source_count:
        raise VmmrError(
            f"params.yaml: studies.{name}.sources is [{', '.join(config.sources)}], but the study "
            f"needs at least {min_source_count}. Add training sources to that list."
        )
