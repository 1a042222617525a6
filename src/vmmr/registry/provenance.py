"""Log and load the inputs of a run: its git commit and a snapshot of the project files."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from vmmr.core.errors import VmmrError
from vmmr.core.training_record import TrainingRecord, read_snapshot_files

COMMIT_TAG = "mlflow.source.git.commit"
UNCOMMITTED_CHANGES_TAG = "git.uncommitted_changes"
VERSION_TAG = "vmmr.version"
SNAPSHOT_TAG = "vmmr.snapshot"  # set once the snapshot is complete
SNAPSHOT_ARTIFACT = "project"


@dataclass(frozen=True)
class Provenance:
    """A run's tags, parameters and snapshot."""

    tags: dict[str, str]
    params: dict[str, str]
    files: dict[str, bytes]  # by path relative to the project root


def build_source_tags(record: TrainingRecord) -> dict[str, str]:
    """Return the run tags that identify the code and the commit. Unknown values are empty."""
    return {
        "mlflow.source.name": "dvc repro",
        "mlflow.source.type": "LOCAL",
        COMMIT_TAG: record.commit,
        UNCOMMITTED_CHANGES_TAG: str(record.has_uncommitted_changes).lower(),
        VERSION_TAG: record.vmmr_version,
        "dvc.experiment": record.dvc_experiment,
    }


def ensure_snapshot(client: MlflowClient, run: Run, record: TrainingRecord) -> None:
    """Log the project files of `record` as artifacts of `run`, unless it has them."""
    if SNAPSHOT_TAG in run.data.tags:
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        for relative_path, content in record.files.items():
            destination = Path(temporary_directory, relative_path)
            destination.parent.mkdir(exist_ok=True)
            destination.write_bytes(content)
        client.log_artifacts(run.info.run_id, temporary_directory, SNAPSHOT_ARTIFACT)
    client.set_tag(run.info.run_id, SNAPSHOT_TAG, SNAPSHOT_ARTIFACT)


def load_provenance(client: MlflowClient, run_id: str) -> Provenance:
    """Download the provenance of `run_id`. Raise `VmmrError` if the run has no snapshot."""
    run = client.get_run(run_id)
    if SNAPSHOT_TAG not in run.data.tags:
        commit = run.data.tags.get(COMMIT_TAG, "not recorded")
        raise VmmrError(
            f"The run {run_id} has no snapshot of its project files. Check out its commit "
            f"({commit}), then run `dvc checkout` or `dvc pull`."
        )
    with tempfile.TemporaryDirectory() as temporary_directory:
        snapshot_directory = Path(
            client.download_artifacts(run_id, SNAPSHOT_ARTIFACT, temporary_directory)
        )
        files = read_snapshot_files(snapshot_directory)
    return Provenance(run.data.tags, run.data.params, files)
