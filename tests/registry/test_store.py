"""The store's error translation, which depends on other libraries' messages, and relocation."""

import shlex
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import psutil
import pytest
import requests
from mlflow import MlflowException
from urllib3.exceptions import MaxRetryError

from vmmr.core.errors import VmmrError
from vmmr.registry.database import ARTIFACT_URI_COLUMNS
from vmmr.registry.store import MlflowStore, StoreUnreachableError


@pytest.fixture(scope="module")
def original_store(tmp_path_factory):
    """A store with one run in the experiment `vmmr`."""
    store = MlflowStore(tmp_path_factory.mktemp("store"))
    with store.open_for_writing() as client:
        client.create_run(client.create_experiment("vmmr", store.get_artifact_uri("vmmr")))
    return store


@pytest.fixture
def copied_store(original_store, tmp_path):
    """A copy of `original_store`, whose artifact URIs still point to the original."""
    return MlflowStore(shutil.copytree(original_store.checkout_root, tmp_path / "copy"))


@pytest.fixture
def connection(copied_store):
    with closing(sqlite3.connect(copied_store.database_file, autocommit=True)) as connection:
        yield connection


def assert_store_is_unreachable(checkout_root, uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with (
        pytest.raises(StoreUnreachableError, match="is unreachable"),
        MlflowStore(checkout_root).open_for_reading() as client,
    ):
        client.search_experiments()


@pytest.mark.parametrize("uri", ["http://127.0.0.1:{}", "postgresql+psycopg2://127.0.0.1:{}/db"])
def test_refused_connection_raises_unreachable(tmp_path, monkeypatch, closed_port, uri):
    assert_store_is_unreachable(tmp_path, uri.format(closed_port), monkeypatch)


def test_request_timeout_raises_unreachable(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:  # never responds
        uri = f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert_store_is_unreachable(tmp_path, uri, monkeypatch)


def test_unwrapped_requests_error_raises_unreachable(tmp_path, monkeypatch, closed_port):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed_port}")
    retry_error = MaxRetryError(None, "/", OSError("No route to host"))
    with pytest.raises(StoreUnreachableError), MlflowStore(tmp_path).open_for_reading():
        raise requests.ConnectionError(retry_error)


def test_corrupt_database_error_has_recovery_hint(tmp_path):
    store = MlflowStore(tmp_path)
    store.database_file.write_bytes(b"not SQLite" * 100)
    with pytest.raises(VmmrError) as error_info, store.open_for_reading():
        pass
    assert store.recovery_hint in str(error_info.value)


def test_disk_error_has_recovery_hint(copied_store):
    with pytest.raises(VmmrError) as error_info, copied_store.open_for_reading():
        raise MlflowException("(sqlite3.OperationalError) disk I/O error")
    assert copied_store.recovery_hint in str(error_info.value)


def test_missing_run_error_has_no_recovery_hint(copied_store):
    with pytest.raises(VmmrError) as error_info, copied_store.open_for_reading() as client:
        client.get_run("missing")
    assert "missing" in str(error_info.value)
    assert copied_store.recovery_hint not in str(error_info.value)


def test_relocation_updates_artifact_uris(copied_store):
    with copied_store.open_for_reading() as client:
        experiment = client.get_experiment_by_name("vmmr")
        (run,) = client.search_runs([experiment.experiment_id])
    assert experiment.artifact_location == copied_store.get_artifact_uri("vmmr")
    assert run.info.artifact_uri.startswith(f"{experiment.artifact_location}/")


@pytest.mark.parametrize(("table", "column"), ARTIFACT_URI_COLUMNS)
def test_relocation_does_not_write_to_unexpected_schema(
    copied_store, connection, capsys, table, column
):
    connection.execute(f"ALTER TABLE {table} RENAME COLUMN {column} TO renamed")
    original_bytes = copied_store.database_file.read_bytes()
    copied_store.relocate_artifact_uris()
    assert copied_store.database_file.read_bytes() == original_bytes
    assert f"{table}.{column} is missing" in capsys.readouterr().err


def test_outdated_schema_error_gives_upgrade_command(copied_store, connection):
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory(str(Path(mlflow.__file__).parent / "store/db_migrations"))
    previous_revision = scripts.get_revision("head").down_revision
    connection.execute("UPDATE alembic_version SET version_num = ?", (previous_revision,))
    with pytest.raises(VmmrError) as error_info, copied_store.open_for_reading():
        pass
    *explanation, backup_command, upgrade_command = str(error_info.value).splitlines()
    assert "move it away" not in explanation[0]
    assert shlex.split(backup_command)[:2] == ["cp", str(copied_store.database_file)]
    assert shlex.split(upgrade_command) == ["mlflow", "db", "upgrade", copied_store.uri]


def test_database_is_created_where_open_files_cannot_be_renamed(tmp_path, monkeypatch):
    replace_path = Path.replace

    def replace_as_on_windows(source, target):
        if str(source) in (file.path for file in psutil.Process().open_files()):
            raise PermissionError(source)
        return replace_path(source, target)

    monkeypatch.setattr(Path, "replace", replace_as_on_windows)
    with MlflowStore(tmp_path).open_for_writing() as client:
        assert client.search_experiments()


@pytest.mark.parametrize(
    ("uri", "reason"),
    [
        ("./mlruns", "file store"),
        ("file:///tmp/mlruns", "file store"),
        (r"C:\mlruns", "file store"),
        ("databricks://profile", "Unity Catalog"),
    ],
)
def test_unsupported_store_is_rejected_with_reason(tmp_path, monkeypatch, uri, reason):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(VmmrError, match=reason), MlflowStore(tmp_path).open_for_writing():
        pass


@pytest.mark.parametrize(
    "uri", ["arn:aws:sagemaker:eu-west-1:1:mlflow-tracking-server/a", "azureml://localhost/mlflow"]
)
def test_cloud_service_chooses_its_artifact_location(tmp_path, monkeypatch, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert MlflowStore(tmp_path).is_server
