"""`vmmr study`: set up the studies that reproduce the experiments of the two reference papers."""

from pathlib import Path
from typing import Annotated

import typer

from vmmr.cli.options import JsonOption
from vmmr.cli.output import print_json, print_table
from vmmr.core.constants import StudyName, StudySize

StudyArgument = Annotated[
    StudyName, typer.Argument(metavar="STUDY", help="The study, as shown by `vmmr study list`.")
]

app = typer.Typer(no_args_is_help=True, help="Reproduce the studies of the two reference papers.")


@app.command("list")
def list_studies(as_json: JsonOption = False) -> None:
    """List the available studies, and the size of each study that the project uses."""
    from vmmr.core.project import Project
    from vmmr.workflows.studies.definitions import STUDIES

    project = Project.find_enclosing()
    configs = project.params.studies if project else {}
    sizes = {name: config.size for name, config in configs.items()}
    entries = [
        {"name": name, "question": study.question, "in_use": sizes.get(name)}
        for name, study in STUDIES.items()
    ]
    if as_json:
        print_json({"studies": entries})
    else:
        rows = ([entry["name"], entry["question"], entry["in_use"] or ""] for entry in entries)
        print_table(["Study", "Question", "In use"], rows)


@app.command("use")
def add_project_study(
    name: StudyArgument,
    size: Annotated[
        StudySize,
        typer.Option(
            "--size", help="quick suits a CPU. full matches the paper and is intended for a GPU."
        ),
    ] = "quick",
    sources: Annotated[
        list[str] | None,
        typer.Option(
            "--source",
            metavar="NAME",
            help="A training source to use. Can be repeated.",
            show_default="the largest source or all sources, depending on the study",
        ),
    ] = None,
    seed_count: Annotated[
        int | None,
        typer.Option(
            "--seeds",
            metavar="N",
            min=1,
            max=100,
            help="The number of seeds per experiment.",
            show_default="3 in studies that compare methods",
        ),
    ] = None,
    mesh_path: Annotated[
        Path | None,
        typer.Option(
            "--meshes",
            metavar="PATH",
            help="For the study views: meshes to test on, as for `vmmr render --meshes`.",
        ),
    ] = None,
) -> None:
    """Add a study's experiments to params.yaml, next to the existing experiments."""
    from vmmr.core.project import Project
    from vmmr.workflows.workspace.studies import use_study

    project = Project.require_enclosing()
    config = use_study(project, name, size, sources or [], seed_count, mesh_path)
    data_description = ", ".join(config.sources) or "rendered images"
    output_directory = project.get_study_directory(name).relative_to(project.root)
    print(
        f"Set up the study '{name}' at the {size} size on {data_description}. `dvc repro` runs it "
        f"and writes {output_directory}."
    )


@app.command("drop")
def remove_project_study(name: StudyArgument) -> None:
    """Remove a study's experiments from params.yaml. Their runs remain in MLflow."""
    from vmmr.core.project import Project
    from vmmr.workflows.workspace.studies import drop_study

    drop_study(Project.require_enclosing(), name)
    print(f"Removed the study '{name}'.")
