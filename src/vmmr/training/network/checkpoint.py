"""Save and load the training state between epochs, in one file without pickle."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from vmmr.core.utils.console import log_warning
from vmmr.core.utils.files import write_atomically
from vmmr.models.network.serialisation import serialise_tensors

JSON_TENSOR_KEY = "json"  # the uint8 tensor that holds the state as JSON
TENSOR_REFERENCE_KEY = "$tensor"  # in that JSON, `{"$tensor": key}` replaces each tensor


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file: a header line with `key` and a CRC-32, then a safetensors payload."""

    file: Path
    key: str  # a hash of everything that the training run depends on

    def save_state(self, state: dict[str, Any]) -> None:
        """Atomically write `state`, which may nest tensors and JSON-serialisable values."""
        tensors: dict[str, Tensor] = {}

        def encode_tensor(tensor: Tensor) -> dict[str, str]:
            tensor_key = str(len(tensors))
            tensors[tensor_key] = tensor
            return {TENSOR_REFERENCE_KEY: tensor_key}

        json_bytes = bytearray(json.dumps(state, default=encode_tensor).encode())
        tensors[JSON_TENSOR_KEY] = torch.frombuffer(json_bytes, dtype=torch.uint8)
        payload = serialise_tensors(tensors)
        with write_atomically(self.file) as temporary_path, temporary_path.open("wb") as stream:
            stream.writelines([self._build_header(payload), payload])

    def load_state(self) -> dict[str, Any] | None:
        """Return the saved state, or None if the file is missing, corrupt or has another key."""
        if not self.file.is_file():
            return None
        with self.file.open("rb") as stream:
            header = stream.readline()
            payload = stream.read()
        if header != self._build_header(payload):
            is_corrupt = header.startswith(self.key.encode()) or not payload
            cause = "is corrupt" if is_corrupt else "is for a different config, dataset or code"
            log_warning(f"The checkpoint {self.file} {cause}, so training restarts at epoch 1.")
            return None
        tensors = safetensors.torch.load(payload)

        def decode_tensor(node: dict[str, Any]) -> Any:
            return tensors[node[TENSOR_REFERENCE_KEY]] if TENSOR_REFERENCE_KEY in node else node

        return json.loads(tensors[JSON_TENSOR_KEY].numpy().tobytes(), object_hook=decode_tensor)

    def _build_header(self, payload: bytes) -> bytes:
        return f"{self.key} {zlib.crc32(payload)}\n".encode()
