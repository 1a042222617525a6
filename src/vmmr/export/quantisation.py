"""Quantise the convolutions or matrix multiplications of an ONNX model to int8."""

import logging
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnxruntime import quantization

from vmmr.data.images import Pixels
from vmmr.export.graph import INPUT_NAME

# `reduce_range` limits weights to 7 bits. With 8, the sums overflow on a CPU without VNNI, which
# the export check cannot detect when it runs on a CPU with VNNI.
WEIGHT_OPTIONS = {"per_channel": True, "reduce_range": True}

# Substrings of the PyTorch module paths that the exporter records. They must match the attribute
# names of `VisionTransformer` and of timm's transformers.
TRANSFORMER_BLOCK_PATH = ".blocks."
MLP_OUTPUT_LAYER_PATH = ".fc2"


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterable[Pixels]) -> None:
        self.inputs = ({INPUT_NAME: batch} for batch in batches)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self.inputs, None)


def quantise_model(
    model: onnx.ModelProto, calibration_batches: Iterable[Pixels], temporary_directory: Path
) -> onnx.ModelProto:
    """Return an int8 version of `model`, whose shape annotations are removed in place.

    A convolutional network is quantised statically, with activation ranges from
    `calibration_batches`, except for its first convolution. A transformer is quantised
    dynamically, and ignores the batches.
    """
    float_file = temporary_directory / "float.onnx"
    int8_file = temporary_directory / "int8.onnx"
    del model.graph.value_info[:]  # the quantiser infers shapes again, and rejects any that differ
    onnx.save(model, float_file)
    convolution_names = [node.name for node in model.graph.node if node.op_type == "Conv"]
    # The quantiser warns, through the root logger, about preprocessing that is already done.
    logging.disable(logging.WARNING)
    try:
        if len(convolution_names) > 1:  # a transformer has only its patch embedding
            quantization.quantize_static(
                float_file,
                int8_file,
                _CalibrationReader(calibration_batches),
                op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool"],
                nodes_to_exclude=convolution_names[:1],
                activation_type=quantization.QuantType.QUInt8,
                **WEIGHT_OPTIONS,
            )
        else:
            quantization.quantize_dynamic(
                float_file,
                int8_file,
                op_types_to_quantize=["MatMul"],
                nodes_to_quantize=[node.name for node in model.graph.node if _is_quantisable(node)],
                **WEIGHT_OPTIONS,
            )
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(int8_file)


def _is_quantisable(node: onnx.NodeProto) -> bool:
    """Return whether `node` is a matrix multiplication in a transformer block that can use int8.

    The second layer of each MLP is excluded: its inputs have outliers, so a single quantisation
    range would lose the other values.
    """
    properties = {entry.key: entry.value for entry in node.metadata_props}
    module_path = properties.get("namespace", "")
    return (
        node.op_type == "MatMul"
        and TRANSFORMER_BLOCK_PATH in module_path
        and MLP_OUTPUT_LAYER_PATH not in module_path
    )
