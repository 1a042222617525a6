"""The commands that run a model: `vmmr evaluate`, `vmmr predict` and `vmmr serve`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vmmr.cli.options import (
    BoxFormatOption,
    ClassesOption,
    DatasetFormatOption,
    DatasetPathArgument,
    JsonOption,
    ModelLevelOption,
    ModelOption,
    PortOption,
    SubsetOption,
    UseBoxesOption,
)
from vmmr.cli.output import print_json
from vmmr.cli.predictions import OutputFormat, print_predictions, print_scores
from vmmr.core.constants import DEFAULT_CONFIDENCE_THRESHOLD, Level
from vmmr.core.crop import Crop
from vmmr.core.errors import VmmrError

if TYPE_CHECKING:
    from vmmr.inference.postprocessing import Prediction
    from vmmr.inference.predictor import Predictor


def evaluate_model(
    dataset_path: DatasetPathArgument,
    model_reference: ModelOption = None,
    level: ModelLevelOption = None,
    classes_file: ClassesOption = None,
    format_name: DatasetFormatOption = None,
    subset: SubsetOption = None,
    use_boxes: UseBoxesOption = True,
    box_format: BoxFormatOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate a model on every labelled image of a dataset."""
    from vmmr.data.readers.factory import DatasetLocation
    from vmmr.workflows.standalone import evaluate_directory, scan_directory

    location = DatasetLocation.from_path(dataset_path, format_name, subset, use_boxes, box_format)
    scan = scan_directory(location)
    image_files = (location.directory / path for path in scan["path"])
    predictor = _resolve_predictor(
        model_reference, level, classes_file, image_files, needs_attributes=False
    )
    scores = evaluate_directory(predictor, location.directory, scan)
    if as_json:
        print_json(scores)
    else:
        print_scores(scores)


def predict_images(
    image_paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH",
            help="Images, or directories to search for images. With --boxes: the frames to use.",
        ),
    ] = None,
    model_reference: ModelOption = None,
    level: ModelLevelOption = None,
    classes_file: ClassesOption = None,
    output_format: Annotated[
        OutputFormat, typer.Option("--format", help="The output format.")
    ] = "table",
    top: Annotated[
        int,
        typer.Option(
            "--top", metavar="N", min=1, help="The number of most probable classes to list."
        ),
    ] = 3,
    unsure_below: Annotated[
        float,
        typer.Option(
            "--unsure-below",
            metavar="CONFIDENCE",
            min=0,
            max=1,
            help="The confidence below which a prediction is flagged as unknown.",
        ),
    ] = DEFAULT_CONFIDENCE_THRESHOLD,
    box_table_file: Annotated[
        Path | None,
        typer.Option(
            "--boxes",
            metavar="TABLE",
            help="A table with one bounding box per row, in columns such as path, x1, y1, x2, y2; "
            "or an export such as COCO, YOLO or MOT.",
        ),
    ] = None,
    group_column: Annotated[
        str | None,
        typer.Option(
            "--group-by",
            metavar="COLUMN",
            help="Make one prediction per value of this column of --boxes, such as a track ID.",
        ),
    ] = None,
    box_format: BoxFormatOption = None,
) -> None:
    """Classify the vehicle in each image, or in each bounding box of whole frames.

    An unreadable image gets a row with its error. The command fails only if no image is readable.
    """
    from vmmr.core.utils.console import iterate_with_progress
    from vmmr.data.discovery import list_images

    if box_table_file:
        from vmmr.data.box_table import read_box_table

        images, groups = read_box_table(box_table_file, image_paths or [], group_column, box_format)
    elif group_column:
        raise VmmrError(f"--group-by {group_column} requires a box table. Add --boxes TABLE.")
    elif image_paths:
        images = [file for path in image_paths for file in list_images(path)]
    else:
        raise VmmrError("No input. Pass an image, a directory of images, or --boxes TABLE.")

    image_files = (image.image if isinstance(image, Crop) else image for image in images)
    predictor = _resolve_predictor(model_reference, level, classes_file, image_files)
    if group_column:
        predictions = predictor.predict_groups(
            iterate_with_progress(images, "Predicting"), groups, top, unsure_below
        )
    else:
        prediction_stream = predictor.stream(images, top, unsure_below)
        if len(images) > 1:
            prediction_stream = iterate_with_progress(prediction_stream, "Predicting", len(images))
        predictions = list(prediction_stream)
    print_predictions(predictions, output_format, predictor.card.data.simulated)
    _report_unreadable_images(predictions, len(images), is_grouped=bool(group_column))


def serve_model(
    model_reference: ModelOption = None,
    level: ModelLevelOption = None,
    classes_file: ClassesOption = None,
    port: PortOption = 5001,
) -> None:
    """Serve predictions over HTTP on localhost, with the protocol of MLflow's scoring server."""
    from vmmr.core.config.recipes import ZERO_SHOT
    from vmmr.core.utils.console import log_warning
    from vmmr.registry import server
    from vmmr.registry.resolver import add_other_champions, load_predictor

    predictor = _resolve_predictor(model_reference, level, classes_file, image_files=())
    predictor.models.minimise_memory()
    load_photo_predictor = None
    if model_reference is None and predictor.card.data.simulated:
        # As in `vmmr predict`, a simulated champion is the default only for simulated images.
        load_photo_predictor = cache(lambda: add_other_champions(load_predictor(ZERO_SHOT, level)))
        log_warning(f"A request with a real photo is answered by {ZERO_SHOT} instead.")
    app = server.create_app(predictor, load_photo_predictor)
    with server.open_listener(port) as listener:
        print(f"Serving at http://{server.HOST}:{port}/invocations", flush=True)
        server.run_server(app, listener)


def _resolve_predictor(
    model_reference: str | None,
    level: Level | None,
    classes_file: Path | None,
    image_files: Iterable[Path],
    needs_attributes: bool = True,
) -> Predictor:
    """Load `model_reference`, or if it is None, the default model for `image_files`.

    With `needs_attributes`, the default model includes the champions at the other levels.
    """
    from vmmr.core.config.recipes import ZERO_SHOT
    from vmmr.core.utils.console import log_warning
    from vmmr.registry.resolver import add_other_champions, load_predictor, select_default_reference

    if model_reference is None and classes_file is None:
        predictor = load_predictor(select_default_reference(image_files, level), level)
        if needs_attributes:
            predictor = add_other_champions(predictor)
    else:
        reference = ZERO_SHOT if model_reference is None else model_reference
        predictor = load_predictor(reference, level, classes_file)
    if predictor.card.data.simulated:
        log_warning("This model was trained on simulated images of fictional vehicles.")
    return predictor


def _report_unreadable_images(
    predictions: list[Prediction], image_count: int, is_grouped: bool
) -> None:
    """Warn about unreadable images, and raise `VmmrError` if no image was readable."""
    from vmmr.core.utils.console import log_warning

    for prediction in predictions:
        if "error" in prediction:
            input_name = prediction["path"] or prediction.get("group")
            log_warning(f"Cannot read {input_name}: {prediction['error']}")
    if is_grouped:
        unreadable_count = sum(prediction["unreadable"] for prediction in predictions)
    else:
        unreadable_count = sum("error" in prediction for prediction in predictions)
    if unreadable_count == image_count:
        raise VmmrError("No image could be read.")
    if unreadable_count:
        hint = " Run without --group-by to see each error." if is_grouped else ""
        log_warning(f"{unreadable_count} of {image_count} images could not be read.{hint}")
