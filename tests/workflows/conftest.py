import pytest


@pytest.fixture
def new_project(cli, tmp_path, monkeypatch):
    """The root of a project from `vmmr init`, which becomes the working directory."""
    cli("init", "project")
    monkeypatch.chdir("project")
    return tmp_path / "project"
