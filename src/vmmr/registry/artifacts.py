"""Log the human-readable artifacts: each version's model card and each run's gallery."""

import tempfile
from pathlib import Path

import pandas as pd
from mlflow import MlflowClient, MlflowException
from mlflow.entities import Run

from vmmr.core.bundle import read_metadata
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.utils.console import log_warning
from vmmr.core.utils.files import compute_digest, read_json
from vmmr.evaluation.report.gallery import build_gallery
from vmmr.evaluation.report.model_card import render_model_card
from vmmr.evaluation.schemas import ExperimentScores, ProjectResults
from vmmr.registry.provenance import COMMIT_TAG, UNCOMMITTED_CHANGES_TAG
from vmmr.registry.store import MlflowStore
from vmmr.registry.versions import ModelVersion

MODEL_CARD_FILENAME = "model_card.md"
MODEL_CARD_TAG = "vmmr.card"  # on the version: the hash of the logged model card
GALLERY_FILENAME = "gallery.html"
GALLERY_TAG = "vmmr.gallery"  # on the run: the hash of the gallery's test set
MAX_DESCRIPTION_LENGTH = 5000  # characters, in MLflow's schema


def ensure_model_card(
    client: MlflowClient,
    run: Run,
    version: ModelVersion,
    project: Project,
    scores: ExperimentScores,
    results: ProjectResults,
) -> None:
    """Log the model card of `version` as an artifact of `run`, unless it is up to date.

    The model card also becomes the version's description, unless a user has edited that.
    """
    model_card = render_model_card(
        read_metadata(project.get_bundle_directory(scores["name"])),
        scores,
        uri=version.uri,
        commit=format_commit(run.data.tags),
        datasets=read_json(project.datasets_summary_file)["datasets"],
        results=results,
    )
    entry = version.fetch_entry(client)
    logged_hash = entry.tags.get(MODEL_CARD_TAG)
    current_hash = _hash_description(model_card)
    if logged_hash == current_hash:
        return
    client.log_text(run.info.run_id, model_card, MODEL_CARD_FILENAME)
    if not entry.description or _hash_description(entry.description) == logged_hash:
        description = model_card[:MAX_DESCRIPTION_LENGTH]
        client.update_model_version(version.name, str(version.number), description)
    version.set_tag(client, MODEL_CARD_TAG, current_hash)


def load_model_card(client: MlflowClient, version: ModelVersion) -> str:
    """Download the Markdown model card of `version`. Raise `VmmrError` if it has none.

    If the version's run no longer exists, return the version's description, which is the card.
    """
    entry = version.fetch_entry(client)
    if MODEL_CARD_TAG not in entry.tags:
        raise VmmrError(
            f"{version.uri} has no model card. Run `dvc repro` to log one for each experiment."
        )
    try:
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = client.download_artifacts(entry.run_id, MODEL_CARD_FILENAME, temporary_directory)
            return Path(path).read_text(encoding="utf-8")
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST" or not entry.description:
            raise
        return entry.description


def format_commit(run_tags: dict[str, str]) -> str:
    """Return the git commit in `run_tags`, noting uncommitted changes, or `none`."""
    if COMMIT_TAG not in run_tags:
        return "none"
    if run_tags.get(UNCOMMITTED_CHANGES_TAG) == "true":
        return f"{run_tags[COMMIT_TAG]}, with uncommitted changes"
    return run_tags[COMMIT_TAG]


def ensure_gallery(
    client: MlflowClient, run: Run, project: Project, scores: ExperimentScores
) -> None:
    """Log a page of example predictions as an artifact of `run`, unless it is up to date.

    Images can show licence plates and faces, so a remote artifact store receives the page only
    if `tracking.remote_galleries` is true.
    """
    local_artifact_uri = MlflowStore.from_project(project).artifact_directory.as_uri()
    is_local = run.info.artifact_uri.startswith(local_artifact_uri)
    is_enabled = is_local or project.params.tracking.remote_galleries
    test_hash = scores["inputs"]["test_hash"]
    if not is_enabled or run.data.tags.get(GALLERY_TAG) == test_hash:
        return
    from vmmr.evaluation.report.page import render_gallery_page

    predictions = pd.read_parquet(project.get_predictions_file(scores["name"]))
    try:
        gallery = build_gallery(predictions, project.root)
    except VmmrError as error:  # the results were pulled without their images
        log_warning(f"Logging '{scores['name']}' without a gallery: {error}")
        return
    client.log_text(run.info.run_id, render_gallery_page(scores, gallery), GALLERY_FILENAME)
    client.set_tag(run.info.run_id, GALLERY_TAG, test_hash)


def _hash_description(text: str) -> str:
    """Hash the part of `text` that fits in a version's description."""
    return compute_digest([text[:MAX_DESCRIPTION_LENGTH].encode()])
