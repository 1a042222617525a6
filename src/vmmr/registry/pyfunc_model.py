"""The script that MLflow runs to load a logged model.

Each logged model contains a copy of this file, which may run against a later release of vmmr. It
must therefore use only vmmr's public API.
"""

import base64
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd

import vmmr

BUNDLE_ARTIFACT = "bundle"
BOX_COLUMNS = ("x1", "y1", "x2", "y2")
OUTPUT_COLUMNS = ("label", "confidence", "top", "unknown", "reason", "error")
ATTRIBUTE_COLUMNS = ("make", "model", "type", "colour", "confidences")


class VehicleClassifier(mlflow.pyfunc.PythonModel):  # type: ignore[misc]
    """A vmmr bundle behind MLflow's pyfunc interface."""

    def load_context(self, context: Any) -> None:
        """Load the bundle from the logged model's artifacts."""
        self.predictor = vmmr.load(Path(context.artifacts[BUNDLE_ARTIFACT]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """Classify the `image` column of `model_input`, as `predict_table` does."""
        return predict_table(self.predictor, model_input)


def predict_table(predictor: Any, model_input: pd.DataFrame) -> pd.DataFrame:
    """Classify the `image` column of `model_input`, which holds image files as base64 or bytes.

    A row with values in `BOX_COLUMNS` is cropped to that box.

    Return one row per image, with `OUTPUT_COLUMNS`, `simulated` if the model was trained on
    simulated data, and `ATTRIBUTE_COLUMNS` if it predicts them. An unreadable image gets an `error`
    in its row, and does not fail the batch.
    """
    table = model_input.reindex(columns=["image", *BOX_COLUMNS])
    # MLflow converts {"image": [a, b]} to a single row that holds a list.
    table = table.explode([name for name in table if name in model_input])
    predictions = predictor.predict(_to_image(*row) for row in table.itertuples(index=False))
    columns = list(OUTPUT_COLUMNS)
    if predictor.card.data.simulated:
        columns.append("simulated")
    if predictor.has_attributes:
        columns += ATTRIBUTE_COLUMNS
    rows = [[prediction.get(column) for column in columns] for prediction in predictions]
    # With dtype=object, a missing value stays None, and is serialised as null instead of NaN.
    return pd.DataFrame(rows, columns=columns, dtype=object)


def _to_image(image: str | bytes, *box: Any) -> Any:
    """Return the image or its crop. The predictor reports a partial or invalid box in its row."""
    if all(map(pd.isna, box)):
        return decode_image(image)
    coordinates = pd.to_numeric(pd.Series(box, dtype=object), errors="coerce")
    return vmmr.Crop(decode_image(image), tuple(coordinates.astype(float)))


def decode_image(image: str | bytes) -> bytes:
    """Return the bytes of an image file. A string is always base64, never a path or a URL."""
    try:
        return image if isinstance(image, bytes) else base64.b64decode(image)
    except ValueError, TypeError:
        return b""  # the predictor reports this row as unreadable


mlflow.models.set_model(VehicleClassifier())
