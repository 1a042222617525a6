"""The commands that apply to a whole project: `vmmr init` and `vmmr ui`."""

from pathlib import Path
from typing import Annotated

import typer

from vmmr.cli.options import PortOption


def create_project(
    project_root: Annotated[
        Path, typer.Argument(metavar="DIR", help="The directory to create the project in.")
    ],
) -> None:
    """Create a project, and initialise git and DVC in it."""
    from vmmr.workflows.workspace.scaffold import init_project

    init_project(project_root)
    print(
        f"Created a project in {project_root}. In that directory, run `vmmr data add NAME PATH`, "
        "then `dvc repro`."
    )


def serve_mlflow_ui(port: PortOption = 5000) -> None:
    """Serve the MLflow UI for the project's runs on localhost.

    If the project uses a remote tracking server, print its address instead.
    """
    from vmmr.core.project import Project
    from vmmr.registry.store import MlflowStore

    store = MlflowStore.from_project(Project.require_enclosing())
    url = store.redacted_uri if store.is_server else f"http://127.0.0.1:{port}"
    print(f"The MLflow UI is at {url}", flush=True)
    if not store.is_server:
        store.serve_ui(port)
