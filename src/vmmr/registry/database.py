"""All direct SQL on a project's `mlflow.db`.

MLflow's schema is not a public API, so each function first checks that the columns it uses exist.
SQL is needed in two cases: to find a model without the seconds that importing mlflow takes, and to
change artifact URIs, for which MLflow has no API.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

LOCK_TIMEOUT_SECONDS = 60
DELETED_STAGE = "Deleted_Internal"  # MLflow keeps the row of a deleted version

# Columns, as (table, column).
LOOKUP_COLUMNS = [
    ("model_versions", "name"),
    ("model_versions", "version"),
    ("model_versions", "storage_location"),
    ("model_versions", "current_stage"),
    ("registered_model_aliases", "name"),
    ("registered_model_aliases", "version"),
    ("registered_model_aliases", "alias"),
]
EXPERIMENT_COLUMNS = [("experiments", "name"), ("experiments", "artifact_location")]
ARTIFACT_URI_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
]


class SchemaMismatchError(Exception):
    """The database lacks a table or a column that this module uses."""


def read_storage_location(database_file: Path, model_name: str, reference: str) -> str | None:
    """Return the artifact URI of a model version, or None if there is no such version.

    `reference` is a version number or an alias. Raise `SchemaMismatchError` if any of
    `LOOKUP_COLUMNS` is missing.
    """
    with _open_database(database_file) as connection:
        _validate_columns(connection, LOOKUP_COLUMNS)
        row = connection.execute(
            "SELECT storage_location "
            "FROM model_versions LEFT JOIN registered_model_aliases USING (name, version) "
            "WHERE name = ? AND ? IN (alias, CAST(version AS TEXT)) AND current_stage != ?",
            (model_name, reference, DELETED_STAGE),
        ).fetchone()
    return row[0] if row else None


def update_artifact_uris(database_file: Path, new_uris: dict[str, str]) -> None:
    """Move every artifact URI of each experiment in `new_uris` under that experiment's new URI.

    An experiment whose artifacts are not in `mlruns/<name>` is left unchanged. Raise
    `SchemaMismatchError`, before any write, if a required column is missing.
    """
    with _open_database(database_file) as connection, connection:  # one transaction
        _validate_columns(connection, EXPERIMENT_COLUMNS)
        for name, new_uri in new_uris.items():
            query = "SELECT artifact_location FROM experiments WHERE name = ?"
            for (old_uri,) in connection.execute(query, (name,)).fetchall():
                if old_uri != new_uri and old_uri.endswith(f"/mlruns/{name}"):
                    _replace_uri_prefix(connection, old_uri, new_uri)


def _replace_uri_prefix(connection: sqlite3.Connection, old_uri: str, new_uri: str) -> None:
    _validate_columns(connection, ARTIFACT_URI_COLUMNS)
    for table, column in ARTIFACT_URI_COLUMNS:
        # The trailing slashes stop `mlruns/vmmr` from matching `mlruns/vmmr-simulated`.
        connection.execute(
            f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
            f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
            {"old": old_uri, "new": new_uri},
        )


def _validate_columns(connection: sqlite3.Connection, columns: list[tuple[str, str]]) -> None:
    query = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
    for table, column in columns:
        if connection.execute(query, (table, column)).fetchone() is None:
            raise SchemaMismatchError(f"the column {table}.{column} is missing")


def _open_database(database_file: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(database_file, timeout=LOCK_TIMEOUT_SECONDS))
