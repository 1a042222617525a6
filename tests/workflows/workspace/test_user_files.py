"""vmmr deletes only what it made, and copies only what the user added."""

import json
import stat
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support.commands import run_command
from support.datasets import read_annotations, write_file
from support.images import write_colour_dataset, write_images

from vmmr.core.bundle import validate_bundle_destination
from vmmr.core.errors import VmmrError
from vmmr.core.utils.files import write_atomically
from vmmr.workflows.workspace.scaffold import OUTPUT_PATHS, load_project_templates


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    "path",
    ["data/sample/mine.txt", "reports/figures/mine.png", "build/lib.o", "reports/report.html"],
)
def test_init_rejects_files_that_a_stage_would_overwrite(cli, tmp_path, path):
    write_file(tmp_path / "project" / path, "mine")
    assert "the pipeline would overwrite it" in cli("init", "project", fails=True)
    assert [entry.name for entry in (tmp_path / "project").iterdir()] == [Path(path).parts[0]]


def test_init_checks_every_stage_output():
    stages = YAML(typ="safe").load(load_project_templates()["dvc.yaml"])["stages"].values()
    outputs = [
        entry if isinstance(entry, str) else next(iter(entry))
        for stage in stages
        for key in ("outs", "plots", "metrics")
        for entry in stage.get("do", stage).get(key, [])
    ]
    assert [path for path in outputs if not path.startswith(OUTPUT_PATHS)] == []


def test_init_rejects_tracked_data_directory(cli, tmp_path):
    write_file(tmp_path / "data/notes.txt", "mine")
    run_command(tmp_path, "git", "init")
    run_command(tmp_path, "git", "add", "data")
    assert "git tracks data/notes.txt" in cli("init", ".", fails=True)


def test_init_keeps_gitignore_in_another_encoding(cli, tmp_path):
    (tmp_path / ".gitignore").write_bytes("café\n".encode("cp1252"))
    cli("init", ".")
    cli("data", "add", "web", write_colour_dataset(tmp_path / "web", images_per_class=1))
    assert (tmp_path / ".gitignore").read_bytes().startswith(b"caf\xe9\n")


def test_data_remove_keeps_files_that_vmmr_did_not_copy(cli, new_project, tmp_path):
    raw_directory = new_project / "data/raw"
    cli("data", "add", "mine", write_colour_dataset(raw_directory / "mine", images_per_class=1))
    cli("data", "add", "edited", write_colour_dataset(tmp_path / "photos", images_per_class=1))
    write_images(raw_directory, "edited/Audi/new.png")
    cli("data", "remove", "mine")
    cli("data", "remove", "edited")
    assert "nfiles: 0" in (new_project / "data.dvc").read_text()  # so `dvc push` omits them
    run_command(new_project, "dvc", "checkout", "data.dvc")
    assert len(list(raw_directory.glob("*/*/*.png"))) == 7
    cli("data", "add", "mine", raw_directory / "mine")
    assert "nfiles: 3" in (new_project / "data.dvc").read_text()


def test_data_add_copies_only_listed_images_and_read_columns(cli, new_project, tmp_path):
    directory = write_images(tmp_path / "Pictures", "-1.png", "cars/2.png", "scans/passport.png")
    table = directory / "cars.csv"
    write_file(table, "Owner list\nFile;Brand;Owner\n-1.png;Audi;secret\ncars/2.png;=BMW;secret\n")
    for private_path in (table, directory / "cars/2.png"):
        private_path.chmod(0o600)
    (directory / "cars").chmod(0o700)
    cli("data", "add", "cars", table)

    copy = new_project / "data/raw/cars"
    assert {file.name for file in copy.rglob("*.png")} == {"-1.png", "2.png"}
    assert (copy / "labels.csv").read_text() == "path,make\n-1.png,Audi\ncars/2.png,=BMW\n"
    assert read_annotations(copy) == read_annotations(table)[:2]
    assert [get_mode(copy / path) for path in ("labels.csv", "cars/2.png", "cars")] == [
        0o600,
        0o600,
        0o700,
    ]
    assert get_mode(new_project / ".dvc/cache") == 0o700


def test_data_add_omits_images_outside_class_directories(cli, new_project, tmp_path):
    cli("data", "add", "web", write_images(tmp_path / "web", "Audi/1.png", "passport.png"))
    assert [file.name for file in new_project.glob("data/raw/**/*.png")] == ["1.png"]


@pytest.mark.parametrize("metadata", [None, {"name": "another tool"}, []])
def test_bundle_destination_rejects_other_weights(tmp_path, metadata):
    write_file(tmp_path / "weights.safetensors", "someone else's")
    if metadata is not None:
        write_file(tmp_path / "bundle.json", json.dumps(metadata))
    with pytest.raises(VmmrError, match="will not be overwritten"):
        validate_bundle_destination(tmp_path)


def test_interrupted_directory_replacement_keeps_old_version(tmp_path, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    write_file(tmp_path / "model/weights", "old")
    monkeypatch.setattr(Path, "replace", raise_interrupt)
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "model") as directory:
        write_file(directory / "weights", "new")
    assert (tmp_path / "model/weights").read_text() == "old"
