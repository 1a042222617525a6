"""Parse the body of a scoring request, in any of MLflow's four JSON formats."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vmmr.core.errors import VmmrError
from vmmr.data.images import UnreadableImageError, count_pixels, is_simulated
from vmmr.data.tables.box_columns import BOX_COLUMNS, read_boxes
from vmmr.data.tables.table_format import normalise_column_name
from vmmr.registry import pyfunc_model

MAX_IMAGES_PER_REQUEST = 1000
FORMAT_HINT = 'Send JSON such as {"inputs": {"image": [BASE64, ...]}}.'
INVALID_BOX = (0, 0, math.inf, math.inf)  # the predictor reports it as the error of its row


class BadRequestError(Exception):
    """A request that the server rejects with `status_code` and a JSON error message."""

    def __init__(self, message: str, status_code: int = 400) -> None:
        super().__init__(message)
        self.status_code = status_code


class RequestImage(NamedTuple):
    """One row of a request. An unreadable image has no pixels and is not a real photo."""

    content: bytes
    box: tuple[float, ...]  # empty for the whole image
    pixel_count: int = 0
    is_real_photo: bool = False


def parse_request(body: bytes | bytearray) -> list[RequestImage]:
    """Return the rows of a request. Raise `BadRequestError` if it has none, or too many."""
    try:
        content = json.loads(body)
    except ValueError, RecursionError:
        raise BadRequestError(f"The request is not JSON. {FORMAT_HINT}") from None
    match content:
        case {"inputs": {"image": [*images]} as columns}:
            _validate_row_count(len(images))
            # A scalar applies to every row, and a short column is padded with an invalid value.
            columns = _select_columns(columns)
            rows = [
                {name: _get_cell(values, index) for name, values in columns.items()}
                for index in range(len(images))
            ]
        case {"inputs": {"image": _} as row}:
            rows = [row]
        case {"inputs": [*values]} | {"instances": [*values]} | {"dataframe_records": [*values]}:
            _validate_row_count(len(values))
            rows = [value if isinstance(value, dict) else {"image": value} for value in values]
        case {"dataframe_split": {"columns": [*names], "data": [*values]}} if "image" in names:
            _validate_row_count(len(values))
            indices = _select_columns({str(name): index for index, name in enumerate(names)})
            rows = [
                {name: _get_cell(cells, index) for name, index in indices.items()}
                if isinstance(cells, list)
                else {}
                for cells in values
            ]
        case _:
            rows = []
    if not rows:
        raise BadRequestError(f"The request contains no image. {FORMAT_HINT}")
    return [_parse_row(_select_columns(row)) for row in rows]


def _validate_row_count(row_count: int) -> None:
    if row_count > MAX_IMAGES_PER_REQUEST:
        raise BadRequestError(
            f"The request has {row_count} images. Send up to {MAX_IMAGES_PER_REQUEST}.",
            status_code=413,
        )


def _select_columns(row: dict[str, Any]) -> dict[str, Any]:
    """Keep `image` and the box columns, under their canonical names."""
    columns = {**BOX_COLUMNS, "image": "image"}
    return {
        columns[key]: value
        for name, value in row.items()
        if (key := normalise_column_name(name)) in columns
    }


def _get_cell(values: Any, index: int) -> Any:
    if not isinstance(values, list):
        return values
    return values[index] if index < len(values) else math.inf


def _parse_row(row: dict[str, Any]) -> RequestImage:
    text = row.pop("image", None)
    content = pyfunc_model.decode_image(text) if isinstance(text, str) else b""
    box = _parse_row_box({name: str(value) for name, value in row.items() if value is not None})
    with suppress(UnreadableImageError):
        return RequestImage(content, box, count_pixels(content), not is_simulated(content))
    return RequestImage(content, box)


def _parse_row_box(cells: dict[str, str]) -> tuple[float, ...]:
    """Without the image's size, fractions and ambiguous columns give an invalid box."""
    try:
        (box,) = read_boxes(Path(), [(1, cells)], lambda _: None, box_format=None)
    except VmmrError:
        return INVALID_BOX
    return box or ()
