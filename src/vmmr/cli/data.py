"""The `vmmr data` commands that add, list, remove and inspect datasets."""

import re
from collections import defaultdict
from typing import Annotated, TypedDict

import typer

from vmmr.cli.options import (
    BoxFormatOption,
    DatasetFormatOption,
    DatasetPathArgument,
    JsonOption,
    SubsetOption,
    UseBoxesOption,
)
from vmmr.cli.output import print_json, print_table
from vmmr.core.constants import SUBSETS
from vmmr.data.schemas import DatasetDescription, SkippedImage, UnmatchedName

MAX_NAMES_PER_WARNING = 10
MAX_IMAGES_PER_REASON = 5

app = typer.Typer(no_args_is_help=True, help="Add, inspect and audit datasets.")


class DatasetListEntry(TypedDict):
    """One dataset in the output of `vmmr data list --json`."""

    name: str
    external: bool  # also true for a gate dataset
    gate: bool
    sample: bool
    files: int | None  # the number of image files; None if the directory does not exist yet
    path: str


@app.command("add")
def add_project_dataset(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="The dataset's name in params.yaml: a letter, then letters, digits, '-' or '_'.",
        ),
    ],
    dataset_path: DatasetPathArgument,
    is_external: Annotated[
        bool, typer.Option("--external", help="Use the dataset for testing only, not for training.")
    ] = False,
    is_gate: Annotated[
        bool, typer.Option("--gate", help="Use the dataset for promotion decisions only.")
    ] = False,
    format_name: DatasetFormatOption = None,
    subset: SubsetOption = None,
    use_boxes: UseBoxesOption = True,
    box_format: BoxFormatOption = None,
    in_place: Annotated[
        bool,
        typer.Option(
            "--in-place",
            help="Read the dataset from PATH instead of copying it. `dvc repro` detects changes.",
        ),
    ] = False,
) -> None:
    """Copy a dataset into data/raw, and update data.dvc and params.yaml."""
    from vmmr.core.project import Project
    from vmmr.core.utils.console import log_info
    from vmmr.data.readers.factory import DatasetLocation
    from vmmr.workflows.standalone import describe_dataset
    from vmmr.workflows.workspace.datasets import add_dataset

    project = Project.require_enclosing()
    location = DatasetLocation.from_path(dataset_path, format_name, subset, use_boxes, box_format)
    is_external = is_external or (location.dataset_format.is_external and not is_gate)
    scan = add_dataset(
        project, name, location, external=is_external, gate=is_gate, in_place=in_place
    )
    description = describe_dataset(location, scan)
    role = _format_role(is_external, is_gate)
    print(f"Added {name} ({role}): {_format_summary(description)}")
    _log_unmatched_names(description)
    if (is_external or is_gate) and project.params.uses_sample and not description["simulated"]:
        log_info(
            f"{name} will be scored once you add a training source: models trained on the "
            "simulated sample are not evaluated on real photos."
        )
    else:
        log_info("Run `dvc repro` next.")


@app.command("list")
def list_project_datasets(as_json: JsonOption = False) -> None:
    """List the project's datasets."""
    from vmmr.core.project import Project
    from vmmr.data.discovery import find_images

    project = Project.require_enclosing()
    entries = [
        DatasetListEntry(
            name=name,
            external=name not in project.params.sources,
            gate=name in project.params.gate_datasets,
            sample=directory.parent == project.sample_directory,
            files=sum(1 for _ in find_images(directory)) if directory.is_dir() else None,
            path=project.to_portable_path(directory).as_posix(),
        )
        for name, directory in project.dataset_directories.items()
    ]
    if as_json:
        print_json({"datasets": entries})
    else:
        print_table(["Dataset", "Role", "Image files", "Directory"], map(_format_list_row, entries))


@app.command("remove")
def remove_project_dataset(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The dataset's name in params.yaml.")],
) -> None:
    """Remove a dataset and the experiments that refer to it.

    vmmr deletes only its own unchanged copy of the files, which remains in DVC's cache.
    """
    from vmmr.core.project import Project
    from vmmr.workflows.workspace.datasets import remove_dataset

    remove_dataset(Project.require_enclosing(), name)
    print(f"Removed {name}.")


@app.command("inspect")
def inspect_dataset(
    dataset_path: DatasetPathArgument,
    format_name: DatasetFormatOption = None,
    subset: SubsetOption = None,
    use_boxes: UseBoxesOption = True,
    box_format: BoxFormatOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a dataset's format, images, groups and classes, without adding it to a project."""
    from vmmr.data.readers.factory import DatasetLocation
    from vmmr.workflows.standalone import describe_dataset, scan_directory

    location = DatasetLocation.from_path(dataset_path, format_name, subset, use_boxes, box_format)
    description = describe_dataset(location, scan_directory(location))
    if as_json:
        print_json(description)
        return
    for level in ("make", "model", "type", "view", "colour"):
        if image_counts := description["classes"][level]:
            print_table([level.capitalize(), "Images"], image_counts.items())
    print_unmatched_names(description["unmatched"])
    if description["skipped"]:
        _print_skipped_images(description["skipped"])
    for name, coverage in description["presets"].items():
        if coverage["classes"]:
            print(f"Preset {name}: {coverage['images']} images of {coverage['classes']} classes.")
    print(_format_summary(description))
    _log_unmatched_names(description)


def print_unmatched_names(entries: list[UnmatchedName]) -> None:
    """Print a table of the class names that are not in the taxonomy, if there are any."""
    if entries:
        rows = (
            [entry["name"], entry["images"], entry["unknown"], ", ".join(entry["suggestions"])]
            for entry in entries
        )
        print_table(["Not in the taxonomy", "Images", "Unknown field", "Suggestions"], rows)


def _print_skipped_images(images: list[SkippedImage]) -> None:
    """Print the first few images for each reason, and the count of the others."""
    images_by_reason = defaultdict(list)
    for image in images:
        # A suggestion or a box would make every reason distinct.
        images_by_reason[re.sub(r"\. Did you mean .*|\d+", "", image["reason"])].append(image)
    rows = []
    for entries in images_by_reason.values():
        rows += [[image["path"], image["reason"]] for image in entries[:MAX_IMAGES_PER_REASON]]
        if (omitted_count := len(entries) - MAX_IMAGES_PER_REASON) > 0:
            rows.append([f"and {omitted_count} more", "likewise; --json lists them all"])
    print_table(["Skipped", "Reason"], rows)


def _format_role(is_external: bool, is_gate: bool) -> str:
    if is_gate:
        return "gate"
    return "external" if is_external else "source"


def _format_list_row(entry: DatasetListEntry) -> list[object]:
    return [
        f"{entry['name']} (simulated sample)" if entry["sample"] else entry["name"],
        _format_role(entry["external"], entry["gate"]),
        "not present yet" if entry["files"] is None else entry["files"],
        entry["path"],
    ]


def _format_summary(description: DatasetDescription) -> str:
    from vmmr.data.grouping import format_grouped_images

    grouping_text = ""
    if description["grouped"]:
        grouping_text = f" Grouped images: {format_grouped_images(description['grouped'])}."
    class_counts = {level: len(labels) for level, labels in description["classes"].items()}
    image_noun = "simulated images" if description["simulated"] else "images"
    dataset_format = description["layout"]
    if len(SUBSETS[description["format"]]) > 1:
        dataset_format += f", subset {description['subset']}"
    return (
        f"{description['images']} {image_noun} in {description['groups']} groups, "
        f"{class_counts['class']} original classes, {class_counts['make']} makes, "
        f"{class_counts['model']} models, {len(description['skipped'])} skipped. "
        f"Read as {dataset_format}.{grouping_text}"
    )


def _log_unmatched_names(description: DatasetDescription) -> None:
    from vmmr.core.utils.console import log_info, log_warning

    unknown_make_names = [
        f"{entry['name']} ({entry['suggestions'][0]}?)" if entry["suggestions"] else entry["name"]
        for entry in description["unmatched"]
        if entry["unknown"] == "make"
    ]
    if unknown_make_names:
        log_warning(
            f"{len(unknown_make_names)} class names start with no known make and are not merged "
            f"with other classes: {', '.join(unknown_make_names[:MAX_NAMES_PER_WARNING])}. Define "
            "them in the project's taxonomy/names.toml or taxonomy/corrections.csv."
        )
    if unknown_model_count := len(description["unmatched"]) - len(unknown_make_names):
        log_info(
            f"{unknown_model_count} class names have a model that is not in the taxonomy. Those "
            "models are kept as written."
        )
