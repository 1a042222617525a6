"""A project that vmmr 0.1.0 trained and promoted keeps working, under the same public names."""

import base64
import json
import sys
import tarfile
from pathlib import Path

import pytest
from mlflow import MlflowClient
from support import interface
from support.commands import run_command, run_predict, run_repro

import vmmr
from vmmr.core.config.families import FAMILIES
from vmmr.core.config.params import Params

ARCHIVE = Path(__file__).with_name("project-0.1.0.tar.xz")
RELEASED = json.loads(ARCHIVE.with_name("project-0.1.0.json").read_bytes())
VERSIONS = {"network": 1, "anchored": 2, "boosting": 3}  # each experiment is named by its family
IMAGE_PATHS = [row["path"] for row in RELEASED["predictions"]["anchored"]]

# A logged model runs its own copy of vmmr, unless the program has imported the installed one.
PREDICT_WITH_PYFUNC = """
import json, sys
if sys.argv[1] == "installed":
    import vmmr
import mlflow
images = json.load(open("images.json"))
models = {uri: mlflow.pyfunc.load_model(uri) for uri in sys.argv[2:]}
rows = {uri: model.predict({"image": images}).to_dict("records") for uri, model in models.items()}
assert ("mlruns" in sys.modules["vmmr"].__file__) == (sys.argv[1] == "logged")
print(json.dumps(rows))
"""


@pytest.fixture
def project_root(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.setenv("VMMR_PRECISION", "float32")
    return tmp_path / "project"


def assert_released_predictions(rows, experiment):
    expected_rows = RELEASED["predictions"][experiment]
    assert [row["label"] for row in rows] == [row["label"] for row in expected_rows]
    expected_confidences = [row["confidence"] for row in expected_rows]
    assert [row["confidence"] for row in rows] == pytest.approx(expected_confidences, abs=0.005)


def test_fixture_covers_every_model_family():
    assert VERSIONS.keys() == FAMILIES.keys() == RELEASED["predictions"].keys()


def test_champion_predicts_by_default(project_root):
    assert_released_predictions(run_predict(project_root, *IMAGE_PATHS), "anchored")


@pytest.mark.parametrize("experiment", VERSIONS)
def test_experiment_and_registered_version_predict(project_root, experiment, monkeypatch):
    monkeypatch.chdir(project_root)
    for reference in (experiment, f"models:/vmmr-make/{VERSIONS[experiment]}"):
        assert_released_predictions(vmmr.load(reference).predict(IMAGE_PATHS), experiment)


@pytest.mark.parametrize("code", ["logged", "installed"])
def test_plain_pyfunc_serves_every_family(project_root, code, monkeypatch):
    run_command(project_root, "vmmr", "card")  # any registry command relocates a moved project
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project_root / 'mlflow.db'}")
    images = [base64.b64encode((project_root / path).read_bytes()).decode() for path in IMAGE_PATHS]
    (project_root / "images.json").write_text(json.dumps(images))
    experiments = {f"models:/vmmr-make/{number}": name for name, number in VERSIONS.items()}
    experiments["models:/vmmr-make@champion"] = "anchored"
    result = run_command(
        project_root, sys.executable, "-c", PREDICT_WITH_PYFUNC, code, *experiments
    )
    rows_by_uri = json.loads(result.stdout)
    for uri, experiment in experiments.items():
        assert_released_predictions(rows_by_uri[uri], experiment)


def test_repro_finishes_and_writes_the_released_keys(project_root, cli, monkeypatch):
    run_command(project_root, "git", "init")
    assert {f"train@{experiment}" for experiment in VERSIONS} <= run_repro(project_root)
    monkeypatch.chdir(project_root)
    assert_released_predictions(
        vmmr.load("models:/vmmr-make@champion").predict(IMAGE_PATHS), "anchored"
    )
    registry = interface.describe_registry(MlflowClient(f"sqlite:///{project_root / 'mlflow.db'}"))
    assert interface.find_differences(RELEASED["registry"], registry) == []
    outputs = interface.describe_json_outputs(project_root, cli)
    assert interface.find_differences(RELEASED["json"], outputs) == []


def test_commands_keep_their_options():
    assert interface.find_differences(RELEASED["commands"], interface.describe_commands()) == []


def test_params_keep_their_keys():
    params = interface.describe_params(Params.model_json_schema())
    assert interface.find_differences(RELEASED["params"], params) == []


def test_python_api_keeps_its_signatures(project_root):
    predictor = vmmr.load(project_root / "build/models/boosting")
    signatures = interface.describe_python_api(predictor)
    assert interface.find_differences(RELEASED["python"], signatures) == []
    assert predictor.classes == ["Audi", "BMW", "Ford"] and not predictor.card.data.simulated


def test_find_differences_reports_removals_and_changes_only():
    expected = {"kept": None, "removed": None, "rows": [{"label": None}], "default": "3"}
    actual = {"kept": 1, "added": 2, "rows": [{"name": 1}], "default": "4"}
    assert sorted(interface.find_differences(expected, actual)) == [
        "/default is '4', not '3'",
        "/removed is missing",
        "/rows/label is missing",
    ]


def test_compare_derives_all_image_scores_before_repro(project_root, cli, monkeypatch):
    monkeypatch.chdir(project_root)
    results = json.loads(cli("compare", "--json"))
    assert results["matrix_all"] == results["matrix"]  # these models have every class
    assert "significant at 95%" in cli("compare", "anchored", "boosting")
