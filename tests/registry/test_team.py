"""Two clones of a project, an MLflow server on PostgreSQL and an S3 remote, all on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from mlflow import MlflowClient
from support.commands import (
    edit_params,
    find_free_port,
    list_runs,
    run_command,
    run_predict,
    run_repro,
    run_server,
)
from support.images import write_colour_dataset

PASSWORD = "s3cret-pa55word"


@pytest.fixture(scope="module")
def bin_directory():
    """The directory of the PostgreSQL and rclone executables."""
    if not os.environ.get("VMMR_TEST_SERVERS"):
        pytest.skip("VMMR_TEST_SERVERS does not name a directory with PostgreSQL and rclone")
    return Path(os.environ["VMMR_TEST_SERVERS"])


@pytest.fixture(scope="module")
def database_uri(bin_directory):
    port = find_free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)
        command = [bin_directory / "initdb", "--username=team", "--auth=trust", "--no-sync", "data"]
        subprocess.run(command, cwd=directory, user=user, check=True, capture_output=True)
        command = [bin_directory / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port]
        command += ["-k", "", "-F"]  # no Unix socket, no fsync
        with run_server(directory, *command, port=port, user=user) as server:
            yield f"postgresql+psycopg2://team@127.0.0.1:{port}/postgres"
            server.terminate()
            server.wait(30)


@pytest.fixture(scope="module")
def s3_endpoint(bin_directory, tmp_path_factory):
    """The URL of an S3 server with the bucket `team`."""
    directory = tmp_path_factory.mktemp("s3")
    (directory / "team").mkdir()
    port = find_free_port()
    command = [bin_directory / "rclone", "serve", "s3", "--addr", f"127.0.0.1:{port}", "--quiet"]
    with run_server(directory, *command, "--auth-key", f"team,{PASSWORD}", directory, port=port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def run_tracking_server(directory, database_uri, port):
    """Start an MLflow server with its artifacts in `directory`, and yield a client."""
    command = ["mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    command += ["--backend-store-uri", database_uri]
    command += ["--artifacts-destination", directory / "artifacts"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with run_server(directory, *command, port=port, env=environment):
        yield MlflowClient(f"http://127.0.0.1:{port}")


def test_second_clone_shares_results_and_registry(
    database_uri, s3_endpoint, bin_directory, closed_port, tmp_path, tiny_backbone, monkeypatch
):
    port = find_free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://team:{PASSWORD}@127.0.0.1:{port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "team")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    first_clone = tmp_path / "first"
    second_clone = tmp_path / "second"
    outputs = []

    def capture_output(directory, *command, fails=False):
        result = run_command(directory, *command, fails=fails)
        outputs.append(result.stdout + result.stderr)
        return outputs[-1]

    capture_output(tmp_path, "vmmr", "init", first_clone)
    git_remote = f"http://team:{PASSWORD}@127.0.0.1:{closed_port}/project.git"
    capture_output(first_clone, "git", "remote", "add", "origin", git_remote)
    dataset_directory = write_colour_dataset(tmp_path / "web", images_per_class=25)
    capture_output(first_clone, "vmmr", "data", "add", "web", dataset_directory)
    capture_output(first_clone, "dvc", "remote", "add", "--default", "team", "s3://team/dvc")
    capture_output(first_clone, "dvc", "remote", "modify", "team", "endpointurl", s3_endpoint)
    with edit_params(first_clone) as params:
        params["experiments"] = {"web": {"backbone": tiny_backbone}}

    # While the tracking server is down, the pipeline succeeds and promotion fails.
    assert "the next `dvc repro` will log them" in capture_output(first_clone, "dvc", "repro")
    assert "is unreachable" in capture_output(first_clone, "vmmr", "promote", "web", fails=True)

    with run_tracking_server(tmp_path, database_uri, port) as client:
        assert "Running stage 'train" not in capture_output(first_clone, "dvc", "repro")
        capture_output(first_clone, "vmmr", "promote", "web")
        capture_output(first_clone, "git", "add", ".")
        capture_output(first_clone, "git", "commit", "--message", "Train")
        capture_output(first_clone, "dvc", "push")
        image_file = dataset_directory / "BMW/0.png"
        expected_rows = run_predict(first_clone, image_file)
        first_clone = first_clone.rename(tmp_path / "moved")

        # The second clone needs neither the first clone's files nor its cache.
        monkeypatch.setenv("VMMR_CACHE", str(tmp_path / "second cache"))
        capture_output(tmp_path, "git", "clone", first_clone, second_clone)
        capture_output(second_clone, "dvc", "pull")
        assert run_repro(second_clone) == set()
        runs = list_runs(second_clone, client.tracking_uri)
        assert [run.info.run_name for run in runs] == ["web"]
        assert run_predict(second_clone, image_file) == expected_rows
        assert expected_rows[0]["label"] == "BMW"
        assert "| web |" in capture_output(second_clone, "vmmr", "card")
        assert "--into" in capture_output(second_clone, "vmmr", "reproduce")
        assert f"127.0.0.1:{port}" in capture_output(second_clone, "vmmr", "ui")
        assert "no version '7'" in capture_output(second_clone, "vmmr", "card", "7", fails=True)
        command = ("vmmr", "predict", image_file, "--model", "models:/missing/1")
        capture_output(second_clone, *command, fails=True)
        assert not (second_clone / "mlflow.db").exists()

        # Galleries are uploaded only on request.
        artifact_names = {file.name for file in tmp_path.glob("artifacts/*/*/artifacts/*")}
        assert "scores.json" in artifact_names
        assert not [name for name in artifact_names if ".html" in name]
        with edit_params(second_clone) as params:
            params["tracking"]["remote_galleries"] = True
        capture_output(second_clone, "dvc", "repro")
        assert list(tmp_path.glob("artifacts/*/*/artifacts/gallery.html"))

    # The password is in no database row, command output or file.
    libpq_uri = database_uri.replace("+psycopg2", "")
    database_dump = run_command(tmp_path, bin_directory / "pg_dump", libpq_uri).stdout
    assert "vmmr-make" in database_dump
    assert PASSWORD not in database_dump + "".join(outputs)
    directories = [
        tmp_path / "artifacts",
        first_clone / "reports",
        first_clone / "build",
        second_clone / "mlruns",
    ]
    files = [file for directory in directories for file in directory.rglob("*") if file.is_file()]
    assert not [file for file in files if PASSWORD.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    "uri",
    [
        "http://team:{password}@127.0.0.1:{port}",
        "http://team:a@{password}@127.0.0.1:{port}/mlflow",
        "postgresql+psycopg2://team:{password}@127.0.0.1:{port}/db",
        "postgresql+psycopg2://127.0.0.1:{port}/db?user=team&password={password}",
        "unsupported://team:{password}@127.0.0.1:{port}",
    ],
)
def test_store_errors_redact_password(tmp_path, monkeypatch, closed_port, uri):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(password=PASSWORD, port=closed_port))
    image_directory = write_colour_dataset(tmp_path / "images", images_per_class=1)
    command = ("vmmr", "predict", image_directory, "--model", "models:/missing/1")
    result = run_command(tmp_path, *command, fails=True)
    assert "127.0.0.1" in result.stderr and PASSWORD not in result.stdout + result.stderr
