"""`vmmr export`: convert a model to ONNX."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vmmr.cli.options import MODEL_REFERENCE_HELP, ClassesOption, ModelLevelOption
from vmmr.core.errors import VmmrError

if TYPE_CHECKING:
    from vmmr.data.images import ImageLike


def export_onnx_model(
    model_reference: Annotated[str, typer.Argument(metavar="REF", help=MODEL_REFERENCE_HELP)],
    output_file: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="FILE",
            help="The ONNX file to write.",
            show_default="REF.onnx, or REF-int8.onnx",
        ),
    ] = None,
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise to 8-bit integers: smaller and faster.")
    ] = False,
    image_directory: Annotated[
        Path | None,
        typer.Option(
            "--photos",
            metavar="DIR",
            help="Images for checking the exported model, and for calibrating --int8.",
            show_default="the project's validation images",
        ),
    ] = None,
    min_agreement: Annotated[
        float,
        typer.Option(
            "--agreement",
            metavar="FRACTION",
            min=0,
            max=1,
            help="The minimum fraction of the images whose predicted label must stay the same.",
        ),
    ] = 0.98,
    level: ModelLevelOption = None,
    classes_file: ClassesOption = None,
) -> None:
    """Export a model as one ONNX file that includes its classes and preprocessing.

    The file is written only if its predictions agree with those of the original model.
    """
    from vmmr.data.discovery import list_images
    from vmmr.registry.resolver import load_predictor

    if output_file is None:
        suffix = "-int8.onnx" if int8 else ".onnx"
        output_file = Path(Path(model_reference).resolve().name + suffix)
    if output_file.suffix.lower() != ".onnx" or output_file.is_dir():
        raise VmmrError(f"--out {output_file} must name an ONNX file. Use the suffix .onnx.")
    images: list[ImageLike] = list(list_images(image_directory)) if image_directory else []
    predictor = load_predictor(model_reference, level, classes_file)

    from vmmr.export.exporter import export_model  # slow, so after the arguments are validated

    images = images or _list_validation_images(predictor.card.data.simulated)
    parity = export_model(predictor, output_file, images, int8=int8, min_agreement=min_agreement)
    if "photos" in parity:
        test_inputs = f"{parity['photos']} images"
    else:
        test_inputs = f"{parity['patterns']} random patterns"
    print(
        f"Wrote {output_file}, which agrees with {model_reference} on {parity['agreement']:.1%} "
        f"of {test_inputs}."
    )


def _list_validation_images(simulated: bool) -> list[ImageLike]:
    """Return the project's real or `simulated` validation images, or [] without a manifest."""
    from vmmr.core.project import Project
    from vmmr.data.image_record import to_image_records
    from vmmr.data.manifest import read_manifest

    project = Project.find_enclosing()
    if project is None or not project.manifest_file.is_file():
        return []
    manifest = read_manifest(project.manifest_file).sort_values("sha256")
    rows = manifest[(manifest["split"] == "validation") & (manifest["simulated"] == simulated)]
    return [record.image for record in to_image_records(rows, project.root)]
