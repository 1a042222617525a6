"""Scanning a dataset into a table."""

import hashlib
import os
import sys
from pathlib import Path

import pytest
from support.datasets import scan_path
from support.images import create_empty_files, write_image, write_images

from vmmr.core.errors import VmmrError
from vmmr.data.images import SIMULATED_COMMENT
from vmmr.data.scan import MAX_LOGGED_ERRORS, filter_skipped_rows, filter_valid_rows, prefix_paths


def test_scan_row_has_labels_and_hash(tmp_path):
    file = write_image(tmp_path / "test/Audi TTS Coupe 2012/1.jpg")
    sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
    scan = prefix_paths(Path("data/web"), scan_path(tmp_path, "web"))
    (row,) = filter_valid_rows(scan).to_dict("records")
    assert row == {
        "source": "web",
        "path": "data/web/test/Audi TTS Coupe 2012/1.jpg",
        "box": "",
        "class": "Audi TTS Coupe 2012",
        "make": "Audi",
        "model": "Audi TTS",
        "year": "2012",
        "type": "coupe",
        "view": "",
        "colour": "",
        "group": sha256,
        "group_reason": "",
        "plate": "",
        "split": "test",
        "sha256": sha256,
        "simulated": False,
    }


def test_scan_prefers_label_table_to_directory_names(tmp_path):
    write_images(tmp_path, "Audi/1.jpg")
    (tmp_path / "labels.csv").write_text("path,make,group\nAudi/1.jpg,BMW,7")
    assert scan_path(tmp_path)[["make", "group"]].to_numpy().tolist() == [["BMW", "7"]]


def test_scan_groups_identical_files(tmp_path):
    for path, seed in {"Audi/1.jpg": 1, "Audi/2.jpg": 2, "BMW/copy.jpg": 1}.items():
        write_image(tmp_path / path, seed)
    first_group, second_group, copy_group = scan_path(tmp_path)["group"]
    assert first_group == copy_group != second_group


def test_scan_flags_simulated_images(tmp_path):
    write_image(tmp_path / "Audi/1.jpg")
    write_image(tmp_path / "Audi/2.jpg", comment=SIMULATED_COMMENT)
    assert scan_path(tmp_path)["simulated"].tolist() == [False, True]


def test_scan_skips_and_logs_unreadable_images(tmp_path, capsys):
    valid_file = write_image(tmp_path / "Audi/valid.jpg", size=(64, 64))
    (tmp_path / "Audi/truncated.jpg").write_bytes(valid_file.read_bytes()[:-500])
    (tmp_path / "Audi/link.jpg").symlink_to(tmp_path / "missing.jpg")
    create_empty_files(tmp_path, "Audi/empty.jpg")
    scan = scan_path(tmp_path, "web")

    expected_errors = {
        "Audi/empty.jpg": "empty",
        "Audi/link.jpg": "No such",
        "Audi/truncated.jpg": "corrupt",
    }
    assert filter_valid_rows(scan)["path"].tolist() == ["Audi/valid.jpg"]
    assert filter_skipped_rows(scan)["path"].tolist() == list(expected_errors)
    output = capsys.readouterr()
    for path, message in expected_errors.items():
        assert f"{path}: {message}" in output.err
    assert "Skipped 3 of 4 images in web." in output.err
    assert not output.out


def test_scan_limits_logged_errors_but_keeps_all_rows(tmp_path, capsys):
    write_images(tmp_path, "Audi/valid.jpg")
    create_empty_files(tmp_path, *(f"Audi/{index}.jpg" for index in range(25)))
    assert len(filter_skipped_rows(scan_path(tmp_path, "web"))) == 25
    stderr = capsys.readouterr().err
    assert stderr.count(".jpg: empty") == MAX_LOGGED_ERRORS
    assert "Skipped 25 of 26 images in web; `vmmr data inspect --json` lists them all" in stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows non-Unicode file names")
def test_scan_skips_non_unicode_filename(tmp_path):
    write_images(tmp_path, "Audi/valid.jpg", os.fsdecode(b"Audi/caf\xe9.jpg"))
    (row,) = filter_skipped_rows(scan_path(tmp_path)).itertuples()
    assert row.path == "Audi/caf?.jpg"
    assert row.problem == "its name is not valid Unicode: rename it"


@pytest.mark.parametrize("paths", [[], ["Audi/notes.txt"], ["Audi/empty.jpg"], ["unlabelled.jpg"]])
def test_scan_rejects_dataset_without_valid_image(tmp_path, paths):
    create_empty_files(tmp_path, *paths)
    with pytest.raises(
        VmmrError, match=r"is empty: it has no readable, labelled image|has no labels"
    ):
        scan_path(tmp_path)


@pytest.mark.parametrize("name", ["missing", "images.zip"])
def test_scan_rejects_non_directory_path(tmp_path, name):
    create_empty_files(tmp_path, "images.zip")
    with pytest.raises(VmmrError, match=f"{name} is not a directory"):
        scan_path(tmp_path / name)
