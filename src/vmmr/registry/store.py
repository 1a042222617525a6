"""Open a project's MLflow store: `mlflow.db` and `mlruns/`, unless MLFLOW_TRACKING_URI is set.

mlflow takes seconds to import, so it is imported only inside the functions that need it.
"""

import os
import re
import shlex
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.utils.console import log_warning
from vmmr.core.utils.files import write_atomically
from vmmr.registry.database import SchemaMismatchError, update_artifact_uris

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT_NAMES = {False: "vmmr", True: "vmmr-simulated"}  # by whether the data is simulated
DATABASE_SERVER_SCHEMES = ("postgresql", "mysql", "mssql")
DATABASE_SCHEMES = ("sqlite", *DATABASE_SERVER_SCHEMES)
# A path has no scheme, or a Windows drive letter in its place.
FILE_STORE_PATTERN = re.compile(r"file:|(?![A-Za-z][\w+.-]+:)")
# MLflow wraps connection and SQLite errors in one exception type, so only the text identifies them.
CONNECTION_ERROR_PATTERN = re.compile(
    r"API request to \S+ failed with (timeout )?exception|Max retries|Connection refused"
)
DATABASE_FILE_ERROR_PATTERN = re.compile("disk|not a database")
SCHEMA_VERSION_ERROR_TEXT = "out-of-date database schema"


class StoreUnreachableError(VmmrError):
    """A remote store did not respond. A later attempt may succeed."""


@dataclass(frozen=True)
class MlflowStore:
    """The tracking store and model registry of one checkout."""

    checkout_root: Path

    @classmethod
    def from_project(cls, project: Project | None) -> Self:
        """Return the store of `project`, or of the working directory if `project` is None."""
        return cls(project.checkout_root.resolve() if project else Path.cwd())

    @property
    def database_file(self) -> Path:
        """The project's SQLite database, which may not exist yet."""
        return self.checkout_root / "mlflow.db"

    @property
    def artifact_directory(self) -> Path:
        """The directory of local artifacts and of the write lock."""
        return self.checkout_root / "mlruns"

    @property
    def uri(self) -> str:
        """The tracking URI, which may contain credentials."""
        return _read_uri_variable("MLFLOW_TRACKING_URI") or _to_sqlite_uri(self.database_file)

    @property
    def registry_uri(self) -> str:
        """The URI of the model registry, which is the tracking URI by default."""
        return _read_uri_variable("MLFLOW_REGISTRY_URI") or self.uri

    @property
    def reading_uri(self) -> str:
        """The tracking URI for a client that must not create the project's database."""
        return self.registry_uri if self.is_empty else self.uri

    @property
    def redacted_uri(self) -> str:
        """The tracking URI without its credentials, for messages."""
        return redact_credentials(self.uri)

    @property
    def is_project_database(self) -> bool:
        """Whether the tracking URI points to `database_file`."""
        return self.uri == _to_sqlite_uri(self.database_file)

    @property
    def is_project_registry(self) -> bool:
        """Whether both the runs and the registry are in `database_file`."""
        return self.is_project_database and self.registry_uri == self.uri

    @property
    def is_server(self) -> bool:
        """Whether the tracking URI points to a server or a cloud service instead of a database."""
        return not self.uri.startswith(DATABASE_SCHEMES)

    @property
    def is_empty(self) -> bool:
        """Whether the store is the project's database, and that has not been created."""
        return self.is_project_database and not self.database_file.is_file()

    @property
    def has_registry(self) -> bool:
        """Whether there is a registry to read: another store's, or the existing database's."""
        return not (self.is_project_registry and self.is_empty)

    @property
    def recovery_hint(self) -> str:
        """The next steps for a user whose `database_file` cannot be read or written."""
        return (
            f"If the disk is full, free some space. If {self.database_file} is corrupt, restore it "
            "from a backup: it holds the only record of the champions and of earlier runs. Without "
            "a backup, move it away, run `dvc repro` and promote again."
        )

    def get_artifact_uri(self, experiment_name: str) -> str:
        """Return the `file:` URI of an MLflow experiment's directory in `artifact_directory`."""
        return (self.artifact_directory / experiment_name).as_uri()

    def require_database(self) -> Self:
        """Return this store, or raise `VmmrError` unless it `has_registry`."""
        if not self.has_registry:
            raise VmmrError(
                f"There is no registry in {self.checkout_root}. Run `dvc repro` in a project, or "
                "set MLFLOW_TRACKING_URI."
            )
        return self

    @contextmanager
    def open_for_writing(self) -> Iterator[MlflowClient]:
        """Like `open_for_reading`, but hold the checkout's lock and create a missing database.

        Without the lock, two processes that create the database concurrently would corrupt it.
        """
        from filelock import FileLock

        self.artifact_directory.mkdir(exist_ok=True)
        with FileLock(self.artifact_directory / ".lock"):
            if self.is_empty:
                self._create_database()
            with self.open_for_reading() as client:
                yield client

    @contextmanager
    def open_for_reading(self) -> Iterator[MlflowClient]:
        """Yield a client. Inside the block, store errors are raised as `VmmrError`."""
        from mlflow import MlflowClient
        from sqlalchemy import NullPool, create_engine

        with self._translate_errors():
            if self.uri.startswith(DATABASE_SERVER_SCHEMES):
                # Fail fast: MLflow would retry an unreachable database for 100 seconds.
                create_engine(self.uri, poolclass=NullPool).connect().close()
            client = MlflowClient(self.reading_uri, self.registry_uri)
            self.relocate_artifact_uris()
            yield client

    def relocate_artifact_uris(self) -> None:
        """Point the absolute artifact URIs of a moved or copied project at `artifact_directory`.

        If the database's schema is not the expected one, warn and change nothing.
        """
        if not self.is_project_database or self.is_empty:
            return
        new_uris = {name: self.get_artifact_uri(name) for name in EXPERIMENT_NAMES.values()}
        try:
            update_artifact_uris(self.database_file, new_uris)
        except SchemaMismatchError as error:
            log_warning(
                f"Cannot update the artifact URIs in {self.database_file}: {error}. If the project "
                "was moved or copied, MLflow still uses the old mlruns/ directory. Upgrade vmmr."
            )

    def serve_ui(self, port: int) -> None:
        """Replace this process with MLflow's UI, listening on loopback `port`."""
        with self.open_for_writing():
            pass  # creates the database, or relocates its artifact URIs
        # The UI starts much faster with one worker and no job runner.
        command = [sys.executable, "-m", "mlflow", "ui"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
        environment = os.environ | {
            "MLFLOW_BACKEND_STORE_URI": self.uri,
            "MLFLOW_REGISTRY_STORE_URI": self.registry_uri,
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        os.chdir(self.checkout_root)
        os.execve(sys.executable, command, environment)

    def _create_database(self) -> None:
        """Create `database_file` atomically, because MLflow cannot open a partial schema."""
        from mlflow import MlflowClient

        with (
            self._translate_errors(),
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
            write_atomically(self.database_file) as temporary_file,
        ):
            new_file = Path(directory, self.database_file.name)
            MlflowClient(_to_sqlite_uri(new_file)).search_experiments()
            # MLflow keeps the file open, and Windows cannot rename an open file.
            shutil.copyfile(new_file, temporary_file)

    def _format_upgrade_message(self) -> str:
        backup_command = shlex.join(["cp", str(self.database_file), f"{self.database_file}.backup"])
        upgrade_command = shlex.join(["mlflow", "db", "upgrade", self.uri])
        return (
            f"{self.database_file} was written by another version of MLflow. If that was newer, "
            "upgrade MLflow. Otherwise back it up and migrate it, which keeps every run and "
            f"champion:\n{backup_command}\n{upgrade_command}"
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise store errors as `VmmrError`, without the credentials that they may quote."""
        from mlflow import MlflowException
        from requests import RequestException
        from sqlalchemy.exc import SQLAlchemyError

        try:
            yield
        except (MlflowException, RequestException, SQLAlchemyError, sqlite3.Error) as error:
            cause = redact_credentials(str(getattr(error, "orig", error))).strip()
            if not self.is_project_database and CONNECTION_ERROR_PATTERN.search(cause):
                raise StoreUnreachableError(
                    f"MLflow at {self.redacted_uri} is unreachable. Check the server and "
                    "MLFLOW_TRACKING_URI."
                ) from None
            if self.is_project_database and SCHEMA_VERSION_ERROR_TEXT in cause:
                raise VmmrError(self._format_upgrade_message()) from None
            message = f"MLflow at {self.redacted_uri}: {cause}"
            if self.is_project_database and DATABASE_FILE_ERROR_PATTERN.search(cause):
                message += f"\n{self.recovery_hint}"
            raise VmmrError(message) from None
        except ModuleNotFoundError as error:
            raise VmmrError(
                f"MLflow at {self.redacted_uri} requires the module {error.name}. Install it."
            ) from None


def redact_credentials(text: str) -> str:
    """Remove the user information from URIs in `text`, and mask parameters such as `password=`."""
    text = re.sub(r"(?<=://)\S*@", "", text)
    return re.sub(r"(?i)\b(\w*(?:password|pwd|token|secret|key)=)[^&;\s]+", r"\1***", text)


@contextmanager
def suppress_already_exists() -> Iterator[None]:
    """Ignore RESOURCE_ALREADY_EXISTS: on a shared server, another client can win a create race."""
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def _read_uri_variable(name: str) -> str:
    """Return the environment variable `name`, or raise `VmmrError` for an unsupported store."""
    uri = os.environ.get(name, "")
    if uri.startswith("databricks"):
        reason = "Databricks needs workspace paths and Unity Catalog names, which vmmr does not use"
    elif uri and FILE_STORE_PATTERN.match(uri):
        reason = "that is MLflow's file store, which is deprecated and unsafe for concurrent writes"
    else:
        return uri
    raise VmmrError(
        f"{name} is '{redact_credentials(uri)}', but {reason}. Unset it to use the project's "
        "mlflow.db, or set it to an MLflow server or to a database such as sqlite:///PATH."
    )


def _to_sqlite_uri(database_file: Path) -> str:
    return f"sqlite:///{database_file.as_posix()}"
