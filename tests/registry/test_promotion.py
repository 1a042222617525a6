"""The promotion gate, rollback, model cards and `vmmr reproduce`."""

import json
import shutil

import pandas as pd
import pytest
from mlflow import MlflowClient
from PIL import Image
from support.commands import edit_params, run_command, run_stages
from support.images import write_colour_dataset, write_image

import vmmr
from vmmr.core.bundle import compute_bundle_hash
from vmmr.core.project import Project
from vmmr.evaluation.gate import evaluate_candidate, load_gate_images
from vmmr.models.anchored import zero_shot
from vmmr.models.factory import load_model

pytestmark = pytest.mark.usefixtures("tiny_builtin_model")

MODEL_NAME = "vmmr-make"
LABEL_PERMUTATION = {"Audi": "BMW", "BMW": "Ford", "Ford": "Audi"}


def write_shifted_dataset(directory, images_per_class, seed):
    """Write a colour dataset with a domain shift: darker images, and permuted class colours."""
    original_directory = directory / "original"
    write_colour_dataset(original_directory, images_per_class=images_per_class, seed=seed)
    for file in list(original_directory.glob("*/*")):
        class_directory = directory / LABEL_PERMUTATION[file.parent.name]
        class_directory.mkdir(exist_ok=True)
        Image.open(file).point(lambda value: value // 2).save(class_directory / file.name)
    shutil.rmtree(original_directory)


def get_champion(client):
    return client.get_model_version_by_alias(MODEL_NAME, "champion")


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory, tiny_backbone):
    """A project with two sources, a gate set, an external set and four trained experiments."""
    directory = tmp_path_factory.mktemp("gate")
    write_colour_dataset(directory / "day", ["Audi", "BMW", "Ford", "Kia"], images_per_class=60)
    write_shifted_dataset(directory / "dusk", images_per_class=60, seed=1)
    write_shifted_dataset(directory / "barrier", images_per_class=10, seed=2)
    write_colour_dataset(directory / "holdout", images_per_class=4, seed=3)
    shutil.copy(directory / "holdout/Audi/0.png", directory / "barrier/Audi/copy.png")
    run_command(directory, "vmmr", "init", "project")
    project_root = directory / "project"
    for name, *flags in (["day"], ["dusk"], ["barrier", "--gate"], ["holdout", "--external"]):
        run_command(project_root, "vmmr", "data", "add", name, directory / name, *flags)
    with edit_params(project_root) as params:
        params["fusion"]["min_sources"] = 1
        params["prepare"]["validation"] = 0.25
        params["experiments"] = {
            "both": {"backbone": tiny_backbone},
            "reseeded": {"backbone": tiny_backbone, "seed": 1},
            "day": {"backbone": tiny_backbone, "sources": ["day"]},
            "dusk": {"backbone": tiny_backbone, "sources": ["dusk"], "open_set": False},
        }
    run_stages(project_root)
    return project_root


@pytest.fixture
def project_root(trained_project, cli, tmp_path, monkeypatch):
    """A copy of `trained_project`, as the working directory of `cli`."""
    project_root = shutil.copytree(trained_project, tmp_path / "project")
    monkeypatch.chdir(project_root)
    return project_root


@pytest.fixture
def client(project_root):
    return MlflowClient(f"sqlite:///{project_root / 'mlflow.db'}")


def test_promote_rejects_worse_candidate_with_reasons(cli, client, capsys):
    cli("promote", "both")
    error = cli("promote", "day", fails=True)
    assert "worse on validation" in error and "worse on gate barrier" in error
    assert "worst classes" in error and "lacks these classes" not in error
    table = capsys.readouterr().out
    assert "gate barrier" in table and "holdout" not in table
    assert get_champion(client).tags["experiment"] == "both"


def test_promote_accepts_better_or_equal_candidate(cli, client):
    cli("promote", "day")
    better_result = json.loads(cli("promote", "both", "--json"))
    assert better_result["overall"]["verdict"] == "better"
    assert better_result["sets"]["gate barrier"]["n"] == 30
    equal_result = json.loads(cli("promote", "reseeded", "--json"))
    assert equal_result["overall"]["verdict"] == "within noise"
    assert "already" in cli("promote", "reseeded")
    assert get_champion(client).tags["experiment"] == "reseeded"


def test_promote_rejects_candidate_with_missing_class(cli, project_root):
    cli("promote", "day")
    assert "lacks these classes of the champion: AM General" in cli("promote", "dusk", fails=True)


def test_first_promotion_is_rejected_if_builtin_model_is_better(cli, project_root, monkeypatch):
    better_model = load_model(project_root / "build/models/both")
    monkeypatch.setattr(zero_shot, "create_zero_shot_model", lambda *arguments: better_model)
    error = cli("promote", "day", fails=True)
    assert "the built-in model remains the default" in error and "worse on validation" in error
    assert "has no champion" in cli("card", fails=True)


def test_gate_images_exclude_test_images(project_root):
    gate_images = pd.read_parquet(project_root / "build/fusion/gates/both.parquet")
    scored_images = pd.read_parquet(project_root / "build/fusion/tests/both.parquet")
    test_images = scored_images.query("source != 'barrier'")
    assert set(gate_images["source"]) == {"day", "dusk", "barrier"}
    assert "holdout" in set(test_images["source"])
    assert set(gate_images["sha256"]).isdisjoint(test_images["sha256"])


def test_out_of_domain_accuracy_excludes_gate_set(cli, project_root):
    scores = json.loads(cli("compare", "--json"))["experiments"][0]
    assert scores["tests"]["barrier"]["role"] == "gate"
    assert scores["unseen_top1"] == scores["tests"]["holdout"]["top1"]


def test_promote_requires_repro_after_adding_gate_set(cli, project_root, tmp_path):
    cli("promote", "both")
    cli(
        "data",
        "add",
        "new",
        write_colour_dataset(tmp_path / "new", images_per_class=2, seed=7),
        "--gate",
    )
    assert "dvc repro" in cli("promote", "reseeded", fails=True)


def test_forced_promotion_requires_and_stores_reason(cli, client):
    cli("promote", "both")
    assert "--reason" in cli("promote", "day", "--force", fails=True)
    assert "Overridden" in cli("promote", "day", "--force", "--reason", "Daytime only")
    (tag_value,) = [value for key, value in get_champion(client).tags.items() if "forced" in key]
    assert tag_value.startswith("Daytime only") and "gate barrier" in tag_value


def test_rollback_follows_history_including_manual_alias_changes(cli, client):
    cli("promote", "day")
    assert "no earlier champion" in cli("rollback", fails=True)
    cli("promote", "both")
    versions = {entry.tags["experiment"]: entry.version for entry in client.search_model_versions()}
    client.set_registered_model_alias(MODEL_NAME, "champion", versions["dusk"])
    assert vmmr.load(f"models:/{MODEL_NAME}@champion").classes == ["Audi", "BMW", "Ford"]
    result = json.loads(cli("promote", "reseeded", "--json"))
    assert result["champion_before"] == int(versions["dusk"])
    client.set_registered_model_alias(MODEL_NAME, "champion", versions["day"])
    for expected_experiment in ("reseeded", "dusk", "both", "day"):
        cli("rollback")
        assert get_champion(client).tags["experiment"] == expected_experiment
    cli("rollback", fails=True)


def test_rollback_requires_level_if_ambiguous(cli, client):
    cli("promote", "day")
    cli("promote", "both")
    client.create_registered_model("vmmr-type")
    client.create_model_version("vmmr-type", get_champion(client).source)
    client.set_registered_model_alias("vmmr-type", "champion", "1")
    assert "make, type" in cli("rollback", fails=True)
    assert "of vmmr-make is the champion again" in cli("rollback", "--level", "make")


def test_promote_replaces_corrupt_champion_only_with_force(cli, project_root):
    cli("promote", "day")
    for file in project_root.glob("mlruns/**/head.safetensors"):
        file.write_bytes(b"")
    assert "corrupt" in cli("promote", "both", fails=True)
    cli("promote", "both", "--force", "--reason", "The champion's weights are corrupt")


def test_gate_uses_held_out_predictions_for_fitted_images(cli, tmp_path, tiny_backbone):
    makes = ["Audi", "BMW", "Ford"]
    for index in range(240):
        write_image(tmp_path / "noise" / makes[index % 3] / f"{index}.png", seed=index)
    cli("init", "project")
    project_root = tmp_path / "project"
    run_command(project_root, "vmmr", "data", "add", "noise", tmp_path / "noise")
    with edit_params(project_root) as params:
        params["prepare"]["validation"] = 0.4
        params["experiments"] = {"noise": {"backbone": tiny_backbone}}
    run_stages(project_root)

    project = Project(project_root)
    bundle = project_root / "build/models/noise"
    bundle_without_held_out = shutil.copytree(
        bundle, tmp_path / "bundle", ignore=shutil.ignore_patterns("held_out.json")
    )
    images = load_gate_images(project, "noise")
    result = evaluate_candidate(project, images, bundle, bundle_without_held_out)
    held_out_top1, memorised_top1 = result["overall"]["top1"]
    assert held_out_top1 < 0.45 and memorised_top1 > held_out_top1 + 0.1


def test_model_card_describes_version(cli, client, project_root):
    cli("promote", "day")
    model_card = cli("card")
    champion = get_champion(client)
    assert model_card == champion.description == cli("card", champion.version)
    datasets = json.loads((project_root / "build/prepare/datasets.json").read_bytes())["datasets"]
    assert all(dataset["hash"] in model_card for dataset in datasets.values())
    assert run_command(project_root, "git", "rev-parse", "HEAD").stdout.strip() in model_card
    assert "licence: not stated" in model_card and "| both |" in model_card
    assert "| dusk | 0.0 |" in model_card.partition("## Worst classes")[2]
    assert "latest version is 4" in cli("card", 9, fails=True)


def test_reproduce_restores_uncommitted_data_and_params(cli, project_root, tmp_path):
    cli("promote", "day")
    expected_params = (project_root / "params.yaml").read_bytes()
    expected_hash = compute_bundle_hash(project_root / "build/models/day")
    run_command(project_root, "dvc", "remote", "add", "--default", "backup", "../remote")
    cli("data", "remove", "day")
    assert "--into" in cli("reproduce")
    restored_root = tmp_path / "nested/restored"
    cli("reproduce", "--into", restored_root)
    assert (restored_root / "params.yaml").read_bytes() == expected_params
    remote_url = run_command(restored_root, "dvc", "config", "remote.backup.url").stdout.strip()
    assert (restored_root / ".dvc" / remote_url).resolve() == tmp_path / "remote"
    run_command(restored_root, "dvc", "repro", "train@day")
    assert compute_bundle_hash(restored_root / "build/models/day") == expected_hash
    assert "not an empty directory" in cli("reproduce", "--into", restored_root, fails=True)


def test_gate_images_do_not_depend_on_candidate(cli, project_root):
    with edit_params(project_root) as params:
        params["experiments"]["day"].update(max_images=12, max_classes=2)
    cli("stage", "fusion")
    project = Project(project_root)
    assert load_gate_images(project, "day").equals(load_gate_images(project, "both"))


def test_gate_excludes_training_images_after_new_split(cli, project_root):
    cli("promote", "both")
    champion_rows = pd.read_json(project_root / "build/fusion/slices/both.jsonl", lines=True)
    with edit_params(project_root) as params:
        params["prepare"]["seed"] = 1
        params["experiments"] = {"both": params["experiments"]["both"]}
    run_stages(project_root)
    images = load_gate_images(Project(project_root), "both")
    trained_count = images["sha256"].isin(champion_rows.query("split == 'train'")["sha256"]).sum()
    result = json.loads(cli("promote", "both", "--json"))
    assert result["n_trained_on"] == trained_count > 0
    assert result["overall"]["n"] == len(images) - trained_count


def test_deleted_version_does_not_predict(cli, client):
    cli("promote", "day")
    assert vmmr.load(f"models:/{MODEL_NAME}/1").classes
    client.delete_model_version(MODEL_NAME, "1")
    with pytest.raises(vmmr.VmmrError, match="not found"):
        vmmr.load(f"models:/{MODEL_NAME}/1")


def test_latest_version_loads_from_subdirectory(cli, project_root, monkeypatch):
    monkeypatch.chdir(project_root / "taxonomy")
    assert vmmr.load(f"models:/{MODEL_NAME}/latest").card.data.sources == ["dusk"]
    assert not (project_root / "taxonomy/mlflow.db").exists()


def test_separate_registry_is_used_for_promotion_and_prediction(cli, client, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path / 'registry.db'}")
    cli("promote", "day")
    assert vmmr.load("champion").card.data.sources == ["day"]
    assert "champion" not in client.get_registered_model(MODEL_NAME).aliases


def test_model_card_outlives_its_run(cli, client):
    cli("promote", "day")
    champion = get_champion(client)
    client.delete_run(champion.run_id)
    command = ["mlflow", "gc", "--backend-store-uri", client.tracking_uri]
    run_command(".", *command, "--tracking-uri", client.tracking_uri)
    assert cli("card") == champion.description


def test_outputs_that_link_into_dvc_cache_are_logged_and_promoted(cli, project_root, tmp_path):
    (project_root / "mlflow.db").unlink()
    shutil.rmtree(project_root / "mlruns")
    cache_directory = tmp_path / "cache"
    cache_directory.mkdir()
    for index, file in enumerate(
        path for path in project_root.glob("build/**/*.*") if path.is_file()
    ):
        cached_file = file.rename(cache_directory / str(index))  # as `cache.type symlink` does
        cached_file.chmod(0o444)
        file.symlink_to(cached_file)
    cli("promote", "day")
    shutil.rmtree(cache_directory)
    assert vmmr.load("champion").card.data.sources == ["day"]


def test_worst_classes_exclude_those_that_both_models_lack(project_root):
    project = Project(project_root)
    bundle = project_root / "build/models/dusk"  # lacks Kia
    result = evaluate_candidate(project, load_gate_images(project, "dusk"), bundle, bundle)
    assert result["worst_classes"]["n"] == 3
