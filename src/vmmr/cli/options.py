"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from vmmr.core.constants import BoxFormat, FormatName, Level

MODEL_REFERENCE_HELP = "An experiment name, a bundle directory, a models:/ URI or zero-shot."

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
PortOption = Annotated[
    int,
    typer.Option(
        "--port", metavar="PORT", min=1, max=65535, help="The port to listen on at 127.0.0.1."
    ),
]

# Reading a dataset
DatasetPathArgument = Annotated[
    Path,
    typer.Argument(
        metavar="PATH",
        help="An unpacked dataset or export, a directory with one subdirectory per class, or a "
        "label table or annotation file.",
    ),
]
DatasetFormatOption = Annotated[
    FormatName | None,
    typer.Option(
        "--format", case_sensitive=False, help="The dataset's format.", show_default="detected"
    ),
]
SubsetOption = Annotated[
    str | None,
    typer.Option(
        "--subset",
        metavar="NAME",
        help="The part of a published dataset to read. CompCars: paper (default), official or all. "
        "VMMRdb: all (default) or paper. BoxCars: all (default), hard or medium.",
    ),
]
UseBoxesOption = Annotated[
    bool,
    typer.Option(
        "--boxes/--no-boxes", help="Crop the images to the dataset's bounding boxes, if it has any."
    ),
]
BoxFormatOption = Annotated[
    BoxFormat | None,
    typer.Option(
        "--box-format",
        case_sensitive=False,
        help="The meaning of ambiguous box columns: the edges, the top-left corner and the size, "
        "or the centre and the size.",
        show_default="the only one that fits the images",
    ),
]

# Loading a model
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="REF",
        help=MODEL_REFERENCE_HELP,
        show_default="the project's champion, or else zero-shot",
    ),
]
ModelLevelOption = Annotated[
    Level | None,
    typer.Option(
        "--level",
        help="The label level to predict. A trained model supports only its training level.",
        show_default="the model's level, or make for zero-shot",
    ),
]
ClassesOption = Annotated[
    Path | None,
    typer.Option(
        "--classes",
        metavar="FILE",
        help="For zero-shot: a file with one class name per line, which replaces the catalogue.",
    ),
]
