"""Edit the datasets and studies in `params.yaml`, preserving the user's comments and values."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from vmmr.core.config.params import (
    ALL_SOURCES,
    FUSION_NAME,
    LINK_SECTIONS,
    DatasetConfig,
    Params,
    StudyConfig,
    read_yaml,
)
from vmmr.core.config.recipes import DEFAULT_RECIPE, RECIPES, SAMPLE_RECIPE, ZERO_SHOT
from vmmr.core.constants import Level, StudyName
from vmmr.core.errors import VmmrError
from vmmr.workflows.studies.definitions import build_plan
from vmmr.workflows.studies.plan import ExperimentValues


def update_datasets(params_file: Path, datasets: dict[str, DatasetConfig]) -> tuple[str, list[str]]:
    """Return the text of `params_file` with exactly `datasets`, and a message for each change.

    The experiments are updated to match the sources, and a study that loses a source is removed.
    The file is not written. Raises `VmmrError` if the result would be invalid.
    """
    document = read_yaml(params_file)
    old_params = Params.parse_values(document, params_file.name)
    section = document["datasets"]
    for name in set(section) - set(datasets):
        del section[name]
    for name in datasets.keys() - section.keys():
        config = datasets[name]
        # `external` is written even if it is false, except for a gate set.
        values = {} if config.gate else {"external": config.external}
        values |= config.model_dump(exclude_defaults=True)
        section[name] = _set_flow_style(CommentedMap(values))
    if section:
        section.fa.set_block_style()

    new_params = old_params.model_copy(update={"datasets": datasets})
    messages = []
    for study, study_config in old_params.studies.items():
        has_lost_source = not set(study_config.sources) <= set(new_params.sources)
        if has_lost_source or old_params.uses_sample != new_params.uses_sample:
            messages += _remove_study(document, old_params, study)
    messages += _update_experiments(document, old_params, new_params)
    return _dump_document(document, params_file), messages


def update_study(
    params_file: Path, study: StudyName, config: StudyConfig | None
) -> tuple[str, list[str]]:
    """Return the text of `params_file` with `study` set to `config`, and a message for each change.

    The study's previous experiments are removed, and none is added if `config` is None. The file
    is not written. Raises `VmmrError` if a user's experiment has the name of a planned one.
    """
    document = read_yaml(params_file)
    params = Params.parse_values(document, params_file.name)
    messages = _remove_study(document, params, study) if study in params.studies else []
    if config:
        plan = build_plan(study, config, params)
        if conflicting_names := plan.experiments.keys() & document["experiments"].keys():
            raise VmmrError(
                f"{params_file} already has an experiment '{min(conflicting_names)}', which the "
                f"study '{study}' would overwrite. Rename it."
            )
        new_entries: dict[str, dict[str, Any]] = {
            "studies": {study: _to_yaml_map(config.model_dump(exclude_none=True))},
            "experiments": {
                name: _to_yaml_map(values) for name, values in plan.experiments.items()
            },
            "weights_from": plan.weights_from,
            "order_from": plan.order_from,
        }
        for section, entries in new_entries.items():
            if entries:
                document.setdefault(section, CommentedMap()).update(entries)
                document[section].fa.set_block_style()
        if plan.experiments:
            messages.append(f"Added {len(plan.experiments)} experiments.")
    return _dump_document(document, params_file), messages


def update_source_level(params_file: Path, source: str, level: Level) -> tuple[str, str]:
    """Return the text of `params_file` with `source` trained at `level`, and a message.

    A project's only source sets `fusion.level`. Any other sets its own experiment's `level`.
    """
    document = read_yaml(params_file)
    params = Params.parse_values(document, params_file.name)
    if params.sources == [source] and not params.fusion.preset:
        section_name, section = "fusion", document["fusion"]
    else:
        section_name, section = f"experiments.{source}", document["experiments"].get(source)
    if not isinstance(section, dict):
        return _dump_document(document, params_file), f"Set {section_name}.level to '{level}'."
    section["level"] = level
    return _dump_document(document, params_file), f"{section_name}.level is now '{level}'."


def _remove_study(document: CommentedMap, params: Params, study: StudyName) -> list[str]:
    """Remove `study` and its experiments. The messages include any values that the user edited."""
    del document["studies"][study]
    messages = [f"Removed the existing experiments of the study '{study}'."]
    plan = build_plan(study, params.studies[study], params)
    for name, planned_values in plan.experiments.items():
        removed_values = _remove_experiment(document, name)
        if removed_values not in (None, planned_values):
            messages.append(f"The experiment '{name}' had been edited to: {removed_values}")
    return messages


def _remove_experiment(document: CommentedMap, name: str) -> ExperimentValues | None:
    """Remove the experiment `name` and its links, and return its values if it existed."""
    for section in LINK_SECTIONS:
        document.get(section, {}).pop(name, None)
    return document["experiments"].pop(name, None)


def _dump_document(document: CommentedMap, params_file: Path) -> str:
    """Validate `document`, and return it as YAML text."""
    for section in ("datasets", "studies", *LINK_SECTIONS):
        if document.get(section) == {}:
            document[section].fa.set_flow_style()
    Params.parse_values(document, params_file.name)
    stream = io.StringIO()
    yaml = YAML()
    yaml.width = 4096  # avoids wrapping long paths
    yaml.dump(document, stream)
    return stream.getvalue()


def _update_experiments(
    document: CommentedMap, old_params: Params, new_params: Params
) -> list[str]:
    """Remove the experiments on removed sources, and bring the default experiments up to date."""
    experiments = document["experiments"]
    old_defaults = _build_default_experiments(old_params)
    new_defaults = _build_default_experiments(new_params)
    removed_sources = set(old_params.sources) - set(new_params.sources)
    if old_params.uses_sample != new_params.uses_sample:
        # All are replaced, even if a user's source has the same name as one of the sample's.
        removed_sources = set(old_params.sources)

    messages = []
    for name, config in old_params.experiments.items():
        if name not in experiments:  # it was removed with its study
            continue
        is_default = experiments[name] == old_defaults.get(name)
        is_outdated_default = is_default and old_defaults[name] != new_defaults.get(name)
        if removed_sources.intersection(config.sources) or is_outdated_default:
            removed_values = _remove_experiment(document, name)
            suffix = "." if is_default else f": {removed_values}"
            messages.append(f"Removed the experiment '{name}'{suffix}")
    for name, values in new_defaults.items():
        # An unchanged default that the user deleted is restored only if no experiment is left.
        if name not in experiments and (values != old_defaults.get(name) or not experiments):
            experiments[name] = values
            messages.append(f"Added the experiment '{name}'.")
    if FUSION_NAME in experiments:
        experiments.move_to_end(FUSION_NAME)
    return messages


def _build_default_experiments(params: Params) -> dict[str, ExperimentValues]:
    """Return an experiment for each source, one for all sources, and the zero-shot baseline."""

    def build_values(source: str, recipe: str) -> ExperimentValues:
        # `dvc exp run -S` can only override a key that is present in the file.
        explicit_key = "epochs" if recipe == SAMPLE_RECIPE else "backbone"
        sources = _set_flow_style(CommentedSeq([source]))
        return {"sources": sources, "recipe": recipe, explicit_key: RECIPES[recipe][explicit_key]}

    recipe = SAMPLE_RECIPE if params.uses_sample else DEFAULT_RECIPE
    experiments = {} if params.uses_sample else {ZERO_SHOT: build_values(ALL_SOURCES, ZERO_SHOT)}
    experiments |= {source: build_values(source, recipe) for source in params.sources}
    if len(params.sources) > 1:
        experiments[FUSION_NAME] = build_values(ALL_SOURCES, recipe)
    return experiments


def _to_yaml_map(values: dict[str, Any]) -> CommentedMap:
    """Copy each list into a one-line sequence. A shared list would be written as a YAML anchor."""
    return CommentedMap(
        (key, _set_flow_style(CommentedSeq(value)) if isinstance(value, list) else value)
        for key, value in values.items()
    )


def _set_flow_style(node: CommentedMap | CommentedSeq) -> CommentedMap | CommentedSeq:
    node.fa.set_flow_style()
    return node
