"""`vmmr study use`, `drop` and `list`."""

import json

import pytest
from support.commands import edit_params
from support.images import write_colour_dataset

from vmmr.core.config.params import load_params
from vmmr.workflows.studies.definitions import STUDIES, build_plan


@pytest.mark.parametrize("size", ["quick", "full"])
def test_study_use_then_drop_restores_params_file(cli, new_project, size):
    params_file = new_project / "params.yaml"
    original_text = params_file.read_text()
    for study in STUDIES:
        cli("study", "use", study, "--size", "full")
        cli("study", "use", study, "--size", size)
    rows = json.loads(cli("study", "list", "--json"))["studies"]
    assert {row["in_use"] for row in rows} == {size}
    assert load_params(params_file).weights_from["curriculum-incremental"] == "curriculum-makes"
    assert "&" not in params_file.read_text()  # a YAML anchor would break `dvc exp run`
    for study in STUDIES:
        cli("study", "drop", study)
    assert params_file.read_text() == original_text


def test_full_size_has_paper_hyperparameters_and_published_results(cli, new_project):
    formats = {"a": "compcars", "b": "vmmrdb", "c": "frontal-103"}
    with edit_params(new_project) as document:
        document["datasets"] = {source: {"format": name} for source, name in formats.items()}
        document["experiments"] = {"custom": {}}
    cli("study", "use", "curriculum", "--size", "full", "--source", "a")
    cli("study", "use", "losses", "--size", "full", "--source", "b")
    cli("study", "use", "datasets", "--size", "full")
    cli("study", "use", "cross-dataset", "--size", "full")
    params = load_params(new_project / "params.yaml")

    progressive_config = params.experiments["curriculum-by5-slow"]
    assert progressive_config.backbone == "resnet50.tv_in1k"
    assert progressive_config.epochs == 80
    assert progressive_config.head_epochs == 0
    assert progressive_config.level == "class"

    cross_config = params.experiments["cross-models-b"]
    assert cross_config.backbone == "inception_v3.tv_in1k"
    assert cross_config.epochs == 50
    assert cross_config.classes == "fusion-models"
    assert cross_config.optimiser == "sgd"
    assert cross_config.momentum == 0.9
    assert cross_config.weight_decay == 1e-4

    plans = [build_plan(study, config, params) for study, config in params.studies.items()]
    rows = [row for plan in plans for table in plan.tables for row in table.rows]
    unpublished_methods = {row.title for row in rows if not row.published_result}
    assert unpublished_methods == {"class-balanced", "logit-adjusted", "balanced-sampling"}


def test_study_use_does_not_overwrite_user_experiment(cli, new_project):
    with edit_params(new_project) as document:
        document["experiments"]["losses-makes-log"] = {"recipe": "quick"}
    error = cli("study", "use", "losses", fails=True)
    assert "already has an experiment 'losses-makes-log'" in error


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["losses", "--source", "studio", "--source", "adverts"], "trains on one source"),
        (["cross-dataset", "--source", "studio"], "needs at least 2 sources"),
        (["losses", "--meshes", "."], "Omit --meshes"),
    ],
)
def test_study_use_rejects_invalid_options(cli, new_project, arguments, expected_message):
    assert expected_message in cli("study", "use", *arguments, fails=True)


def test_study_is_removed_with_its_source(cli, new_project):
    cli("study", "use", "curriculum")
    cli(
        "data",
        "add",
        "web",
        write_colour_dataset(new_project.parent / "photos", images_per_class=2),
    )
    params = load_params(new_project / "params.yaml")
    assert params.studies == {}
    assert params.order_from == {}
    assert list(params.experiments) == ["zero-shot", "web"]
    assert "needs at least 2 sources" in cli("study", "use", "cross-dataset", fails=True)
