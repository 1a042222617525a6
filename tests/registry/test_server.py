"""The routes, timeout and error responses of the server's ASGI app, with a stub predictor."""

import base64
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import mlflow
import pytest
from PIL import Image
from starlette.testclient import TestClient

from vmmr.core.errors import VmmrError
from vmmr.registry import server
from vmmr.registry.server import TIMEOUT_ENV_VAR, create_app

REQUEST_BODY = {"inputs": {"image": [base64.b64encode(b"Audi").decode()]}}
WAIT_TIMEOUT_SECONDS = 30


class StubPredictor:
    """Predicts each image's bytes as its label. Blocks while `can_finish` is cleared."""

    card = SimpleNamespace(data=SimpleNamespace(simulated=False))
    has_attributes = False

    def __init__(self):
        self.has_started = threading.Event()
        self.can_finish = threading.Event()
        self.can_finish.set()

    def predict(self, images):
        self.has_started.set()
        assert self.can_finish.wait(WAIT_TIMEOUT_SECONDS)
        return [
            {"path": None, "label": image.decode(), "confidence": 0.5, "top": [], "unknown": False}
            for image in images
        ]


@pytest.fixture
def predictor():
    return StubPredictor()


@pytest.fixture
def client(predictor):
    with TestClient(create_app(predictor)) as client:
        yield client


def test_invocations_returns_mlflow_response_body(client):
    response = client.post("/invocations", json=REQUEST_BODY)
    assert (response.status_code, response.headers["content-type"]) == (200, "application/json")
    assert response.text == (
        '{"predictions": [{"label": "Audi", "confidence": 0.5, "top": [], "unknown": false, '
        '"reason": null, "error": null}]}'
    )


@pytest.mark.parametrize(
    ("path", "expected_text"),
    [("/ping", "\n"), ("/health", "\n"), ("/version", mlflow.__version__)],
    ids=["ping", "health", "version"],
)
def test_status_routes_match_mlflow(client, path, expected_text):
    response = client.get(path)
    assert (response.status_code, response.text) == (200, expected_text)
    assert response.headers["content-type"] == "application/json"


def test_routing_errors_are_json(client):
    response = client.get("/missing")
    assert (response.status_code, response.json()) == (404, {"detail": "Not Found"})
    response = client.get("/invocations")
    assert (response.status_code, response.json()) == (405, {"detail": "Method Not Allowed"})


def test_prediction_does_not_block_event_loop(client, predictor):
    predictor.can_finish.clear()
    with ThreadPoolExecutor() as pool:
        pending_response = pool.submit(client.post, "/invocations", json=REQUEST_BODY)
        assert predictor.has_started.wait(WAIT_TIMEOUT_SECONDS)
        assert client.get("/ping").status_code == 200
        assert not pending_response.done()
        predictor.can_finish.set()
        assert pending_response.result().status_code == 200


def test_slow_prediction_times_out(predictor, monkeypatch):
    monkeypatch.setenv(TIMEOUT_ENV_VAR, "1")
    predictor.can_finish.clear()
    with TestClient(create_app(predictor)) as client:
        response = client.post("/invocations", json=REQUEST_BODY)
        predictor.can_finish.set()
    assert (response.status_code, response.text) == (504, "Request processing time exceeded limit")


def test_invalid_timeout_is_rejected(predictor, monkeypatch):
    monkeypatch.setenv(TIMEOUT_ENV_VAR, "1.5 minutes")
    with pytest.raises(VmmrError, match=f"{TIMEOUT_ENV_VAR} is '1.5 minutes'"):
        create_app(predictor)


def test_prediction_error_details_are_logged_but_not_returned(client, caplog):
    invalid_utf8 = base64.b64encode(b"\xff").decode()  # makes the stub raise
    response = client.post("/invocations", json={"inputs": [invalid_utf8]})
    assert (response.status_code, response.json()["error_code"]) == (400, "BAD_REQUEST")
    assert "UnicodeDecodeError" in response.text and "0xff" not in response.text
    assert "0xff" in caplog.text


def encode_blank_image(side):
    buffer = io.BytesIO()
    Image.new("1", (side, side)).save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def test_batches_are_limited_by_pixels_and_stop_after_timeout(predictor, monkeypatch):
    batch_sizes = []

    def predict_slowly(images):
        batch_sizes.append(len(list(images)))
        assert predictor.can_finish.wait(WAIT_TIMEOUT_SECONDS)
        return []

    predictor.predict = predict_slowly
    monkeypatch.setenv(TIMEOUT_ENV_VAR, "1")
    request_body = {"inputs": [encode_blank_image(side=7000)] * 5}
    with TestClient(create_app(predictor)) as client:
        client.post("/invocations", json=request_body)
        assert batch_sizes == [2, 2, 1]
        predictor.can_finish.clear()
        assert client.post("/invocations", json=request_body).status_code == 504
        predictor.can_finish.set()
        client.post("/invocations", json=REQUEST_BODY)  # queued behind any remaining work
    assert batch_sizes == [2, 2, 1, 2, 1]


def test_request_is_rejected_while_too_many_bytes_are_buffered(client, monkeypatch):
    monkeypatch.setattr(server, "MAX_BUFFERED_MEGABYTES", 1)
    assert client.post("/invocations", content=b" " * 1_000_001).status_code == 503
    assert client.post("/invocations", json=REQUEST_BODY).status_code == 200
