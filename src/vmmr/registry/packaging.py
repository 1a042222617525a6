"""Log a bundle as an MLflow pyfunc model that runs where vmmr is not installed."""

import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, Object, Property, Schema

from vmmr.core.bundle import read_metadata
from vmmr.core.constants import ATTRIBUTES
from vmmr.core.utils.fingerprint import PACKAGE_DIRECTORY
from vmmr.registry import pyfunc_model

# The distributions that `pyfunc_model` imports, directly or not. vmmr is copied into the model.
REQUIREMENTS = (
    "mlflow",
    "numpy",
    "pandas",
    "pillow",
    "pillow-heif",
    "platformdirs",
    "pydantic",
    "rich",
    "ruamel.yaml",
    "safetensors",
    "timm",
    "torch",
    "torchvision",
)

SCORED_LABEL_SCHEMA = Object([Property("label", "string"), Property("confidence", "double")])
# Base64 text, because some of the scoring server's request formats cannot carry binary data.
INPUT_COLUMNS = [
    ColSpec("string", "image"),
    # MLflow would reject an integer for the type `double`.
    *(ColSpec(AnyType(), name, required=False) for name in pyfunc_model.BOX_COLUMNS),
]
OUTPUT_COLUMNS = [
    ColSpec("string", "label", required=False),
    ColSpec("double", "confidence", required=False),
    ColSpec(Array(SCORED_LABEL_SCHEMA), "top", required=False),
    ColSpec("boolean", "unknown"),
    ColSpec("string", "reason", required=False),
    ColSpec("string", "error", required=False),
]
CONFIDENCES_SCHEMA = Object([Property(name, "double", required=False) for name in ATTRIBUTES])
ATTRIBUTE_COLUMNS = [
    *(ColSpec("string", name, required=False) for name in ATTRIBUTES),
    ColSpec(CONFIDENCES_SCHEMA, "confidences", required=False),
]


def log_model(client: MlflowClient, run_id: str, bundle_directory: Path) -> None:
    """Log the bundle in `bundle_directory` as the model of `run_id`, and end that run."""
    is_open_set = read_metadata(bundle_directory).is_open_set
    output_columns = [*OUTPUT_COLUMNS, *ATTRIBUTE_COLUMNS] if is_open_set else OUTPUT_COLUMNS
    # `set_tracking_uri` exports MLFLOW_TRACKING_URI, which `MlflowStore` treats as a user setting.
    with _restore_environment(), _resolve_links(bundle_directory) as resolved_directory:
        mlflow.set_tracking_uri(client.tracking_uri)  # `pyfunc.log_model` takes no client
        with mlflow.start_run(run_id) as run, warnings.catch_warnings():
            # Given an input example, MLflow would run the model, and so import torch.
            warnings.filterwarnings("ignore", ".*An input example was not provided")
            mlflow.pyfunc.log_model(
                name=run.info.run_name,
                python_model=pyfunc_model.__file__,
                artifacts={pyfunc_model.BUNDLE_ARTIFACT: str(resolved_directory)},
                code_paths=[str(PACKAGE_DIRECTORY)],
                signature=ModelSignature(Schema(INPUT_COLUMNS), Schema(output_columns)),
                pip_requirements=[_format_requirement(name) for name in REQUIREMENTS],
            )


def _format_requirement(distribution: str) -> str:
    """Pin the installed version, without a local segment such as `+cpu`, which PyPI lacks."""
    public_version, _, _ = version(distribution).partition("+")
    return f"{distribution}=={public_version}"


@contextmanager
def _resolve_links(directory: Path) -> Iterator[Path]:
    """Yield `directory`, or a copy if it has links into DVC's cache, which MLflow rejects."""
    if not any(path.is_symlink() for path in directory.iterdir()):
        yield directory
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        yield shutil.copytree(
            directory, Path(temporary_directory, directory.name), copy_function=shutil.copyfile
        )


@contextmanager
def _restore_environment() -> Iterator[None]:
    """Undo every change that the block makes to `os.environ`."""
    original_environment = os.environ.copy()
    try:
        yield
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(original_environment)
