"""A promoted model gives the same predictions through every interface, after its project moves."""

import base64
import json
import re
import select
import shutil
import socket
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.error import HTTPError

import pytest
from mlflow import MlflowClient
from support.commands import list_runs, run_command, run_predict, serve_model
from support.images import write_image

import vmmr
from vmmr.core.taxonomy.catalogue import load_catalogue

CHAMPION_URI = "models:/vmmr-simulated-make@champion"

# Blocking vmmr's other dependencies checks that the logged model's requirements are sufficient.
PREDICT_WITH_PYFUNC = f"""
import json, sys
sys.modules.update(dict.fromkeys(["dvc", "transformers", "typer", "embreex"]))
import mlflow, pandas
images = json.load(open("images.json"))
model = mlflow.pyfunc.load_model("{CHAMPION_URI}")
predictions = model.predict(pandas.DataFrame({{"image": images}}))
assert predictions.equals(model.predict({{"image": images}}))
boxes = {{"image": images[:2], "x1": [0, 0], "y1": [0, 0], "x2": [20.5, 1], "y2": [20, 1]}}
for model_input in (boxes, pandas.DataFrame(boxes)):
    cropped = model.predict(model_input)
    assert cropped["confidence"][0] != predictions["confidence"][0] and "box" in cropped["error"][1]
assert "artifacts" in sys.modules["vmmr"].__file__
print(predictions.to_json(orient="records"))
"""


@pytest.fixture(scope="module")
def project_root(sample_project, tmp_path_factory):
    """A copy of the sample project that was moved after its `fusion` model was promoted."""
    directory = tmp_path_factory.mktemp("promoted")
    original_root = shutil.copytree(sample_project, directory / "original")
    run_command(original_root, "vmmr", "promote", "fusion")
    return original_root.rename(directory / "moved")


@pytest.fixture(scope="module")
def image_files(project_root):
    return sorted(project_root.glob("data/sample/dashcam/images/*"))[:4]


@pytest.fixture(scope="module")
def encoded_images(image_files):
    return [base64.b64encode(file.read_bytes()).decode() for file in image_files]


@pytest.fixture(scope="module")
def expected_rows(project_root, image_files):
    """The output of `vmmr predict`, which also relocates the moved project's artifact URIs."""
    return run_predict(project_root, *image_files)


@pytest.fixture
def tracking_uri(project_root, monkeypatch):
    """The project's database, exported as MLFLOW_TRACKING_URI."""
    uri = f"sqlite:///{project_root / 'mlflow.db'}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return uri


@pytest.fixture(scope="module")
def send_request(project_root):
    """A function that sends a request to a running `vmmr serve`."""
    with serve_model(project_root, "vmmr", "serve") as send_request:
        yield send_request


def assert_same_predictions(rows, expected_rows):
    for key in ("label", "confidence", "unknown"):
        expected_values = [row[key] for row in expected_rows]
        assert [row[key] for row in rows] == pytest.approx(expected_values, abs=1e-5)


def assert_errors_are_per_row(send_request, valid_images, invalid_images, expected_rows):
    """Check in each request format that invalid images fail only their own rows."""
    images = [*valid_images, *invalid_images]
    records = [{"image": image} for image in images]
    payloads = {
        "dataframe_records": records,
        "dataframe_split": {"columns": ["image"], "data": [[image] for image in images]},
        "instances": records,
        "inputs": {"image": images},
    }
    for request_format, payload in payloads.items():
        response_body = send_request("/invocations", {request_format: payload})
        rows = json.loads(response_body, parse_constant=pytest.fail)["predictions"]  # no NaN
        assert_same_predictions(rows[: len(valid_images)], expected_rows)
        failures = [(row["label"], bool(row["error"])) for row in rows[len(valid_images) :]]
        assert failures == [(None, True)] * len(invalid_images)


def test_champion_matches_promoted_experiment(
    project_root, image_files, expected_rows, monkeypatch
):
    monkeypatch.chdir(project_root)
    assert all(row["simulated"] for row in expected_rows)
    for reference in ("fusion", "build/models/fusion", CHAMPION_URI):
        assert_same_predictions(vmmr.load(reference).predict(image_files), expected_rows)
    assert vmmr.load("studio").predict(image_files) != expected_rows


def test_pyfunc_model_loads_outside_project(expected_rows, encoded_images, tracking_uri, tmp_path):
    (tmp_path / "images.json").write_text(json.dumps(encoded_images))
    result = run_command(tmp_path, sys.executable, "-c", PREDICT_WITH_PYFUNC)
    assert_same_predictions(json.loads(result.stdout), expected_rows)


def test_mlflow_server_reports_errors_per_row(
    image_files, expected_rows, encoded_images, tracking_uri, tmp_path
):
    command = ("mlflow", "models", "serve", "-m", CHAMPION_URI, "--env-manager", "local")
    invalid_images = [str(image_files[0])]
    with serve_model(tmp_path, *command) as send_request:
        assert_errors_are_per_row(send_request, encoded_images, invalid_images, expected_rows)


def test_server_listens_only_on_loopback(send_request):
    connections = send_request.server.net_connections()
    addresses = [connection.laddr for connection in connections if connection.status == "LISTEN"]
    assert addresses == [("127.0.0.1", send_request.port)]


def test_serve_reports_port_in_use(send_request, project_root):
    result = run_command(project_root, "vmmr", "serve", "--port", send_request.port, fails=True)
    assert "--port" in result.stderr


def test_server_never_opens_paths_or_urls(send_request, image_files, expected_rows, encoded_images):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/image.jpg"
        path = str(image_files[0])
        image = encoded_images[0]
        locations = [path, image_files[0].as_uri(), url]
        malformed_values = [None, 7, "", "ü", [image], {"path": path}, image[:400]]
        invalid_images = locations + malformed_values
        assert_errors_are_per_row(send_request, encoded_images, invalid_images, expected_rows)
        readable_sockets, _, _ = select.select([listener], [], [], 0)
        assert readable_sockets == []


def test_documented_curl_example_works(send_request, image_files, expected_rows, tmp_path):
    manual = (
        Path(__file__).parents[2].joinpath("docs/how-to/serving.md").read_text(encoding="utf-8")
    )
    (example,) = re.findall(r"```sh\n([^`]*curl[^`]*)```", manual)
    shutil.copy(image_files[0], tmp_path / "photo.jpg")
    result = run_command(tmp_path, "sh", "-c", example.replace("5001", str(send_request.port)))
    assert_same_predictions(json.loads(result.stdout)["predictions"], expected_rows[:1])


def test_server_rejects_oversized_body(send_request):
    connection = HTTPConnection("127.0.0.1", send_request.port, timeout=30)
    # The body is declared but never sent, so the server must respond without reading it.
    connection.request("POST", "/invocations", headers={"Content-Length": str(10**10)})
    response = connection.getresponse()
    assert response.status == 413 and b"100 MB" in response.read()
    connection.close()

    chunks = (b" " * 10**6 for _ in range(101))  # chunked encoding declares no length
    connection.request("POST", "/invocations", chunks)
    assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    ("body", "expected_status"),
    [
        pytest.param(b"{", 400, id="truncated"),
        pytest.param(b"[]", 400, id="not an object"),
        pytest.param(b"[" * 10**5, 400, id="deeply nested"),
        pytest.param({"inputs": "image.jpg"}, 400, id="unknown format"),
        pytest.param({"inputs": {"image": []}}, 400, id="no images"),
        pytest.param({"inputs": {"image": [""] * 1001}}, 413, id="too many images"),
    ],
)
def test_server_explains_malformed_request(send_request, body, expected_status):
    with pytest.raises(HTTPError) as error_info:
        send_request("/invocations", body)
    assert error_info.value.code == expected_status
    assert "Send" in json.load(error_info.value)["message"]


def test_moved_project_keeps_run_artifacts(project_root, expected_rows, tmp_path):
    client = MlflowClient(f"sqlite:///{project_root / 'mlflow.db'}")
    for run in list_runs(project_root):
        output_directory = tmp_path / run.info.run_id
        output_directory.mkdir()
        artifact_directory = Path(client.download_artifacts(run.info.run_id, "", output_directory))
        filenames = {file.name for file in artifact_directory.iterdir()}
        assert {"scores.json", "model_card.md", "gallery.html"} <= filenames
    assert "Simulated" in run_command(project_root, "vmmr", "card").stdout


def test_promote_suggests_similar_experiment_name(project_root):
    result = run_command(project_root, "vmmr", "promote", "fuson", fails=True)
    assert "Did you mean 'fusion'" in result.stderr


def test_simulated_champion_is_not_used_for_real_photos(project_root, tmp_path):
    (row,) = run_predict(project_root, write_image(tmp_path / "real.jpg"))
    assert "simulated" not in row and row["label"] in load_catalogue()


def test_server_does_not_use_simulated_champion_for_real_photos(send_request, tmp_path):
    image = base64.b64encode(write_image(tmp_path / "real.jpg").read_bytes()).decode()
    (row,) = json.loads(send_request("/invocations", {"inputs": [image]}))["predictions"]
    assert "simulated" not in row and row["label"] in load_catalogue()


def test_server_crops_to_boxes(send_request, project_root, image_files, encoded_images):
    boxes = [(0, 0, 20, 20), (10, 15, 40, 35)]
    predictor = vmmr.load(project_root / "build/models/fusion")
    expected_rows = predictor.predict(
        [*(vmmr.Crop(image_files[0], box) for box in boxes), image_files[0]]
    )
    columns = ["image", "x1", "y1", "x2", "y2"]
    invalid_boxes = [(0, 0, "wide", 9), (0, 0, None, None), (900, 900, 990, 990)]
    data = [[encoded_images[0], *box] for box in (*boxes, [None] * 4, *invalid_boxes)]
    aliases = ["image", "xmin", "ymin", "xmax", "ymax"]
    payloads = [
        {"dataframe_split": {"columns": columns, "data": data}},
        {"dataframe_records": [dict(zip(aliases, row, strict=True)) for row in data[:4]]},
        {"inputs": dict(zip(columns, zip(*data, strict=True), strict=True))},
    ]
    for payload in payloads:
        rows = json.loads(send_request("/invocations", payload))["predictions"]
        assert_same_predictions(rows[:3], expected_rows)
        assert all("box" in row["error"] for row in rows[3:])
