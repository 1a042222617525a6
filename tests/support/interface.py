"""Snapshots of the names that users' programs depend on."""

import inspect
import json
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer

import vmmr
from vmmr.cli import app

# Run in the stored project. Each prints JSON.
JSON_COMMANDS = (
    "compare --json",
    "compare network boosting --json",
    "evaluate data/raw/street --model anchored --json",
    "predict data/raw/street/Audi/0.png --model anchored --format jsonl",
    "data list --json",
    "data inspect data/raw/web --json",
    "data audit --no-check-labels --json",
    "study list --json",
    "promote boosting --force --reason test --json",
)
JSON_FILES = ("build/evaluation/anchored/scores.json", "reports/metrics.json")


def describe_commands(command=None, name="vmmr"):
    """Map each command to its options and positional arguments, with choices and defaults."""
    command = command or typer.main.get_command(app)
    description, position = {}, 0
    for parameter in command.params:
        annotation = parameter.type_descriptor.validation_annotation
        details = {
            "required": parameter.required,
            "default": repr(parameter.default),
            "choices": dict.fromkeys(
                get_args(annotation) if get_origin(annotation) is Literal else ()
            ),
        }
        if parameter.param_type_name == "argument":
            position += 1
            description[f"argument {position}"] = details
        else:
            description |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], details)
    commands = {name: description}
    for child_name, child in getattr(command, "commands", {}).items():
        commands |= describe_commands(child, f"{name} {child_name}")
    return commands


def describe_params(schema, node=None):
    """Reduce the JSON schema of `params.yaml` to its keys, with their choices and defaults."""
    node = schema if node is None else node
    description = {"default": repr(node["default"])} if "default" in node else {}
    children = [*node.get("anyOf", ()), node.get("additionalProperties"), node.get("items")]
    children.append(schema["$defs"].get(node.get("$ref", "").rpartition("/")[2]))
    for child in children:
        if isinstance(child, dict):
            description |= describe_params(schema, child)
    properties = node.get("properties", {})
    description |= {key: describe_params(schema, child) for key, child in properties.items()}
    return description | dict.fromkeys(node.get("enum", ()))


def describe_python_api(predictor):
    """Map each public callable to its parameters, with their positions and defaults."""
    callables = {name: getattr(vmmr, name) for name in vmmr.__all__ if name != "VmmrError"}
    callables |= {
        f"Predictor.{name}": getattr(predictor, name)
        for name in ("predict", "stream", "predict_groups")
    }
    callables["GentleBoostClassifier.fit"] = vmmr.GentleBoostClassifier().fit
    return {
        name: {
            parameter.name: {
                "position": "keyword" if parameter.kind == parameter.KEYWORD_ONLY else position,
                "default": repr(parameter.default),
            }
            for position, parameter in enumerate(inspect.signature(function).parameters.values())
        }
        for name, function in callables.items()
    }


def describe_json_outputs(project_root, run_command):
    """Map each of `JSON_COMMANDS` and `JSON_FILES` to the keys of its JSON."""
    texts = {command: run_command(*command.split()) for command in JSON_COMMANDS}
    texts |= {name: Path(project_root, name).read_text(encoding="utf-8") for name in JSON_FILES}
    return {name: _extract_keys(json.loads(text)) for name, text in texts.items()}


def describe_registry(client):
    """Map each version's experiment to the tag, parameter, metric and artifact names it has."""
    description = {}
    for version in sorted(client.search_model_versions(), key=lambda entry: int(entry.version)):
        run = client.get_run(version.run_id)
        names = {
            "version_tags": version.tags.keys() & {"experiment", "simulated", "vmmr.card"},
            "tags": run.data.tags.keys() - {"mlflow.source.git.commit"},
            "params": run.data.params,
            "metrics": run.data.metrics,
            "artifacts": [artifact.path for artifact in client.list_artifacts(version.run_id)],
        }
        description[f"{version.name} {run.info.run_name}"] = {
            category: dict.fromkeys(sorted(keys)) for category, keys in names.items()
        }
    return description


def find_differences(expected, actual, path=""):
    """List what `expected` has and `actual` lacks or contradicts. Additions are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return [f"{path}/{key} is missing" for key in expected if key not in actual] + [
            difference
            for key in expected.keys() & actual.keys()
            for difference in find_differences(expected[key], actual[key], f"{path}/{key}")
        ]
    if isinstance(expected, list) and isinstance(actual, list):
        pairs = zip(expected, actual, strict=False)  # whether a list is empty depends on the scores
        return [difference for pair in pairs for difference in find_differences(*pair, path)]
    return [] if expected in (None, actual) else [f"{path} is {actual!r}, not {expected!r}"]


def _extract_keys(value):
    if isinstance(value, dict):
        return {key: _extract_keys(item) for key, item in value.items()}
    return [_extract_keys(item) for item in value[:1]] if isinstance(value, list) else None
