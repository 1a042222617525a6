"""The `check` stage: validate the parameters, and record the inputs that DVC cannot track.

Each later stage depends on one file in `build/inputs`, so it reruns only when that file changes.
This stage runs on every `dvc repro`, so slow libraries are imported only where they are needed.
"""

from contextlib import suppress
from typing import Any

from vmmr.core.bundle import read_metadata
from vmmr.core.config.params import LINK_SECTIONS
from vmmr.core.config.recipes import HOG, RECIPES, is_vision_language
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.utils.files import (
    compute_digest,
    compute_file_fingerprint,
    remove_stale_temporary_files,
    write_json,
)
from vmmr.core.utils.fingerprint import compute_code_fingerprint
from vmmr.data.discovery import IMAGE_SUFFIXES, find_images
from vmmr.workflows.studies.definitions import STUDIES, validate_source_count

STAGES = ("sample", "scan", "prepare", "fusion", "audit", "train", "evaluate", "report", "study")
# The experiment keys that, with `sources`, determine its training set.
TRAINING_SET_KEYS = {"level", "classes", "max_classes", "max_images", "views", "big_vehicles"}
ANNOTATION_SUFFIXES = (
    ".csv",
    ".tsv",
    ".json",
    ".mat",
    ".txt",
    ".xlsx",
    ".xlsm",
    ".xml",
    ".yaml",
    ".yml",
    ".names",
    ".labels",
)


def run_stage(project: Project) -> None:
    """Write `build/inputs` and each experiment's link names.

    Raises `VmmrError` if `params.yaml`, a preset or the taxonomy is invalid.
    """
    params = project.params
    _ = project.preset, project.taxonomy  # loading validates them
    for directory_name in ("build", "reports"):
        remove_stale_temporary_files(project.root / directory_name, depth=4)
    remove_stale_temporary_files(project.raw_directory.parent, depth=2)
    for study_name, study_config in params.studies.items():
        validate_source_count(study_name, study_config)
    for experiment in params.experiments:
        project.get_preset(experiment)
        _validate_experiment_backbone(project, experiment)
        _write_link_names(project, experiment)

    training_sets = {name: _describe_training_set(project, name) for name in params.experiments}
    extra_inputs: dict[str, dict[str, Any]] = {
        "sample": {"enabled": params.uses_sample, "names": _hash_sample_taxonomy(project)},
        "fusion": {"training_sets": training_sets},
        "audit": {"backbone": params.frozen_backbone},
        "study": _collect_study_inputs(project),
    }
    for stage in STAGES:
        inputs = {
            "code": compute_code_fingerprint(f"vmmr.workflows.stages.{stage}"),
            **extra_inputs.get(stage, {}),
        }
        write_json(project.stage_inputs_directory / f"{stage}.json", inputs)
    for name in params.datasets:
        inputs_file = project.stage_inputs_directory / f"datasets/{name}.json"
        write_json(inputs_file, compute_dataset_inputs(project, name))


def compute_dataset_inputs(project: Project, dataset: str) -> dict[str, str | None]:
    """Return the inputs of the `scan` stage of `dataset` that DVC cannot track."""
    is_in_place = project.params.datasets[dataset].path
    return {"files": _compute_dataset_fingerprint(project, dataset) if is_in_place else None}


def _hash_sample_taxonomy(project: Project) -> str | None:
    """Hash `names.toml` if the sample is in use, since the `sample` stage parses its labels."""
    names_file = project.taxonomy_directory / "names.toml"
    is_used = project.params.uses_sample and names_file.is_file()
    return compute_digest([names_file.read_bytes()]) if is_used else None


def _describe_training_set(project: Project, experiment: str) -> dict[str, Any]:
    config = project.get_training_config(experiment)
    return config.model_dump(include=TRAINING_SET_KEYS) | {
        "sources": project.params.get_sources(experiment),
        "class_selection": project.get_class_selection(experiment),
        "open_set": config.is_open_set,
    }


def _write_link_names(project: Project, experiment: str) -> None:
    """Create the directory that `train` depends on, and to which the `link` stage adds hashes."""
    links = project.params.get_links(experiment)
    links_directory = project.get_links_directory(experiment)
    write_json(links_directory / "names.json", links)
    # This also depends on fusion.preset, which is not among the parameters of `train`.
    write_json(
        links_directory / "open_set.json", project.get_training_config(experiment).is_open_set
    )
    write_json(links_directory / "backbone.json", _hash_local_backbone(project, experiment))
    for section in LINK_SECTIONS:
        if section not in links:
            (links_directory / f"{section}.json").unlink(missing_ok=True)


def _hash_local_backbone(project: Project, experiment: str) -> str | None:
    """Hash the files of a backbone that is a directory, so that editing them retrains the model."""
    backbone = project.params.get_experiment(experiment).backbone
    directory = project.checkout_root / backbone
    if not (is_vision_language(backbone) and directory.is_dir()):
        return None
    from vmmr.data.image_signature import compute_file_hashes

    filenames = sorted(file.name for file in directory.iterdir() if file.is_file())
    file_hashes, _ = compute_file_hashes(directory, filenames)
    return compute_digest(map(str.encode, file_hashes))


def _compute_dataset_fingerprint(project: Project, dataset: str) -> str:
    """Hash the file names, sizes and timestamps of an in-place dataset, which DVC cannot track."""
    path = project.dataset_paths[dataset]
    if not path.exists():
        raise VmmrError(
            f"{path} does not exist. Mount it, or fix datasets.{dataset}.path in params.yaml."
        )
    directory = project.dataset_directories[dataset]
    files = find_images(directory, suffixes=(*IMAGE_SUFFIXES, *ANNOTATION_SUFFIXES))
    return compute_digest(
        compute_file_fingerprint(f"{directory}/{file}").encode() for file in files
    )


def _collect_study_inputs(project: Project) -> dict[str, dict[str, str]]:
    """Omit the studies without extra inputs, so that adding one does not rerun the others."""
    return {
        name: inputs
        for name, config in project.params.studies.items()
        if (inputs := STUDIES[name].compute_extra_inputs(project, config))
    }


def _validate_experiment_backbone(project: Project, experiment: str) -> None:
    """Skip a recipe's default and an already trained backbone: importing timm takes seconds."""
    backbone = project.params.get_experiment(experiment).backbone
    if any(backbone == recipe.get("backbone", HOG) for recipe in RECIPES.values()):
        return
    with suppress(VmmrError):  # the bundle is missing or unreadable
        if backbone == read_metadata(project.get_bundle_directory(experiment)).backbone.name:
            return
    try:
        if is_vision_language(backbone):
            from vmmr.models.network.huggingface import validate_backbone

            validate_backbone(backbone)
        else:
            from vmmr.models.network.timm_factory import get_pretrained_config

            get_pretrained_config(backbone)
    except VmmrError as error:
        raise VmmrError(f"params.yaml: experiments.{experiment}.backbone: {error}") from None
