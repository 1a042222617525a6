"""`vmmr stage`: the pipeline stages that `dvc repro` runs."""

from importlib import import_module
from typing import Annotated

import typer

from vmmr.core.errors import VmmrError

ExperimentArgument = Annotated[
    str, typer.Argument(metavar="EXPERIMENT", help="The experiment's name in params.yaml.")
]

app = typer.Typer(
    no_args_is_help=True, help="Run one pipeline stage. Normally `dvc repro` runs these commands."
)


@app.command("check")
def run_check_stage() -> None:
    """Validate params.yaml, and fingerprint the code of each stage."""
    _run_stage("check")


@app.command("sample")
def run_sample_stage() -> None:
    """Render the simulated sample datasets, unless the project has a training source."""
    _run_stage("sample")


@app.command("scan")
def run_scan_stage(
    dataset: Annotated[
        str, typer.Argument(metavar="DATASET", help="The dataset's name in params.yaml.")
    ],
) -> None:
    """Read one dataset's labels, and hash and validate its images."""
    _run_stage("scan", dataset)


@app.command("prepare")
def run_prepare_stage() -> None:
    """Merge the datasets into one manifest, and assign the splits by group."""
    _run_stage("prepare")


@app.command("fusion")
def run_fusion_stage() -> None:
    """Select the classes that the sources share, and each experiment's images."""
    _run_stage("fusion")


@app.command("audit")
def run_audit_stage() -> None:
    """Find duplicates, small classes and likely label errors."""
    _run_stage("audit")


@app.command("link")
def run_link_stage(
    experiment: ExperimentArgument,
    section: Annotated[
        str,
        typer.Argument(
            metavar="SECTION", help="The section of params.yaml: weights_from or order_from."
        ),
    ],
) -> None:
    """Record the hashes of the models that an experiment depends on, so that DVC tracks them."""
    _run_stage("link", experiment, section)


@app.command("train")
def run_train_stage(experiment: ExperimentArgument) -> None:
    """Train one experiment, with each of its seeds."""
    _run_stage("train", experiment)


@app.command("evaluate")
def run_evaluate_stage(experiment: ExperimentArgument) -> None:
    """Evaluate one experiment on every test set."""
    _run_stage("evaluate", experiment)


@app.command("report")
def run_report_stage() -> None:
    """Write the HTML report, its figures and the metrics file."""
    _run_stage("report")


@app.command("study")
def run_study_stage(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="The study's name in params.yaml.")],
) -> None:
    """Write one study's tables and figures."""
    _run_stage("study", study)


@app.command("track")
def run_track_stage() -> None:
    """Log the models and results that are not in MLflow yet."""
    _run_stage("track")


def _run_stage(stage: str, *arguments: str) -> None:
    from vmmr.core.project import Project

    project = Project.require_enclosing()
    try:
        import_module(f"vmmr.workflows.stages.{stage}").run_stage(project, *arguments)
    except FileNotFoundError as error:
        raise VmmrError(f"{error}. Run `dvc repro`, which runs the stages in order.") from None
