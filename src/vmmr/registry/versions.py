"""Register and find model versions.

There is one registered model per level, and one more for simulated data. Each trained model is a
version of one of them.
"""

import re
from dataclasses import dataclass

from mlflow import MlflowClient
from mlflow.entities import Run, model_registry

from vmmr.core.bundle import BundleMetadata
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError
from vmmr.registry.lookup import (
    CHAMPION_ALIAS,
    find_registered_model,
    find_version_number,
    get_model_name,
    list_version_numbers,
)
from vmmr.registry.store import EXPERIMENT_NAMES, suppress_already_exists

REFERENCE_PATTERN = re.compile(r"(?:models:/(?P<name>[\w.-]+)[/@])?(?P<number_or_alias>[\w-]+)")


@dataclass(frozen=True)
class ModelVersion:
    """Version `number` of the registered model `name`."""

    name: str
    number: int

    @property
    def uri(self) -> str:
        """The version's `models:/` URI."""
        return f"models:/{self.name}/{self.number}"

    @property
    def is_simulated(self) -> bool:
        """Whether the model was trained on simulated data."""
        return self.name.startswith(EXPERIMENT_NAMES[True])

    def fetch_entry(self, client: MlflowClient) -> model_registry.ModelVersion:
        """Return MLflow's record of this version, with its run id, tags and description."""
        return client.get_model_version(self.name, str(self.number))

    def set_tag(self, client: MlflowClient, key: str, value: str) -> None:
        """Set a tag on this version."""
        client.set_model_version_tag(self.name, str(self.number), key, value)


def ensure_version(client: MlflowClient, run: Run, metadata: BundleMetadata) -> ModelVersion:
    """Return the version that holds the model of `run`, registering the model if necessary."""
    model_name = get_model_name(metadata.level, metadata.data.simulated)
    run_id = run.info.run_id
    if entries := client.search_model_versions(f"name = '{model_name}' AND run_id = '{run_id}'"):
        return ModelVersion(model_name, int(entries[0].version))
    if find_registered_model(client, model_name) is None:
        description = f"Classifies a vehicle image at level '{metadata.level}'."
        if metadata.data.simulated:
            description += " Trained on simulated, fictional vehicles."
        with suppress_already_exists():
            client.create_registered_model(model_name, description=description)
    model_id = run.outputs.model_outputs[0].model_id
    tags = {"experiment": run.info.run_name, "simulated": str(metadata.data.simulated).lower()}
    entry = client.create_model_version(
        model_name, f"models:/{model_id}", run_id, tags, model_id=model_id
    )
    return ModelVersion(model_name, int(entry.version))


def select_model_name(client: MlflowClient, level: Level) -> str:
    """Return the name of the registered model for `level`, preferring real data to simulated.

    Raise `VmmrError` if neither model exists.
    """
    for simulated in (False, True):
        model_name = get_model_name(level, simulated)
        if find_registered_model(client, model_name) is not None:
            return model_name
    raise VmmrError(
        f"No model is registered at level '{level}'. Run `dvc repro`, or choose another --level."
    )


def find_version(client: MlflowClient, reference: str, level: Level) -> ModelVersion:
    """Resolve a `models:/` URI, or a version number or alias of the model for `level`.

    Raise `VmmrError` if `reference` is malformed or the version does not exist.
    """
    if not (match := REFERENCE_PATTERN.fullmatch(reference)):
        raise VmmrError(
            f"'{reference}' is not a valid version. Use a number, an alias or a models:/ URI."
        )
    model_name = match["name"] or select_model_name(client, level)
    number_or_alias = match["number_or_alias"]
    number = find_version_number(client, model_name, number_or_alias)
    if number is not None:
        return ModelVersion(model_name, number)
    if number_or_alias == CHAMPION_ALIAS:
        raise VmmrError(
            f"{model_name} has no champion. Run `vmmr promote`, or specify a version number."
        )
    numbers = list_version_numbers(client, model_name)
    hint = f"The latest version is {max(numbers)}." if numbers else "`vmmr ui` lists the models."
    raise VmmrError(f"{model_name} has no version '{number_or_alias}'. {hint}")
