import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support.images import write_colour_dataset

import vmmr
from vmmr.export import quantisation

NETWORK_OVERRIDES = ["backbone=test_resnet", "pretrained=false", "image_size=32", "epochs=12"]


@pytest.fixture(params=["network", "anchored"])
def predictor(request, cli, tmp_path, tiny_backbone):
    """The predictor of the bundle `model`, trained on the dataset `colours`."""
    write_colour_dataset(tmp_path / "colours", images_per_class=20)
    if request.param == "network":
        options = ["--recipe", "quick"]
        for override in NETWORK_OVERRIDES:
            options += ["-S", override]
    else:
        options = ["-S", f"backbone={tiny_backbone}"]
    cli("train", "--data", "colours", "--out", "model", *options)
    return vmmr.load(tmp_path / "model")


@pytest.mark.parametrize("int8", [False, True])
def test_onnx_file_reproduces_predictions(cli, predictor, tmp_path, int8):
    options = ["--int8", "--photos", "colours"] if int8 else []
    assert "agrees with model" in cli("export", "model", *options)
    (onnx_file,) = tmp_path.glob("*.onnx")
    session = onnxruntime.InferenceSession(onnx_file)
    properties = session.get_modelmeta().custom_metadata_map
    metadata = {key: json.loads(value) for key, value in properties.items()}
    assert list(metadata["check"]) == ["photos" if int8 else "patterns", "agreement", "shift"]

    image_files = sorted(
        write_colour_dataset(tmp_path / "unseen", images_per_class=1, seed=1).glob("*/*")
    )
    size = (metadata["preprocessing"]["width"], metadata["preprocessing"]["height"])
    pixels = np.stack(
        [Image.open(file).resize(size, Image.Resampling.BILINEAR) for file in image_files]
    )
    predictions = predictor.predict(image_files)
    for batch_size in (1, 3):
        (batch_probabilities,) = session.run(["probabilities"], {"image": pixels[:batch_size]})
        for probabilities, expected in zip(batch_probabilities, predictions, strict=False):
            assert metadata["classes"][probabilities.argmax()] == expected["label"]
            assert probabilities.max() == pytest.approx(expected["confidence"], abs=0.05)
    assert b"site-packages" not in onnx_file.read_bytes()
    assert (b"QuantizeLinear" in onnx_file.read_bytes()) == int8


@pytest.mark.parametrize("predictor", ["network"], indirect=True)
def test_int8_export_rejects_unvalidated_or_inaccurate_model(cli, predictor, tmp_path, monkeypatch):
    def flip_output_weight_signs(onnx_model, *_):
        weights = next(
            tensor for tensor in onnx_model.graph.initializer if tensor.name.endswith("fc.weight")
        )
        weights.raw_data = (-np.frombuffer(weights.raw_data, np.float32)).tobytes()
        return onnx_model

    assert "at least 40 readable images" in cli("export", "model", "--int8", fails=True)
    monkeypatch.setattr(quantisation, "quantise_model", flip_output_weight_signs)
    assert "was not written" in cli("export", "model", "--int8", "--photos", "colours", fails=True)
    assert not list(tmp_path.glob("*.onnx"))
