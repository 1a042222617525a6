"""The model registry commands: `vmmr promote`, `rollback`, `card` and `reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from vmmr.cli.compare import format_difference_row
from vmmr.cli.options import JsonOption
from vmmr.cli.output import print_json, print_table
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError
from vmmr.evaluation.schemas import PromotionResult

MAX_REASON_CHARACTERS = 2000

VersionArgument = Annotated[
    str, typer.Argument(metavar="VERSION", help="A version number, an alias or a models:/ URI.")
]
RegistryLevelOption = Annotated[
    Level | None,
    typer.Option(
        "--level",
        help="The label level, which selects the registered model.",
        show_default="the project's level",
    ),
]


def promote_model(
    experiment: Annotated[
        str, typer.Argument(metavar="EXPERIMENT", help="The experiment whose model to promote.")
    ],
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Promote the model even if the gate rejects it. Requires --reason."
        ),
    ] = False,
    reason: Annotated[
        str,
        typer.Option(
            "--reason",
            metavar="TEXT",
            help="The justification for --force, which is recorded in the registry.",
        ),
    ] = "",
    as_json: JsonOption = False,
) -> None:
    """Make an experiment's model the champion, unless it is worse than the current champion.

    The first model of real photos is compared with the built-in model instead. The command fails
    if the promotion gate rejects the model.
    """
    from vmmr.core.project import Project

    if force != bool(reason.strip()):
        raise VmmrError('--force and --reason must be used together: --force --reason "TEXT".')
    if len(reason) > MAX_REASON_CHARACTERS:
        raise VmmrError(
            f"--reason has {len(reason)} characters. Shorten it to at most {MAX_REASON_CHARACTERS}."
        )
    project = Project.require_enclosing()
    project.params.get_experiment(experiment)  # reject an unknown name before the slow imports

    from vmmr.workflows.workspace.staleness import find_stale_experiments, validate_current

    validate_current([experiment], find_stale_experiments(project))

    from vmmr.registry.promotion import promote_experiment

    result = promote_experiment(project, experiment, reason if force else None)
    if as_json:
        print_json(result)
    else:
        _print_promotion(result)
    if not result["promoted"]:
        rejection_reasons = " ".join(result["refusals"])
        outcome = "the built-in model remains the default"
        if result["champion_before"]:
            outcome = f"version {result['champion_before']} remains the champion"
        raise VmmrError(
            f"Rejected {experiment}: {outcome}. "
            f'{rejection_reasons}\nTo promote it anyway, add --force --reason "TEXT".'
        )


def roll_back_model(
    level: Annotated[
        Level | None,
        typer.Option(
            "--level",
            help="The label level to roll back. Required if several levels have a champion.",
        ),
    ] = None,
) -> None:
    """Restore the previous champion."""
    from vmmr.core.project import Project
    from vmmr.registry.promotion import roll_back_champion

    replaced_version, restored_version = roll_back_champion(Project.require_enclosing(), level)
    message = f"Version {restored_version.number} of {restored_version.name} is the champion again"
    if replaced_version:
        message += f", replacing version {replaced_version.number}"
    print(f"{message}.")


def print_model_card(
    version_reference: VersionArgument = "champion", level: RegistryLevelOption = None
) -> None:
    """Print the model card of a registered version, as Markdown."""
    from vmmr.core.project import Project
    from vmmr.registry.artifacts import load_model_card
    from vmmr.registry.store import MlflowStore
    from vmmr.registry.versions import find_version

    project = Project.require_enclosing()
    with MlflowStore.from_project(project).require_database().open_for_reading() as client:
        version = find_version(client, version_reference, level or project.level)
        print(load_model_card(client, version), end="")


def restore_version(
    version_reference: VersionArgument = "champion",
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--into",
            metavar="DIR",
            help="Restore the data and parameters as a project in this new or empty directory.",
        ),
    ] = None,
    level: RegistryLevelOption = None,
) -> None:
    """Show the commit and parameters of a registered version, or restore its project."""
    from vmmr.core.project import Project
    from vmmr.registry.artifacts import format_commit
    from vmmr.registry.provenance import VERSION_TAG, load_provenance
    from vmmr.registry.store import MlflowStore
    from vmmr.registry.versions import find_version
    from vmmr.workflows.workspace.reproduce import restore_project

    project = Project.require_enclosing()
    with MlflowStore.from_project(project).require_database().open_for_reading() as client:
        version = find_version(client, version_reference, level or project.level)
        provenance = load_provenance(client, version.fetch_entry(client).run_id)

    if output_directory is None:
        values = {
            "commit": format_commit(provenance.tags),
            "vmmr": provenance.tags.get(VERSION_TAG, "not recorded"),
            **provenance.params,
        }
        print_table(["Key", "Value"], values.items(), version.uri, version.is_simulated)
        print(f"To restore its data and parameters, run `vmmr reproduce {version.uri} --into DIR`.")
        return
    has_data = restore_project(project, provenance.files, output_directory)
    next_steps = "`dvc repro`" if has_data else "`dvc pull`, then `dvc repro`"
    print(
        f"Restored the project of {version.uri} in {output_directory}. In that directory, run "
        f"{next_steps}."
    )


def _print_promotion(result: PromotionResult) -> None:
    from vmmr.core.utils.console import log_warning

    if "sets" in result:
        _print_gate_comparison(result)
    for warning in result["caveats"]:
        log_warning(warning)
    experiment = result["experiment"]
    version_number = result["version"]
    model_name = result["name"]
    if result["champion_before"] == version_number:
        print(f"{experiment} is already the champion, as version {version_number} of {model_name}.")
    elif result["promoted"]:
        for rejection_reason in result["refusals"]:
            print(f"Overridden by --force: {rejection_reason}")
        print(f"Promoted {experiment}: version {version_number} is models:/{model_name}@champion")


def _print_gate_comparison(result: PromotionResult) -> None:
    from vmmr.evaluation.formatting import format_percent

    rows = [format_difference_row(name, difference) for name, difference in result["sets"].items()]
    if len(rows) > 1:
        rows.append(format_difference_row("overall", result["overall"]))
    worst_classes = result["worst_classes"]
    if worst_classes["n"]:
        worst_class_count = len(worst_classes["classes"][0])
        rows.append(
            [
                f"each model's worst {worst_class_count} of {worst_classes['n']} classes",
                "",
                *map(format_percent, worst_classes["recall"]),
                f"{100 * worst_classes['difference']:+z.1f}",
                worst_classes["verdict"],
            ]
        )
    candidate = result["experiment"]
    champion_version = result["champion_before"]
    champion = f"Champion (version {champion_version})" if champion_version else "Built-in model"
    header = ["Evaluated on", "Images", candidate, champion, "Difference (95%)", f"{candidate} is"]
    print_table(header, rows, "Top-1 % on the same images", result["simulated"])
