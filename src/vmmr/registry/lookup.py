"""Find registered models and fetch their bundles.

A project's database is queried directly and its bundles are read in place, because importing
mlflow and copying the weights would take longer than predicting. This module must therefore not
import mlflow at module level.
"""

import re
import sqlite3
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from vmmr.core.bundle import METADATA_FILENAME
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.utils.cache import get_cache_directory
from vmmr.core.utils.files import compute_digest, write_atomically
from vmmr.registry.database import SchemaMismatchError, read_storage_location
from vmmr.registry.store import EXPERIMENT_NAMES, MlflowStore

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import RegisteredModel

CHAMPION_ALIAS = "champion"
VERSION_URI_PATTERN = re.compile(r"models:/(?P<name>[^/]+)[@/](?P<reference>[\w-]+)")
LOGGED_MODEL_URI_PATTERN = re.compile(r"models:/(?P<model_id>[^/@]+)")


def get_model_name(level: Level, simulated: bool) -> str:
    """Return the name of the registered model for `level`, such as `vmmr-simulated-make`."""
    return f"{EXPERIMENT_NAMES[simulated]}-{level}"


def find_registered_model(client: MlflowClient, model_name: str) -> RegisteredModel | None:
    """Return the registered model called `model_name`, or None if there is none."""
    return next(iter(client.search_registered_models(f"name = '{model_name}'")), None)


def list_version_numbers(client: MlflowClient, model_name: str) -> list[int]:
    """Return the numbers of the existing versions of `model_name`, in no particular order."""
    return [int(entry.version) for entry in client.search_model_versions(f"name = '{model_name}'")]


def find_version_number(client: MlflowClient, model_name: str, reference: str) -> int | None:
    """Resolve `reference`, a version number or an alias. Return None if it does not exist."""
    model = find_registered_model(client, model_name)
    if model is None:
        return None
    number = str(model.aliases.get(reference, reference))
    return int(number) if number in map(str, list_version_numbers(client, model_name)) else None


def find_champion_uri(project: Project, level: Level, simulated: bool) -> str | None:
    """Return the `models:/` URI of the champion for `level`, or None if there is no champion."""
    store = MlflowStore.from_project(project)
    model_name = get_model_name(level, simulated)
    if not store.has_registry:
        return None
    if store.is_project_registry:
        has_champion = _find_storage_location(store, model_name, CHAMPION_ALIAS) is not None
    else:
        with store.open_for_reading() as client:
            model = find_registered_model(client, model_name)
        has_champion = model is not None and CHAMPION_ALIAS in model.aliases
    return f"models:/{model_name}@{CHAMPION_ALIAS}" if has_champion else None


def fetch_registered_bundle(project: Project | None, uri: str) -> Path:
    """Return the bundle directory of the model at `uri`, downloading it if necessary.

    The code that is logged with the model is never run. Raise `VmmrError` if the model does not
    exist or contains no bundle.
    """
    store = MlflowStore.from_project(project).require_database()
    bundle_directory = _find_local_bundle(store, uri) or _find_bundle(_download_model(store, uri))
    if bundle_directory is None:
        raise VmmrError(f"{uri} contains no vmmr bundle. Specify a model that vmmr registered.")
    return bundle_directory


def _find_local_bundle(store: MlflowStore, uri: str) -> Path | None:
    """Return the bundle of `uri` in the project's `mlruns/`, or None if it is not there."""
    match = VERSION_URI_PATTERN.fullmatch(uri)
    if not store.is_project_registry or not match:
        return None
    location = _find_storage_location(store, match["name"], match["reference"]) or ""
    _, separator, relative_path = location.rpartition("/mlruns/")
    return _find_bundle(store.artifact_directory / relative_path) if separator else None


def _find_storage_location(store: MlflowStore, model_name: str, reference: str) -> str | None:
    """Return a version's artifact URI by SQL or, if the schema differs, from the MLflow client."""
    try:
        location = read_storage_location(store.database_file, model_name, reference)
        store.relocate_artifact_uris()
    except SchemaMismatchError:
        with store.open_for_reading() as client:
            number = find_version_number(client, model_name, reference)
            if number is None:
                return None
            return client.get_model_version_download_uri(model_name, str(number))
    except sqlite3.DatabaseError as error:
        raise VmmrError(
            f"Cannot read {store.database_file} ({error}). {store.recovery_hint}"
        ) from None
    return location


def _download_model(store: MlflowStore, uri: str) -> Path:
    """Return a cache directory that contains the `artifacts/` of the model at `uri`.

    A logged model is immutable and its `MLmodel` file contains a UUID, so that file is the cache
    key, and the only file that is downloaded on a cache hit.
    """
    with store.open_for_reading() as client:
        model_uri = _resolve_artifact_uri(client, uri.rstrip("/"))
        mlmodel = _read_mlmodel(store, model_uri)
        cache_key = compute_digest([store.redacted_uri.encode(), mlmodel])
        model_directory = get_cache_directory() / "registry" / cache_key
        if not model_directory.is_dir():
            with write_atomically(model_directory) as temporary_directory:
                _download_artifact(store, f"{model_uri}/artifacts", temporary_directory)
    return model_directory


def _resolve_artifact_uri(client: MlflowClient, uri: str) -> str:
    """Return the location of a model's files. MLflow's downloader would ask its default store."""
    if match := VERSION_URI_PATTERN.fullmatch(uri):
        name, reference = match["name"], match["reference"]
        if "@" in uri:
            reference = client.get_model_version_by_alias(name, reference).version
        elif not reference.isdigit():  # `latest`, or one of MLflow's stages
            stages = None if reference.lower() == "latest" else [reference]
            with warnings.catch_warnings(action="ignore"):  # stages are deprecated
                entries = client.get_latest_versions(name, stages)
            reference = max((int(entry.version) for entry in entries), default=reference)
        uri = client.get_model_version_download_uri(name, str(reference))
    if match := LOGGED_MODEL_URI_PATTERN.fullmatch(uri):
        return client.get_logged_model(match["model_id"]).artifact_location
    return uri


def _read_mlmodel(store: MlflowStore, model_uri: str) -> bytes:
    with tempfile.TemporaryDirectory() as temporary_directory:
        mlmodel_file = _download_artifact(store, f"{model_uri}/MLmodel", Path(temporary_directory))
        return mlmodel_file.read_bytes()


def _download_artifact(store: MlflowStore, artifact_uri: str, output_directory: Path) -> Path:
    from mlflow.artifacts import download_artifacts

    path = download_artifacts(
        artifact_uri,
        dst_path=str(output_directory),
        tracking_uri=store.reading_uri,
        registry_uri=store.registry_uri,
    )
    return Path(path)


def _find_bundle(model_directory: Path) -> Path | None:
    metadata_files = model_directory.glob(f"artifacts/*/{METADATA_FILENAME}")
    return next((metadata_file.parent for metadata_file in metadata_files), None)
