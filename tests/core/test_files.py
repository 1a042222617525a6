"""Atomic writes, JSON and CSV output, and digests."""

import csv
import math

import pytest

from vmmr.core.utils.files import (
    compute_digest,
    read_json,
    write_atomically,
    write_csv,
    write_json,
    write_text,
)


def read_tree(directory):
    """Return the text of each file under `directory`, by relative path."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return {file.relative_to(directory).as_posix(): file.read_text() for file in files}


def test_write_atomically_keeps_old_file_until_success(tmp_path):
    destination = tmp_path / "missing/parents/a.txt"
    write_text(destination, "old")
    with write_atomically(destination) as temporary_file:
        temporary_file.write_text("new")
        assert destination.read_text() == "old"
    assert destination.read_text() == "new"
    assert list(destination.parent.iterdir()) == [destination]


def test_write_atomically_replaces_whole_directory(tmp_path):
    write_text(tmp_path / "model/old.txt", "old")
    with write_atomically(tmp_path / "model") as temporary_directory:
        write_text(temporary_directory / "new.txt", "new")
    assert read_tree(tmp_path) == {"model/new.txt": "new"}


@pytest.mark.parametrize("error_class", [OSError, KeyboardInterrupt])
def test_write_atomically_keeps_old_output_and_cleans_up_on_error(tmp_path, error_class):
    write_text(tmp_path / "model/a.txt", "old")
    with pytest.raises(error_class), write_atomically(tmp_path / "model") as temporary_directory:
        write_text(temporary_directory / "a.txt", "partial")
        raise error_class
    assert read_tree(tmp_path) == {"model/a.txt": "old"}
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]


def test_write_text_uses_default_permissions(tmp_path):
    write_text(tmp_path / "atomic", "")
    (tmp_path / "reference").touch()
    assert (tmp_path / "atomic").stat().st_mode == (tmp_path / "reference").stat().st_mode


def test_write_json_round_trips_unescaped_utf8(tmp_path):
    write_json(tmp_path / "a.json", {"Citroën": None})
    assert (tmp_path / "a.json").read_bytes() == '{\n  "Citroën": null\n}\n'.encode()
    assert read_json(tmp_path / "a.json") == {"Citroën": None}


def test_write_json_rejects_nan(tmp_path):
    with pytest.raises(ValueError, match="not JSON compliant"):
        write_json(tmp_path / "a.json", {"top1": math.nan})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("Citroën", "Citroën"),
        ('a, "b"\nc', 'a, "b"\nc'),
        ("F-150", "F-150"),
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1+1", "'-1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (-0.5, "-0.5"),
    ],
)
def test_write_csv_escapes_only_formulas(tmp_path, cell, expected):
    write_csv(tmp_path / "a.csv", ["name", "n"], [(cell, 1)])
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as stream:
        assert list(csv.reader(stream)) == [["name", "n"], [expected, "1"]]


def test_digest_depends_on_order_and_boundaries_of_parts():
    inputs = [[b"a", b"bc"], [b"ab", b"c"], [b"bc", b"a"], [b"abc"], [b"abc", b""]]
    assert len({compute_digest(parts) for parts in inputs}) == len(inputs)
    assert compute_digest(iter([b"a", b"bc"])) == compute_digest([b"a", b"bc"])
