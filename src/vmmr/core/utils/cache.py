"""SQLite key-value caches that all projects share. Every value in them can be recomputed."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from vmmr.core.errors import VmmrError
from vmmr.core.utils.console import log_warning

Vector = NDArray[np.float16]

KEYS_PER_QUERY = 500
VALUES_PER_TRANSACTION = 256
LOCK_TIMEOUT_SECONDS = 60
CORRUPTION_ERROR_NAMES = ("SQLITE_CORRUPT", "SQLITE_CORRUPT_INDEX", "SQLITE_NOTADB")


class UncachedValue(bytes):
    """A computed value that is returned but not stored, because it may differ next time."""


def get_cache_directory() -> Path:
    """Return `$VMMR_CACHE`, or by default the platform's user cache directory for vmmr."""
    return Path(os.environ.get("VMMR_CACHE") or user_cache_path("vmmr"))


def get_or_compute_values(
    cache_name: str, keys: Sequence[str], compute_values: Callable[[list[str]], Iterable[bytes]]
) -> list[bytes]:
    """Return the value of each of `keys`, computing and storing those that are not cached.

    `compute_values` receives the distinct missing keys and yields their values in order. Values
    are stored as they arrive, so an interrupted run keeps almost all of its work.
    """

    def resolve_keys(connection: sqlite3.Connection) -> list[bytes]:
        values_by_key = _fetch_values(connection, keys)
        if missing_keys := [key for key in dict.fromkeys(keys) if key not in values_by_key]:
            pending_rows: list[tuple[str, bytes]] = []
            try:
                for key, value in zip(missing_keys, compute_values(missing_keys), strict=True):
                    values_by_key[key] = value
                    if not isinstance(value, UncachedValue):
                        pending_rows.append((key, value))
                    if len(pending_rows) == VALUES_PER_TRANSACTION:
                        _store_rows(connection, pending_rows)
                        pending_rows.clear()
            finally:
                _store_rows(connection, pending_rows)
        return [values_by_key[key] for key in keys]

    return _run_with_connection(cache_name, resolve_keys)


def get_or_compute_vectors(
    cache_name: str, keys: Sequence[str], compute_vectors: Callable[[list[str]], Iterable[Vector]]
) -> NDArray[np.float32]:
    """Apply `get_or_compute_values` to float16 vectors. Return a float32 array of shape (N, D)."""

    def compute_values(missing_keys: list[str]) -> Iterable[bytes]:
        return (vector.tobytes() for vector in compute_vectors(missing_keys))

    values = get_or_compute_values(cache_name, keys, compute_values)
    return np.array([np.frombuffer(value, np.float16) for value in values], np.float32)


def are_cached(cache_name: str, keys: Sequence[str]) -> list[bool]:
    """Return whether each of `keys` is in the cache, without reading the values."""
    cached_keys = _run_with_connection(
        cache_name, lambda connection: _fetch_values(connection, keys, column="NULL")
    )
    return [key in cached_keys for key in keys]


def _run_with_connection[T](
    cache_name: str, operation: Callable[[sqlite3.Connection], T], rebuild_if_corrupt: bool = True
) -> T:
    """Run `operation` on the cache's database. If that is corrupt, delete it and retry once."""
    database_file = get_cache_directory() / f"{cache_name}.sqlite"
    database_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(database_file, timeout=LOCK_TIMEOUT_SECONDS)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, value)")
            return operation(connection)
    except sqlite3.DatabaseError as error:
        if not (rebuild_if_corrupt and error.sqlite_errorname in CORRUPTION_ERROR_NAMES):
            raise VmmrError(
                f"Cannot use the cache {database_file} ({error}). Free some space, or set "
                "VMMR_CACHE to a directory on another disk."
            ) from None
    log_warning(f"The cache {database_file} is corrupt and will be rebuilt.")
    database_file.unlink(missing_ok=True)
    return _run_with_connection(cache_name, operation, rebuild_if_corrupt=False)


def _fetch_values(
    connection: sqlite3.Connection, keys: Sequence[str], column: str = "value"
) -> dict[str, bytes]:
    values_by_key: dict[str, bytes] = {}
    for key_batch in batched(keys, KEYS_PER_QUERY, strict=False):
        placeholders = ", ".join("?" * len(key_batch))
        query = f"SELECT key, {column} FROM answers WHERE key IN ({placeholders})"
        values_by_key.update(connection.execute(query, key_batch))
    return values_by_key


def _store_rows(connection: sqlite3.Connection, rows: list[tuple[str, bytes]]) -> None:
    with connection:
        connection.executemany("REPLACE INTO answers VALUES (?, ?)", rows)
