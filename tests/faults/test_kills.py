"""Kills at random moments of the whole pipeline."""

import json
import random
import signal
import sys

import pytest
from dvc.exceptions import DvcException
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from dvc.utils import strictyaml
from mlflow import MlflowClient
from support.commands import (
    edit_params,
    interrupt_command,
    list_runs,
    run_command,
    run_predict,
    run_repro,
    run_stages,
    shrink_sample,
)

from vmmr.core.bundle import compute_bundle_hash

SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
# A regex for a line of output, and the maximum delay in seconds between that line and the kill.
KILL_POINTS = [
    ("Running stage 'check'", 2),
    *[("Running stage '(?!check)", 3)] * 2,
    *[("Running stage '(prepare|fusion|audit|train)", 1.5)] * 4,
    *[("Fine-tuning|Running stage '(evaluate|report)", 3)] * 3,
    *[("Running stage '(evaluate|report)", 3)] * 3,
    *[("Running stage 'report", 2)] * 2,
    *[("Running stage 'track", 5)] * 5,
]

# Kills itself while a run is open, which a random delay seldom achieves.
KILL_WHILE_LOGGING = """
import os, sys
from vmmr.cli import run_program
from vmmr.registry import runs
runs.log_model = lambda *_: os.kill(os.getpid(), int(os.environ["SIGNAL"]))
sys.argv[1:] = ["stage", "track"]
run_program()
"""


def delete_truncated_locks(project_root):
    """Apply the documented fix: DVC rewrites these files in place, so a kill can truncate one."""
    for name, read_lock in (
        ("dvc.lock", lambda path: strictyaml.load(path, COMPILED_LOCKFILE_SCHEMA)),
        (".dvc/tmp/rwlock", lambda path: json.loads(path.read_text())),
    ):
        try:
            read_lock(project_root / name)
        except DvcException, ValueError, FileNotFoundError:
            (project_root / name).unlink(missing_ok=True)


@pytest.mark.slow
def test_pipeline_survives_twenty_kills(sample_project, tmp_path):
    rng = random.Random(0)
    run_command(tmp_path, "vmmr", "init", ".")
    shrink_sample(tmp_path)
    with edit_params(tmp_path) as params_file:
        del params_file["experiments"]["studio"]
    assert len(KILL_POINTS) == 20
    for pattern, max_delay in KILL_POINTS:
        pattern += "|Running stage 'track"
        signal_number = rng.choice(SIGNALS)
        delay = rng.uniform(0, max_delay)
        interrupt_command(
            tmp_path, "dvc", "repro", pattern=pattern, signal_number=signal_number, delay=delay
        )
        delete_truncated_locks(tmp_path)
    run_repro(tmp_path)

    bundle_path = "build/models/fusion"
    assert compute_bundle_hash(tmp_path / bundle_path) == compute_bundle_hash(
        sample_project / bundle_path
    )
    assert [run.info.run_name for run in list_runs(tmp_path)] == ["fusion"]
    assert "RUNNING" not in {run.info.status for run in list_runs(tmp_path, include_deleted=True)}
    assert len(MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}").search_model_versions()) == 1
    run_command(tmp_path, "vmmr", "promote", "fusion")
    (row,) = run_predict(tmp_path, next(tmp_path.glob("data/sample/dashcam/images/*")))
    assert row["simulated"]


def test_interrupted_runs_are_marked_killed(sample_copy, monkeypatch):
    def list_statuses():
        return sorted(run.info.status for run in list_runs(sample_copy, include_deleted=True))

    (sample_copy / "mlflow.db").unlink()
    for signal_number, expected in (
        (signal.SIGTERM, ["KILLED"]),
        (signal.SIGINT, ["KILLED"] * 2),
        (signal.SIGKILL, ["KILLED"] * 2 + ["RUNNING"]),
    ):
        monkeypatch.setenv("SIGNAL", str(int(signal_number)))
        script = "import signal; signal.signal(2, signal.default_int_handler)" + KILL_WHILE_LOGGING
        run_command(sample_copy, sys.executable, "-c", script, fails=True)
        assert list_statuses() == expected
    params_file = sample_copy / "params.yaml"  # the killed run's experiment no longer exists
    params_file.write_text(params_file.read_text().replace("  studio:\n", "  renamed:\n"))
    run_stages(sample_copy)
    assert list_statuses() == ["FINISHED"] * 2 + ["KILLED"] * 3
