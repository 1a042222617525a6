"""The commands that write a bundle outside the pipeline: `vmmr train` and `vmmr add-class`."""

from pathlib import Path
from typing import Annotated

import typer

from vmmr.cli.options import BoxFormatOption, DatasetFormatOption, ModelOption
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError

OutputBundleOption = Annotated[
    Path,
    typer.Option(
        "--out",
        metavar="DIR",
        help="The bundle directory to write. An existing bundle is replaced.",
    ),
]


def train_standalone_model(
    dataset_paths: Annotated[
        list[Path],
        typer.Option("--data", metavar="PATH", help="A dataset to train on. Can be repeated."),
    ],
    output_directory: OutputBundleOption,
    recipe: Annotated[
        str | None,
        typer.Option(
            "--recipe",
            metavar="NAME",
            help="The training recipe: robust, robust-finetune, zero-shot, finetune, quick, paper "
            "or boosting.",
            show_default="robust",
        ),
    ] = None,
    level: Annotated[Level, typer.Option("--level", help="The label level to train at.")] = "make",
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            "-S",
            metavar="KEY=VALUE",
            help="Override a value of the recipe, as in epochs=3. Can be repeated.",
        ),
    ] = None,
    weights_from: Annotated[
        Path | None,
        typer.Option(
            "--weights-from",
            metavar="BUNDLE",
            help="A network that provides the initial weights. Its classes may differ.",
        ),
    ] = None,
    order_from: Annotated[
        Path | None,
        typer.Option(
            "--order-from",
            metavar="BUNDLE",
            help="A model whose per-class recall orders the classes of a progressive curriculum.",
        ),
    ] = None,
    format_name: DatasetFormatOption = None,
    box_format: BoxFormatOption = None,
) -> None:
    """Train one model on the union of the datasets' classes, outside the pipeline."""
    from vmmr.core.config.params import read_yaml
    from vmmr.core.config.recipes import TrainingConfig
    from vmmr.core.utils.distributed import IS_MAIN_PROCESS, relaunch_with_torchrun

    values = {"recipe": recipe} if recipe else {}
    for override in overrides or ():
        key, separator, value = override.partition("=")
        if not separator:
            raise VmmrError(f"--set {override} has no value. Use KEY=VALUE, as in --set epochs=3.")
        values[key.strip()] = read_yaml(value)
    config = TrainingConfig.parse_values(values, "vmmr train")
    if relaunch_with_torchrun(config.processes):
        return

    from vmmr.data.readers.factory import DatasetLocation
    from vmmr.workflows.standalone import train_on_directories  # only the workers need it

    train_on_directories(
        [
            DatasetLocation.from_path(path, format_name, box_format=box_format)
            for path in dataset_paths
        ],
        level,
        config,
        output_directory,
        weights_from=weights_from,
        order_from=order_from,
    )
    if IS_MAIN_PROCESS:
        print(f"Wrote {output_directory}")


def add_model_class(
    class_name: Annotated[
        str, typer.Argument(metavar="NAME", help="The name of the class, such as a make.")
    ],
    output_directory: OutputBundleOption,
    image_paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            help="A few example images of the class, or directories of them.",
            show_default="use only the name",
        ),
    ] = None,
    model_reference: ModelOption = None,
) -> None:
    """Add a class to a trained model, from its name and optional example images.

    The model must have a frozen backbone, as those of the robust recipes do.
    """
    from vmmr.core.config.recipes import ZERO_SHOT
    from vmmr.data.discovery import list_images
    from vmmr.registry.resolver import load_predictor, select_default_reference
    from vmmr.workflows.standalone import extend_bundle

    image_files = [file for path in image_paths or () for file in list_images(path)]
    model_reference = model_reference or select_default_reference(image_files, None)
    if model_reference == ZERO_SHOT:
        raise VmmrError(
            f"Cannot add a class to {ZERO_SHOT}. Select a trained model with --model, or pass "
            "--classes FILE to `vmmr predict`."
        )
    predictor = load_predictor(model_reference)
    label = extend_bundle(predictor, class_name, image_files, output_directory)
    print(f"Wrote {output_directory} with the class {label}")
