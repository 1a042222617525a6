"""Resolve a model reference, as given to `vmmr.load` or `--model`, to a `Predictor`.

This module must not import mlflow at module level: most references do not need it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vmmr.core.bundle import METADATA_FILENAME
from vmmr.core.config.recipes import ZERO_SHOT
from vmmr.core.constants import ATTRIBUTES, LEVELS, ClassList, Level
from vmmr.core.errors import VmmrError, suggest_alternative
from vmmr.core.project import Project
from vmmr.core.utils.console import log_warning
from vmmr.data.class_list import read_class_list
from vmmr.data.images import UnreadableImageError, is_simulated
from vmmr.inference.predictor import Predictor
from vmmr.models.factory import load_model

REGISTRY_SCHEME = "models:/"
CHAMPION_REFERENCE = "champion"


def load_predictor(
    reference: str | os.PathLike[str], level: Level | None = None, classes: ClassList | None = None
) -> Predictor:
    """Load the model that `reference` names.

    Args:
        reference: `zero-shot`, a `models:/` URI, an experiment of the enclosing project, a bundle
            directory or `champion`, tried in that order.
        level: The zero-shot model's level, by default `make`, or the level of `champion`, by
            default the project's. For any other model, it must be None or that model's level.
        classes: The zero-shot model's class names, or a file that lists them.

    Raises:
        VmmrError: If the model cannot be loaded, or does not match `level` or `classes`.
    """
    if level is not None and level not in LEVELS:
        raise VmmrError(f"There is no level '{level}'. {suggest_alternative(str(level), LEVELS)}")
    if reference == ZERO_SHOT:
        class_names = (
            read_class_list(Path(classes)) if isinstance(classes, str | os.PathLike) else classes
        )
        from vmmr.models.anchored.zero_shot import create_zero_shot_model

        return Predictor(*create_zero_shot_model(level or "make", class_names))
    if classes is not None:
        raise VmmrError(
            f"'{reference}' has a fixed set of classes. Only {ZERO_SHOT} accepts `classes`."
        )
    if _is_champion_reference(reference):
        champion_uri = _require_champion_uri(Project.require_enclosing(), level)
        return add_other_champions(load_predictor(champion_uri))
    bundle_directory = _resolve_bundle_directory(reference)
    predictor = Predictor(*load_model(bundle_directory), bundle_directory=bundle_directory)
    if level is not None and level != predictor.card.level:
        raise VmmrError(
            f"'{reference}' predicts at level '{predictor.card.level}'. For level '{level}', train "
            f"another model or use {ZERO_SHOT}."
        )
    return predictor


def select_default_reference(image_files: Iterable[Path], level: Level | None) -> str:
    """Return the URI of the enclosing project's champion for `level`, or else `zero-shot`.

    A champion that was trained on simulated data is selected only if no readable file in
    `image_files` is a real photo.
    """
    if project := Project.find_enclosing():
        from vmmr.registry.lookup import find_champion_uri

        level = level or project.level
        if champion_uri := find_champion_uri(project, level, simulated=False):
            return champion_uri
        simulated_champion_uri = find_champion_uri(project, level, simulated=True)
        if simulated_champion_uri and _are_all_simulated(image_files):
            return simulated_champion_uri
        log_warning(f"Level '{level}' has no champion for real photos. Using {ZERO_SHOT}.")
    return ZERO_SHOT


def add_other_champions(predictor: Predictor) -> Predictor:
    """Return `predictor` with the enclosing project's champions for the other attributes.

    Models of simulated data are combined only with each other.
    """
    project = Project.find_enclosing()
    if project is None:
        return predictor
    from vmmr.registry.lookup import fetch_registered_bundle, find_champion_uri

    metadata = predictor.card
    attribute_models = [
        load_model(fetch_registered_bundle(project, uri))
        for level in ATTRIBUTES
        if level != metadata.level
        and (uri := find_champion_uri(project, level, metadata.data.simulated))
    ]
    return Predictor(metadata, predictor.classifier, attribute_models, predictor.bundle_directory)


def _is_champion_reference(reference: str | os.PathLike[str]) -> bool:
    if reference != CHAMPION_REFERENCE or Path(reference, METADATA_FILENAME).is_file():
        return False
    project = Project.find_enclosing()
    return project is None or reference not in project.params.experiments


def _require_champion_uri(project: Project, level: Level | None) -> str:
    """Return the URI of the champion for real photos or, if there is none, for simulated images."""
    from vmmr.registry.lookup import find_champion_uri

    level = level or project.level
    for simulated in (False, True):
        if uri := find_champion_uri(project, level, simulated):
            return uri
    raise VmmrError(f"Level '{level}' has no champion. Run `vmmr promote EXPERIMENT` first.")


def _are_all_simulated(image_files: Iterable[Path]) -> bool:
    for image_file in image_files:
        with suppress(UnreadableImageError):  # the predictor reports these
            if not is_simulated(image_file):
                return False
    return True


def _resolve_bundle_directory(reference: str | os.PathLike[str]) -> Path:
    """Resolve a `models:/` URI, an experiment name or a directory, tried in that order."""
    name = os.fspath(reference)
    project = Project.find_enclosing()
    if name.startswith(REGISTRY_SCHEME):
        from vmmr.registry.lookup import fetch_registered_bundle

        return fetch_registered_bundle(project, name)
    is_bare_name = isinstance(reference, str) and name == Path(name).name
    experiments = project.params.experiments if project and is_bare_name else {}
    if project and name in experiments:
        bundle_directory = project.get_bundle_directory(name)
        if not bundle_directory.is_dir():
            raise VmmrError(f"The experiment '{name}' has no model yet. Run `dvc repro`.")
        if Path(name, METADATA_FILENAME).is_file() and not bundle_directory.samefile(name):
            raise VmmrError(
                f"'{name}' is both an experiment and a bundle directory. "
                f"Use ./{name} or {bundle_directory}."
            )
        return bundle_directory
    if not Path(name).is_dir():
        hint = suggest_alternative(
            name, [*experiments, ZERO_SHOT], fallback="Check the name or the path."
        )
        raise VmmrError(
            f"'{name}' is not an experiment, a bundle directory or a models:/ URI. {hint}"
        )
    return Path(name)
