"""Train, promote and predict from a clean install, outside the checkout."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from support.commands import edit_params, run_command, run_predict, shrink_sample

CHECKOUT_ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that uncommitted changes are tested too."""
    directory = tmp_path_factory.mktemp("repository")
    names = run_command(
        CHECKOUT_ROOT, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    ).stdout
    for name in filter(lambda name: (CHECKOUT_ROOT / name).is_file(), names.split("\0")):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT_ROOT / name, directory / name)
    for command in (["init"], ["add", "."], ["commit", "--message", "A release"]):
        run_command(directory, "git", *command)
    return directory


def copy_bytecode(environment_directory):
    """Reuse this environment's bytecode. Python recompiles any file whose source differs."""
    source_directory = Path(sysconfig.get_path("purelib"))
    target_directory = environment_directory / source_directory.relative_to(sys.prefix)
    for cache_directory in source_directory.rglob("__pycache__"):
        target = target_directory / cache_directory.relative_to(source_directory)
        if target.parent.is_dir():
            shutil.copytree(cache_directory, target, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("source", "recipe"),
    [("wheel", "boosting"), pytest.param("git", "quick", marks=pytest.mark.slow)],
)
def test_clean_install_trains_promotes_and_predicts(
    repository, source, recipe, tmp_path, monkeypatch
):
    package = f"git+{repository.as_uri()}"
    if source == "wheel":
        run_command(
            repository, "uv", "build", "--out-dir", tmp_path
        )  # built from the source distribution
        (package,) = tmp_path.glob("*.whl")
    # The locked versions are in uv's cache; other versions would be a download of gigabytes.
    constraints = run_command(
        repository, "uv", "export", "--frozen", "--no-hashes", "--no-emit-project"
    ).stdout
    (tmp_path / "locked.txt").write_text(constraints)
    run_command(tmp_path, "uv", "venv", "--python", sys.executable, "env")
    run_command(tmp_path, "uv", "pip", "install", "--python", "env", "-c", "locked.txt", package)
    copy_bytecode(tmp_path / "env")
    monkeypatch.setenv("PATH", f"{tmp_path / 'env/bin'}{os.pathsep}{os.defpath}")
    for name in ("PYTHONPATH", "VIRTUAL_ENV", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)

    project_root = tmp_path / "project"
    assert str(tmp_path) in run_command(tmp_path, "python", "-c", "import vmmr; print(vmmr)").stdout
    run_command(tmp_path, "vmmr", "init", project_root)
    shrink_sample(project_root)
    with edit_params(project_root) as params:
        experiment = params["experiments"]["fusion"] if recipe == "quick" else {"recipe": recipe}
        params["experiments"] = {"fusion": experiment}
    run_command(project_root, "dvc", "repro")
    run_command(project_root, "vmmr", "promote", "fusion")
    (row,) = run_predict(project_root, next(project_root.glob("data/sample/dashcam/images/*")))
    assert row["simulated"] and row["label"]
    shutil.rmtree(tmp_path / "env")  # gigabytes, where uv cannot link to its cache
