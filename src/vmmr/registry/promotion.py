"""Promote a model version to champion, and roll a promotion back.

The `champion` alias is the source of truth, so an alias that a user sets in MLflow counts as a
promotion. A tag on the registered model holds the champion history, which rollback uses. The alias
is written before the tag, so a crash between the two writes looks like such a manual change.
"""

import json
from datetime import UTC, datetime

from mlflow import MlflowClient

from vmmr.core.constants import ATTRIBUTES, LEVELS, Level
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.evaluation.gate import evaluate_candidate, evaluate_first_candidate, load_gate_images
from vmmr.evaluation.schemas import GateResult, PromotionResult
from vmmr.registry.lookup import (
    CHAMPION_ALIAS,
    fetch_registered_bundle,
    get_model_name,
    list_version_numbers,
)
from vmmr.registry.runs import record_experiments
from vmmr.registry.store import EXPERIMENT_NAMES, MlflowStore
from vmmr.registry.versions import ModelVersion, select_model_name

HISTORY_TAG = "vmmr.champions"  # on the registered model: version numbers in JSON, oldest first
PROMOTED_TAG = "vmmr.promoted"
REPLACED_TAG = "vmmr.replaced"
ROLLED_BACK_TAG = "vmmr.rolled_back"
FORCED_TAG_PREFIX = "vmmr.forced."
MAX_HISTORY_LENGTH = 500
MAX_TAG_LENGTH = 5000  # characters, in MLflow's schema


def promote_experiment(
    project: Project, experiment: str, force_reason: str | None
) -> PromotionResult:
    """Register the model of `experiment`, and make it the champion if it passes the gate.

    A `force_reason` overrides the gate, and is stored with the version. A rejection is reported
    in the result, not raised. Without a champion, a model of real photos is compared with the
    built-in model, at the levels which that model has.
    """
    (candidate,) = record_experiments(project, [experiment])
    champion = get_champion(project, candidate.name)
    gate_result: GateResult = {"refusals": [], "caveats": []}
    has_builtin_model = not candidate.is_simulated and project.get_level(experiment) in ATTRIBUTES
    if champion != candidate and (champion or has_builtin_model):
        gate_result = _run_gate(project, experiment, champion)
    is_promoted = not gate_result["refusals"] or force_reason is not None
    if is_promoted and champion != candidate:
        set_champion(project, candidate, champion, gate_result, force_reason)
    return {
        "experiment": experiment,
        "name": candidate.name,
        "version": candidate.number,
        "champion_before": champion.number if champion else None,
        "promoted": is_promoted,
        "forced_because": force_reason,
        "simulated": candidate.is_simulated,
        **gate_result,
    }


def roll_back_champion(
    project: Project, level: Level | None
) -> tuple[ModelVersion | None, ModelVersion]:
    """Restore the previous champion, and return `(replaced_champion, restored_champion)`.

    `level` may be None if only one level has a champion. `replaced_champion` is None if the alias
    had been deleted. Raise `VmmrError` if there is no earlier champion.
    """
    store = MlflowStore.from_project(project).require_database()
    with store.open_for_writing() as client:
        model_name = select_model_name(client, level or _find_promoted_level(client))
        champion = _fetch_champion(client, model_name)
        history = _fetch_champion_history(client, model_name)
        while champion and history and history[-1] == champion.number:
            history.pop()
        if not history:
            raise VmmrError(
                f"{model_name} has no earlier champion. Choose a model with `vmmr promote`."
            )
        if champion:
            champion.set_tag(client, ROLLED_BACK_TAG, _format_current_time())
        _write_champion_history(client, model_name, history)
    return champion, ModelVersion(model_name, history[-1])


def get_champion(project: Project, model_name: str) -> ModelVersion | None:
    """Return the champion of the registered model `model_name`, or None if it has none."""
    with MlflowStore.from_project(project).open_for_reading() as client:
        return _fetch_champion(client, model_name)


def set_champion(
    project: Project,
    candidate: ModelVersion,
    expected_champion: ModelVersion | None,
    gate_result: GateResult,
    force_reason: str | None,
) -> None:
    """Make `candidate` the champion, and record the promotion in its tags.

    Raise `VmmrError` if the champion is no longer `expected_champion`, which the gate used.
    """
    with MlflowStore.from_project(project).open_for_writing() as client:
        if _fetch_champion(client, candidate.name) != expected_champion:
            raise VmmrError(
                f"The champion of {candidate.name} changed during the promotion. "
                "Run `vmmr promote` again."
            )
        timestamp = _format_current_time()
        history = _fetch_champion_history(client, candidate.name)
        tags = {
            PROMOTED_TAG: timestamp,
            REPLACED_TAG: str(expected_champion.number) if expected_champion else "none",
        }
        if force_reason is not None:
            # The key includes the time, so that a later promotion does not overwrite the record.
            forced_tag = FORCED_TAG_PREFIX + timestamp.replace(":", "")
            rejection_reasons = " ".join(gate_result["refusals"]) or "Nothing."
            tags[forced_tag] = f"{force_reason}\nOverruled: {rejection_reasons}"
        for key, value in tags.items():
            candidate.set_tag(client, key, value[:MAX_TAG_LENGTH])
        _write_champion_history(client, candidate.name, [*history, candidate.number])


def _run_gate(project: Project, experiment: str, champion: ModelVersion | None) -> GateResult:
    images = load_gate_images(project, experiment)
    candidate_bundle = project.get_bundle_directory(experiment)
    try:
        if champion is None:
            return evaluate_first_candidate(project, images, candidate_bundle)
        champion_bundle = fetch_registered_bundle(project, champion.uri)
        return evaluate_candidate(project, images, candidate_bundle, champion_bundle)
    except VmmrError as error:
        # A rejection instead of an error, so that `--force` can replace a corrupt champion.
        baseline_name = champion.uri if champion else "the built-in model"
        reason = f"The candidate cannot be compared with {baseline_name}: {error}"
        return {"refusals": [reason], "caveats": []}


def _find_promoted_level(client: MlflowClient) -> Level:
    """Return the only level with a promotion. Models of real data take priority over simulated."""
    models = client.search_registered_models(f"name LIKE '{EXPERIMENT_NAMES[False]}-%'")
    promoted_names = {
        model.name
        for model in models
        if CHAMPION_ALIAS in model.aliases or HISTORY_TAG in model.tags
    }
    for simulated in (False, True):
        levels = [level for level in LEVELS if get_model_name(level, simulated) in promoted_names]
        if len(levels) > 1:
            raise VmmrError(
                f"The levels {', '.join(levels)} each have a champion. Choose one with --level."
            )
        if levels:
            return levels[0]
    raise VmmrError("No model has been promoted, so there is nothing to roll back.")


def _fetch_champion(client: MlflowClient, model_name: str) -> ModelVersion | None:
    number = client.get_registered_model(model_name).aliases.get(CHAMPION_ALIAS)
    return ModelVersion(model_name, int(number)) if number else None


def _fetch_champion_history(client: MlflowClient, model_name: str) -> list[int]:
    """Return the past and current champions' numbers, oldest first, without deleted versions."""
    tag_value = client.get_registered_model(model_name).tags.get(HISTORY_TAG, "[]")
    try:
        history = [int(number) for number in json.loads(tag_value)]
    except ValueError, TypeError:
        raise VmmrError(
            f"The tag {HISTORY_TAG} of {model_name} is '{tag_value}', which is not a JSON list of "
            "version numbers. Delete it in the MLflow UI."
        ) from None
    champion = _fetch_champion(client, model_name)
    if champion and history[-1:] != [champion.number]:  # the alias was set manually
        history.append(champion.number)
    existing_numbers = set(list_version_numbers(client, model_name))
    return [number for number in history if number in existing_numbers]


def _write_champion_history(client: MlflowClient, model_name: str, history: list[int]) -> None:
    """Point the champion alias at the last version in `history`, then store `history`."""
    client.set_registered_model_alias(model_name, CHAMPION_ALIAS, str(history[-1]))
    tag_value = json.dumps(history[-MAX_HISTORY_LENGTH:])
    client.set_registered_model_tag(model_name, HISTORY_TAG, tag_value)


def _format_current_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
