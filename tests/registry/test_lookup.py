"""Logging a bundle, and fetching it by direct SQL, by the MLflow client and by download."""

import os
import shutil
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pytest
from mlflow import MlflowClient
from support.commands import run_command

from vmmr.core.bundle import compute_bundle_hash
from vmmr.core.errors import VmmrError
from vmmr.registry import database
from vmmr.registry.lookup import fetch_registered_bundle, find_champion_uri
from vmmr.registry.packaging import log_model
from vmmr.registry.store import MlflowStore

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
BUNDLES = {1: STORED_DIRECTORY / "bundle-3-trees", 2: STORED_DIRECTORY / "bundle-3-kernel"}
MODEL_NAME = "vmmr-make"
CHAMPION_URI = f"models:/{MODEL_NAME}@champion"  # version 1

FETCH_WITHOUT_MLFLOW = f"""
import sys
sys.modules["mlflow"] = None
from vmmr.registry.lookup import fetch_registered_bundle
print(fetch_registered_bundle(None, "{CHAMPION_URI}"))
"""


@pytest.fixture(autouse=True)
def default_tracking_uri(monkeypatch):
    """Reset the process-wide tracking URI, which `log_model` sets."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    mlflow.set_tracking_uri(None)
    yield
    mlflow.set_tracking_uri(None)


@pytest.fixture(scope="module")
def original_store(tmp_path_factory):
    """A store in which each of `BUNDLES` is a version of `MODEL_NAME`."""
    store = MlflowStore(tmp_path_factory.mktemp("registry"))
    with store.open_for_writing() as client:
        experiment_id = client.create_experiment("vmmr", store.get_artifact_uri("vmmr"))
        client.create_registered_model(MODEL_NAME)
        for bundle in BUNDLES.values():
            run_id = client.create_run(experiment_id).info.run_id
            log_model(client, run_id, bundle)
            model_id = client.get_run(run_id).outputs.model_outputs[0].model_id
            client.create_model_version(MODEL_NAME, f"models:/{model_id}", model_id=model_id)
        client.set_registered_model_alias(MODEL_NAME, "champion", "1")
    return store


@pytest.fixture
def store(original_store, tmp_path):
    return MlflowStore(shutil.copytree(original_store.checkout_root, tmp_path / "copy"))


@pytest.fixture
def project(store):
    return SimpleNamespace(checkout_root=store.checkout_root)


@pytest.fixture
def remote_client(store, tmp_path, monkeypatch):
    """A client of `store`, which is MLFLOW_TRACKING_URI for an unrelated working directory."""
    store.relocate_artifact_uris()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    monkeypatch.setenv("VMMR_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return MlflowClient(store.uri)


def call_after_downloads(monkeypatch, callback):
    """Call `callback` with the name of each artifact that MLflow has downloaded."""
    original_download = mlflow.artifacts.download_artifacts

    def download_artifacts(artifact_uri, **options):
        path = original_download(artifact_uri, **options)
        callback(artifact_uri.rpartition("/")[2])
        return path

    monkeypatch.setattr(mlflow.artifacts, "download_artifacts", download_artifacts)


def assert_is_version(bundle_directory, version_number):
    assert compute_bundle_hash(bundle_directory) == compute_bundle_hash(BUNDLES[version_number])


def test_log_model_restores_environment_and_does_not_warn(store):
    with store.open_for_writing() as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = client.create_run(client.get_experiment_by_name("vmmr").experiment_id)
        original_environment = os.environ.copy()
        log_model(client, run.info.run_id, BUNDLES[1])
    assert os.environ == original_environment
    assert not [warning for warning in caught if "input example" in str(warning.message)]


def test_project_lookup_does_not_import_mlflow(store):
    result = run_command(store.checkout_root, sys.executable, "-c", FETCH_WITHOUT_MLFLOW)
    bundle_directory = Path(result.stdout.strip())
    assert bundle_directory.is_relative_to(store.artifact_directory)
    assert_is_version(bundle_directory, 1)


def test_project_lookup_falls_back_to_client_on_schema_mismatch(store, project, monkeypatch):
    # Equivalent to a later MLflow release that has dropped a column which the query uses.
    monkeypatch.setattr(database, "LOOKUP_COLUMNS", [("model_versions", "dropped_column")])
    assert find_champion_uri(project, "make", simulated=False) == CHAMPION_URI
    assert find_champion_uri(project, "type", simulated=False) is None
    for uri, version_number in ((CHAMPION_URI, 1), (f"models:/{MODEL_NAME}/2", 2)):
        bundle_directory = fetch_registered_bundle(project, uri)
        assert bundle_directory.is_relative_to(store.artifact_directory)
        assert_is_version(bundle_directory, version_number)


def test_project_lookup_reports_corrupt_database(store, project):
    store.database_file.write_bytes(b"not SQLite" * 100)
    with pytest.raises(VmmrError, match=r"Cannot read .*mlflow\.db.* move it away"):
        fetch_registered_bundle(project, CHAMPION_URI)


def test_download_accepts_every_uri_form(remote_client):
    version_numbers = {
        CHAMPION_URI: 1,
        f"models:/{MODEL_NAME}/1": 1,
        f"models:/{MODEL_NAME}/latest": 2,
        remote_client.get_model_version(MODEL_NAME, "2").source: 2,  # models:/<model id>
    }
    for uri, version_number in version_numbers.items():
        assert_is_version(fetch_registered_bundle(None, uri), version_number)


def test_download_fetches_only_mlmodel_on_cache_hit(remote_client, monkeypatch):
    bundle_directory = fetch_registered_bundle(None, CHAMPION_URI)
    downloaded_names = []
    call_after_downloads(monkeypatch, downloaded_names.append)
    assert fetch_registered_bundle(None, CHAMPION_URI) == bundle_directory
    assert downloaded_names == ["MLmodel"]


def test_download_resolves_alias_only_once(remote_client, monkeypatch):
    def move_alias(artifact_name):
        remote_client.set_registered_model_alias(MODEL_NAME, "champion", "2")

    call_after_downloads(monkeypatch, move_alias)
    assert_is_version(fetch_registered_bundle(None, CHAMPION_URI), 1)
    assert_is_version(fetch_registered_bundle(None, f"models:/{MODEL_NAME}/1"), 1)
    assert_is_version(fetch_registered_bundle(None, CHAMPION_URI), 2)
