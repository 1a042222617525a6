"""Serve a `Predictor` over HTTP on the loopback interface, with MLflow's scoring protocol.

Unlike `mlflow models serve`, this server bounds its memory use, and an invalid image such as a null
fails only its own row. One worker thread does all the work, one batch at a time, so the decoded
pixels of only one batch are in memory, and a request that times out stops after its current batch.
"""

import asyncio
import json
import logging
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mlflow
import pandas as pd
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from vmmr.core.errors import VmmrError
from vmmr.data.images import MAX_PIXELS
from vmmr.inference.model_group import BATCH_SIZE
from vmmr.inference.predictor import Predictor
from vmmr.registry.pyfunc_model import BOX_COLUMNS, predict_table
from vmmr.registry.request_parser import BadRequestError, RequestImage, parse_request

HOST = "127.0.0.1"
MAX_REQUEST_MEGABYTES = 100
MAX_BUFFERED_MEGABYTES = 300  # of all the requests in progress
DEFAULT_TIMEOUT_SECONDS = 60
TIMEOUT_ENV_VAR = "MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT"
JSON_MEDIA_TYPE = "application/json"  # MLflow declares it for plain-text responses too

logger = logging.getLogger(__name__)


class InvocationHandler:
    """Answers POST `/invocations` with `predictor`.

    If `load_photo_predictor` is set, its result answers any request that contains a real photo.
    """

    def __init__(
        self, predictor: Predictor, load_photo_predictor: Callable[[], Predictor] | None
    ) -> None:
        self.predictor = predictor
        self.load_photo_predictor = load_photo_predictor
        self.timeout_seconds = _get_timeout_seconds()
        self.worker = ThreadPoolExecutor(max_workers=1)
        self.buffered_bytes: dict[int, int] = {}  # by the id of each request in progress

    async def handle_request(self, request: Request) -> Response:
        """Return the predictions for `request`, or an error response."""
        try:
            async with asyncio.timeout(self.timeout_seconds):
                predictions = await self._predict_request(request)
        except ClientDisconnect:
            return Response(status_code=400)  # never delivered
        except BadRequestError as error:
            content = {"error_code": "BAD_REQUEST", "message": str(error)}
            return JSONResponse(content, error.status_code)
        except TimeoutError:
            message = "Request processing time exceeded limit"
            return Response(message, status_code=504, media_type=JSON_MEDIA_TYPE)
        finally:
            self.buffered_bytes.pop(id(request), None)
        return Response(json.dumps({"predictions": predictions}), media_type=JSON_MEDIA_TYPE)

    async def _predict_request(self, request: Request) -> list[dict[str, Any]]:
        loop = asyncio.get_running_loop()
        images = await loop.run_in_executor(
            self.worker, parse_request, await self._read_body(request)
        )
        has_real_photo = any(image.is_real_photo for image in images)
        predictions = []
        for batch in _split_into_batches(images):
            if await request.is_disconnected():
                raise ClientDisconnect
            predictions += await loop.run_in_executor(
                self.worker, self._predict_batch, batch, has_real_photo
            )
        return predictions

    async def _read_body(self, request: Request) -> bytearray:
        """Read the body, and reject it as soon as its declared or received size exceeds a limit."""
        _validate_body_size(int(request.headers.get("content-length", 0)))
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            _validate_body_size(len(body))
            self.buffered_bytes[id(request)] = len(body)
            if sum(self.buffered_bytes.values()) > MAX_BUFFERED_MEGABYTES * 10**6:
                raise BadRequestError(
                    f"The requests in progress are over {MAX_BUFFERED_MEGABYTES} MB in total. Send "
                    "this one again later.",
                    status_code=503,
                )
        return body

    def _predict_batch(
        self, images: list[RequestImage], has_real_photo: bool
    ) -> list[dict[str, Any]]:
        rows = [(image.content, *(image.box or [None] * len(BOX_COLUMNS))) for image in images]
        try:
            predictor = self.predictor
            if has_real_photo and self.load_photo_predictor:
                predictor = self.load_photo_predictor()
            table = predict_table(predictor, pd.DataFrame(rows, columns=["image", *BOX_COLUMNS]))
        except Exception as error:
            # As in MLflow's server, the status is 400, and only the log receives the details.
            message = (
                f"Encountered an unexpected error ({type(error).__name__}) while evaluating the "
                "model. The server's log has the traceback."
            )
            logger.exception("Prediction failed.")
            raise BadRequestError(message) from None
        return table.to_dict("records")


def open_listener(port: int) -> socket.socket:
    """Return a socket that listens on `HOST`. Raise `VmmrError` if `port` is unavailable."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise VmmrError(f"Cannot listen on port {port}: {error}. Choose another --port.") from None


def run_server(app: Starlette, listener: socket.socket) -> None:
    """Serve `app` on `listener` until the process is interrupted."""
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def create_app(
    predictor: Predictor, load_photo_predictor: Callable[[], Predictor] | None = None
) -> Starlette:
    """Return an ASGI app with POST `/invocations`, and GET `/ping`, `/health` and `/version`."""
    handler = InvocationHandler(predictor, load_photo_predictor)
    routes = [
        Route("/invocations", handler.handle_request, methods=["POST"]),
        Route("/ping", _handle_health_check),
        Route("/health", _handle_health_check),
        Route("/version", _handle_version_request),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _handle_routing_error})


async def _handle_health_check(request: Request) -> Response:
    return Response("\n", media_type=JSON_MEDIA_TYPE)


async def _handle_version_request(request: Request) -> Response:
    return Response(mlflow.__version__, media_type=JSON_MEDIA_TYPE)


async def _handle_routing_error(request: Request, error: Exception) -> Response:
    """Report an unknown path or method in JSON, as MLflow's server does."""
    assert isinstance(error, HTTPException)
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


def _get_timeout_seconds() -> int:
    value = os.environ.get(TIMEOUT_ENV_VAR, DEFAULT_TIMEOUT_SECONDS)
    try:
        return int(value)
    except ValueError:
        raise VmmrError(
            f"{TIMEOUT_ENV_VAR} is '{value}'. Set it to a whole number of seconds."
        ) from None


def _validate_body_size(byte_count: int) -> None:
    if byte_count > MAX_REQUEST_MEGABYTES * 10**6:
        raise BadRequestError(
            f"The request is over {MAX_REQUEST_MEGABYTES} MB. Send fewer images.", status_code=413
        )


def _split_into_batches(images: list[RequestImage]) -> Iterator[list[RequestImage]]:
    """Yield batches of at most `BATCH_SIZE` images and `MAX_PIXELS` pixels."""
    batch: list[RequestImage] = []
    for image in images:
        pixel_count = image.pixel_count + sum(entry.pixel_count for entry in batch)
        if len(batch) == BATCH_SIZE or pixel_count > MAX_PIXELS:
            yield batch
            batch = []
        batch.append(image)
    yield batch
