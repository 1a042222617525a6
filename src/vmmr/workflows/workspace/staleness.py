"""Find the experiments whose results predate a change to their data or parameters."""

import json

from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.utils.cache import get_or_compute_values
from vmmr.core.utils.files import compute_digest, compute_file_fingerprint, read_json
from vmmr.core.utils.subprocesses import run_dvc
from vmmr.workflows.stages.check import compute_dataset_inputs

SHARED_STAGES = ("sample", "scan", "prepare", "fusion")  # every experiment depends on these
EXPERIMENT_STAGES = ("weights_from", "order_from", "train", "evaluate")
PIPELINE_PATTERNS = (
    "params.yaml",
    "dvc.yaml",
    "dvc.lock",
    "taxonomy/**",
    "data/raw/**",
    "build/**",
)


def find_stale_experiments(project: Project) -> dict[str, str]:
    """Return, for each stale experiment, the name of an input that changed since it ran.

    An input that is only missing, as after a partial `dvc pull`, makes nothing stale. Raises
    `VmmrError` if DVC cannot determine the status.
    """
    if not (project.root / "dvc.lock").is_file():
        return {}
    changed_inputs = _find_changed_inputs(project)
    shared_causes = _list_changed_in_place_datasets(project) + [
        name for stage, name in changed_inputs.items() if stage.partition("@")[0] in SHARED_STAGES
    ]

    def list_causes(experiment: str) -> list[str]:
        stages = (f"{stage}@{experiment}" for stage in EXPERIMENT_STAGES)
        causes = [changed_inputs[stage] for stage in stages if stage in changed_inputs]
        parents = project.params.get_links(experiment).values()
        return shared_causes + causes + [cause for name in parents for cause in list_causes(name)]

    return {name: causes[0] for name in project.params.experiments if (causes := list_causes(name))}


def validate_current(experiments: list[str], causes: dict[str, str]) -> None:
    """Raise `VmmrError` if any of `experiments` is in `causes`, from `find_stale_experiments`."""
    for experiment in experiments:
        if experiment in causes:
            raise VmmrError(
                f"The results of '{experiment}' are out of date: {causes[experiment]} has changed. "
                "Run `dvc repro`."
            )


def _find_changed_inputs(project: Project) -> dict[str, str]:
    """Return one changed dependency or parameter for each stage that has any."""
    changed_inputs: dict[str, str] = {}
    for stage, changes in json.loads(_get_dvc_status(project)).items():
        for change in changes:
            dependencies = change.get("changed deps", {}) if isinstance(change, dict) else {}
            for path, state in dependencies.items():
                if isinstance(state, dict):  # the changed keys of params.yaml
                    changed_inputs.setdefault(stage, f"`{min(state)}` in {path}")
                elif state != "deleted":
                    changed_inputs.setdefault(stage, path)
    return changed_inputs


def _get_dvc_status(project: Project) -> bytes:
    """Return `dvc status --json`. It takes seconds, so it is cached until a file changes."""
    files = (file for pattern in PIPELINE_PATTERNS for file in sorted(project.root.glob(pattern)))
    key = compute_digest(compute_file_fingerprint(str(file)).encode() for file in files)
    (status,) = get_or_compute_values(
        "dvc-status", [key], lambda _: [run_dvc(project.root, "status", "--json").encode()]
    )
    return status


def _list_changed_in_place_datasets(project: Project) -> list[str]:
    """DVC notices these only once the `check` stage has run again."""
    return [
        str(project.dataset_paths[name])
        for name, dataset in project.params.datasets.items()
        if dataset.path
        and project.dataset_paths[name].exists()
        and (inputs_file := project.stage_inputs_directory / f"datasets/{name}.json").is_file()
        and read_json(inputs_file) != compute_dataset_inputs(project, name)
    ]
