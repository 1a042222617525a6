"""Export a model to an ONNX file, after checking that it reproduces the model's predictions."""

import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import onnx
import onnxruntime
import torch

from vmmr.core.bundle import BundleMetadata
from vmmr.core.crop import ResizeConfig
from vmmr.core.errors import VmmrError
from vmmr.core.utils.console import iterate_with_progress, stderr
from vmmr.core.utils.files import write_atomically
from vmmr.data.images import ImageLike, Pixels, load_pixels_in_parallel
from vmmr.export.graph import INPUT_NAME, ExportableModel, convert_to_onnx
from vmmr.inference.predictor import Predictor

MIN_INT8_IMAGE_COUNT = 40
MAX_IMAGE_COUNT = 300
CALIBRATION_STRIDE = 4  # every fourth image calibrates the quantiser, and the others check it
BATCH_SIZE = 8
MAX_PROBABILITY_SHIFT = 0.05

onnxruntime.disable_telemetry_events()


class ExportCheck(TypedDict):
    """The comparison of an ONNX model with its source, stored in the ONNX metadata as `check`.

    Exactly one of `photos` and `patterns` is present.
    """

    photos: NotRequired[int]  # the number of the caller's images that were compared
    patterns: NotRequired[int]  # the number of random test patterns, used if there are no images
    agreement: float  # the fraction of images with the same top-1 class
    shift: float  # the mean total variation distance between the class probabilities


def export_model(
    predictor: Predictor,
    output_file: Path,
    images: Sequence[ImageLike],
    *,
    int8: bool,
    min_agreement: float,
) -> ExportCheck:
    """Write the model of `predictor` to `output_file`, and return its comparison with the source.

    The comparison uses up to `MAX_IMAGE_COUNT` of `images`, or random patterns if none is readable.
    Raises VmmrError, and writes nothing, if `int8` is true with fewer than `MIN_INT8_IMAGE_COUNT`
    readable images, if the top-1 agreement is below `min_agreement`, or if the probability shift
    exceeds `MAX_PROBABILITY_SHIFT`.
    """
    metadata = predictor.card
    source_model = ExportableModel(predictor)
    check_images = _load_check_images(images, metadata.preprocessing.resize_config)
    if int8 and len(check_images) < MIN_INT8_IMAGE_COUNT:
        raise VmmrError(
            f"--int8 requires at least {MIN_INT8_IMAGE_COUNT} readable images to validate the "
            f"quantised model, but found {len(check_images)}. Pass a directory of images with "
            "--photos."
        )
    uses_patterns = not check_images
    if uses_patterns:
        check_images = _create_test_patterns(metadata.preprocessing.size)

    with stderr.status("Converting to ONNX"):
        onnx_model = convert_to_onnx(source_model)
    if int8:
        from vmmr.export.quantisation import quantise_model

        calibration_batches = _iterate_batches(check_images[::CALIBRATION_STRIDE])
        del check_images[::CALIBRATION_STRIDE]
        with stderr.status("Quantising"), tempfile.TemporaryDirectory() as temporary_directory:
            onnx_model = quantise_model(onnx_model, calibration_batches, Path(temporary_directory))

    agreement, shift = _compare_outputs(source_model, onnx_model, check_images)
    if not (agreement >= min_agreement and shift <= MAX_PROBABILITY_SHIFT):
        hint = "Export without --int8." if int8 else "Train with a different backbone."
        raise VmmrError(
            f"{output_file} was not written, because it differs from the source model on "
            f"{len(check_images)} {'test patterns' if uses_patterns else 'images'}: the top-1 "
            f"agreement is {agreement:.1%} (minimum {min_agreement:.1%}), and the mean probability "
            f"shift is {shift:.1%} (maximum {MAX_PROBABILITY_SHIFT:.0%}). {hint}"
        )
    if uses_patterns:
        check = ExportCheck(patterns=len(check_images), agreement=agreement, shift=shift)
    else:
        check = ExportCheck(photos=len(check_images), agreement=agreement, shift=shift)
    _replace_metadata(onnx_model, metadata, check)
    with write_atomically(output_file) as temporary_path:
        onnx.save(onnx_model, temporary_path)
    return check


def _load_check_images(images: Sequence[ImageLike], resize_config: ResizeConfig) -> list[Pixels]:
    """Load up to `MAX_IMAGE_COUNT` evenly spaced `images`, skipping those that are unreadable."""
    stride = max(math.ceil(len(images) / MAX_IMAGE_COUNT), 1)
    return [
        pixels
        for _, pixels in load_pixels_in_parallel(images[::stride], resize_config)
        if isinstance(pixels, np.ndarray)
    ]


def _create_test_patterns(size: int) -> list[Pixels]:
    """Create random images. They suffice for float32, where a graph error affects any input."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(256, size=(BATCH_SIZE + 1, 7, 7, 3), dtype=np.uint8)
    return _load_check_images(list(patterns), ResizeConfig(size, size))


def _iterate_batches(images: list[Pixels]) -> Iterator[Pixels]:
    return map(np.stack, batched(images, BATCH_SIZE, strict=False))


@torch.inference_mode()
def _compare_outputs(
    source_model: ExportableModel, onnx_model: onnx.ModelProto, images: list[Pixels]
) -> tuple[float, float]:
    """Return the top-1 agreement and the mean total variation distance of the two models."""
    session = onnxruntime.InferenceSession(onnx_model.SerializeToString())
    expected_batches = []
    actual_batches = []
    for batch in iterate_with_progress(list(_iterate_batches(images)), "Comparing outputs"):
        expected_batches.append(source_model(torch.from_numpy(batch))[0].numpy())
        actual_batches.append(session.run(None, {INPUT_NAME: batch})[0])
    expected = np.concatenate(expected_batches)
    actual = np.concatenate(actual_batches)
    agreement = (expected.argmax(axis=1) == actual.argmax(axis=1)).mean()
    shift = np.abs(expected - actual).sum(axis=1).mean() / 2
    return round(float(agreement), 4), round(float(shift), 4)


def _replace_metadata(
    onnx_model: onnx.ModelProto, metadata: BundleMetadata, check: ExportCheck
) -> None:
    """Replace PyTorch's debugging metadata with JSON properties that describe the model."""
    for node in onnx_model.graph.node:
        del node.metadata_props[:]  # they contain local file paths
    del onnx_model.graph.metadata_props[:]
    properties = {
        "classes": metadata.classes,
        "preprocessing": {
            "width": metadata.preprocessing.size,
            "height": metadata.preprocessing.size,
            "resize": "bilinear, antialiased, no crop",
            "layout": "NHWC",
            "channels": "RGB",
            "dtype": "uint8",
        },
        "level": metadata.level,
        "backbone": metadata.backbone.model_dump(include={"name", "licence"}),
        "simulated": metadata.data.simulated,
        "check": check,
    }
    onnx.helper.set_model_props(
        onnx_model, {key: json.dumps(value) for key, value in properties.items()}
    )
