"""Record the commit and the project files that an experiment is trained from.

The commit is not enough, because users usually run the pipeline before they commit their changes.
"""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Self

from vmmr.core.project import Project
from vmmr.core.utils.files import read_json, write_json
from vmmr.core.utils.subprocesses import run_git

LOCK_FILENAME = "dvc.lock"
# .dvc/config is excluded, because a remote's URL can contain a password.
SNAPSHOT_PATTERNS = ("params.yaml", "data.dvc", LOCK_FILENAME, "taxonomy/*.toml", "taxonomy/*.csv")


@dataclass(frozen=True)
class TrainingRecord:
    """The state of a project at one time. An unknown value is empty."""

    commit: str
    has_uncommitted_changes: bool
    vmmr_version: str
    dvc_experiment: str
    files: dict[str, bytes]  # by path relative to the project root

    @classmethod
    def from_project(cls, project: Project) -> Self:
        """Record the current state of `project`."""
        commit = run_git(project.root, "rev-parse", "--quiet", "--verify", "HEAD", check=False)
        changed_paths = run_git(project.root, "diff", "--name-only", "HEAD", check=False)
        return cls(
            commit=commit.strip(),
            has_uncommitted_changes=bool(changed_paths.strip()),
            vmmr_version=version("vmmr"),
            dvc_experiment=os.environ.get("DVC_EXP_NAME", ""),
            files=read_snapshot_files(project.root),
        )

    @classmethod
    def from_experiment(cls, project: Project, experiment: str) -> Self:
        """Return the state when `experiment` was trained, or the current one if none is stored."""
        record_file = project.get_training_record_file(experiment)
        if not record_file.is_file():
            return cls.from_project(project)
        values = read_json(record_file)
        files = {path: base64.b64decode(text) for path, text in values.pop("files").items()}
        # The lock file lists the trained model only after the training.
        return cls(**values, files=files | read_snapshot_files(project.root, [LOCK_FILENAME]))

    def write_json(self, file: Path) -> None:
        """Write the record atomically, with the files' contents in base64."""
        files = {path: base64.b64encode(content).decode() for path, content in self.files.items()}
        files.pop(LOCK_FILENAME, None)
        write_json(file, vars(self) | {"files": files})


def read_snapshot_files(
    directory: Path, patterns: Sequence[str] = SNAPSHOT_PATTERNS
) -> dict[str, bytes]:
    """Return the contents of the files that match `patterns`, by relative path."""
    return {
        file.relative_to(directory).as_posix(): file.read_bytes()
        for pattern in patterns
        for file in sorted(directory.glob(pattern))
    }
