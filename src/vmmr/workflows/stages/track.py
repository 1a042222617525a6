"""The `track` stage: ensure that MLflow has a run and a model version for every experiment.

It reads only the other stages' outputs, which contain no run IDs. It therefore also fills an empty
database after `dvc pull` or a run-cache hit, when no training command has run.
"""

from vmmr.core.project import Project
from vmmr.core.utils.console import log_info, log_warning
from vmmr.core.utils.files import compute_digest, write_text
from vmmr.registry.store import MlflowStore, StoreUnreachableError


def run_stage(project: Project) -> None:
    """Log the experiments that MLflow lacks. An unreachable server causes only a warning."""
    store = MlflowStore.from_project(project)
    fingerprint_file = store.artifact_directory / ".tracked"
    if fingerprint_file.is_file() and (
        fingerprint_file.read_text() == _compute_tracking_fingerprint(project, store)
    ):
        log_info("MLflow is up to date.")
        return
    from vmmr.registry.runs import record_experiments  # importing mlflow takes seconds

    try:
        record_experiments(project, list(project.params.experiments))
    except StoreUnreachableError as error:
        # If the stage failed, DVC would discard the results of a queued experiment.
        log_warning(f"{error}\nThe results are saved, and the next `dvc repro` will log them.")
        return
    if fingerprint := _compute_tracking_fingerprint(project, store):
        write_text(fingerprint_file, fingerprint)
    log_info("Compare the runs with `vmmr ui`, or in the terminal with `vmmr compare`.")


def _compute_tracking_fingerprint(project: Project, store: MlflowStore) -> str | None:
    """Hash the results and the database's timestamp. Return None without a project database."""
    if not store.is_project_registry or not store.database_file.is_file():
        return None
    database_state = f"{store.database_file}:{store.database_file.stat().st_mtime_ns}".encode()
    scores = (project.get_scores_file(name).read_bytes() for name in project.params.experiments)
    return compute_digest([database_state, project.report_file.read_bytes(), *scores])
