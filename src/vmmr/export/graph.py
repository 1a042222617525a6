"""Wrap a model as a single module from pixels to probabilities, and convert it to ONNX."""

import logging
import warnings
from copy import deepcopy

import onnx
import torch
from torch import Tensor, nn

from vmmr.core.errors import VmmrError
from vmmr.inference.predictor import Predictor
from vmmr.models.anchored.linear_probe import CHUNK_SIZE
from vmmr.models.factory import get_torch_components

INPUT_NAME = "image"
OUTPUT_NAMES = ("probabilities", "is_vehicle")


class ExportableModel(nn.Module):
    """The network, head and calibration of a predictor as one module.

    It runs in float32 on the CPU, even if a faster device or dtype is available. The constructor
    raises VmmrError for a boosting model.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        components = get_torch_components(predictor.classifier)
        if components is None:
            raise VmmrError(
                "Cannot export a boosting model to ONNX. It already runs without torch: copy its "
                "bundle, and load it with `vmmr.load`."
            )
        network, self.head = components
        self.metadata = predictor.card
        self.network = network if network.device.type == "cpu" else deepcopy(network).cpu()
        self.eval()

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Classify uint8 RGB images of shape (N, H, W, 3).

        Returns probabilities of shape (N, C), followed by `is_vehicle`, of shape (N,), if the model
        has a text classifier.
        """
        network_output = self.network(image.permute(0, 3, 1, 2).float() / 255)
        if self.head is None:
            return (self._compute_probabilities(network_output),)
        features = nn.functional.normalize(network_output)
        logits = self.head.compute_logits(features, len(self.metadata.classes))
        probabilities = self._compute_probabilities(logits)
        if self.head.text_classifier is None:
            return (probabilities,)
        return probabilities, self.head.text_classifier.is_vehicle(features)

    def _compute_probabilities(self, logits: Tensor) -> Tensor:
        return (logits / self.metadata.temperature).softmax(dim=1)


@torch.no_grad()
def convert_to_onnx(model: ExportableModel) -> onnx.ModelProto:
    """Convert `model` to ONNX with a dynamic batch size. Raises VmmrError if PyTorch cannot."""
    size = model.metadata.preprocessing.size
    example_input = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # all of them concern PyTorch's internals
        try:
            program = torch.onnx.export(
                model,
                (example_input,),
                input_names=[INPUT_NAME],
                output_names=OUTPUT_NAMES[: len(model(example_input))],
                dynamic_shapes=[{0: torch.export.Dim("n", max=CHUNK_SIZE)}],
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise VmmrError(
                f"PyTorch cannot export the backbone {model.metadata.backbone.name} to ONNX. "
                f"Train with a different backbone. Cause: {error.__cause__ or error!s:.300}"
            ) from None
    assert program
    return program.model_proto
