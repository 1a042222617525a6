import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock
from support.commands import run_command, run_repro, shrink_sample
from support.fork_server import run_fork_server

from vmmr.cli import main
from vmmr.core.config.recipes import RECIPES, ZERO_SHOT
from vmmr.core.utils.parallel import get_cpu_count

# Scheduled first and in this order, so that no core is idle at the end.
SLOW_TEST_PREFIXES = (
    "tests/workflows/studies",
    "tests/test_install",
    "tests/stored",
    "tests/registry",
    "tests/faults",
    "tests/workflows",
    "tests/training/network",
    "tests/export",
    "tests/models",
    "tests/data/simulation",
)


def pytest_xdist_auto_num_workers():
    return get_cpu_count() + 1  # one worker is usually waiting for a server or a lock


def pytest_configure(config):
    """Set the environment that the workers inherit, and start their one fork server."""
    if hasattr(config, "workerinput"):
        return
    if config.getoption("numprocesses"):  # one core per worker: extra threads would busy-wait
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    if sys.platform == "linux":
        exit_stack = ExitStack()
        config.add_cleanup(exit_stack.close)
        os.environ.update(exit_stack.enter_context(run_fork_server()))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(path) for path in SLOW_TEST_PREFIXES])


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """Isolate the tests from the developer's caches, servers and git identity."""
    variables = {
        "VMMR_CACHE": str(tmp_path_factory.mktemp("cache")),
        "DVC_SITE_CACHE_DIR": str(tmp_path_factory.mktemp("dvc")),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "Tests"),
        **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "tests@example.com"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def sample_project(environment, tmp_path_factory):
    """A small simulated project after `dvc repro`. Tests that change it take `sample_copy`."""
    worker_directory = tmp_path_factory.getbasetemp()
    shared_project = (
        worker_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else worker_directory
    ) / "sample"
    with FileLock(shared_project.with_suffix(".lock")):  # the first worker builds it for the others
        if not shared_project.exists():
            project_root = tmp_path_factory.mktemp("sample")
            run_command(project_root, "vmmr", "init", ".")
            shrink_sample(project_root)
            run_repro(project_root)
            run_command(project_root, "git", "add", ".")
            run_command(project_root, "git", "commit", "--message", "Run the pipeline")
            shutil.copytree(project_root, shared_project)
            return project_root
    project_root = shutil.copytree(shared_project, worker_directory / "shared sample")
    run_command(project_root, "vmmr", "stage", "track")  # relocates the artifact URIs to the copy
    return project_root


@pytest.fixture
def sample_copy(sample_project, tmp_path):
    return shutil.copytree(sample_project, tmp_path / "a copy")


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    from support.backbones import write_backbone

    return str(write_backbone(tmp_path_factory.mktemp("backbone"), "siglip"))


@pytest.fixture(scope="session")
def real_photos():
    if not os.environ.get("VMMR_TEST_DATA"):
        pytest.skip("VMMR_TEST_DATA does not name a directory of real photos")
    return Path(os.environ["VMMR_TEST_DATA"]).resolve()


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """A function that runs `vmmr` in this process, which saves its imports.

    It returns the command's stdout or, with `fails=True`, its error message.
    """
    monkeypatch.chdir(tmp_path)

    def invoke_cli(*arguments, fails=False):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["vmmr", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        assert bool(exit_info.value.code) == fails, exit_info.value.code
        return exit_info.value.code if fails else capsys.readouterr().out

    return invoke_cli


@pytest.fixture
def tiny_builtin_model(monkeypatch, tiny_backbone):
    """Give this process's built-in model the tiny backbone, which speeds up a first promotion."""
    monkeypatch.setitem(RECIPES[ZERO_SHOT], "backbone", tiny_backbone)
