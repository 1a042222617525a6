"""Directory trees with more levels than the class."""

import pytest
from support.datasets import read_annotations
from support.images import create_empty_files

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import get_builtin_taxonomy
from vmmr.data.readers.directory_names import parse_directory_names


@pytest.mark.parametrize(
    ("path", "expected_fields"),
    [
        ("Audi/black", {"make": "Audi", "model": "", "colour": "black"}),
        ("Audi/A4/2012/silver", {"model": "Audi A4", "year": "2012", "colour": "grey"}),
        ("Audi/A4/test", {"model": "Audi A4", "split": "test"}),
        ("Audi/val/A4", {"model": "Audi A4", "split": "validation"}),
        ("red/Ford/Focus/rear", {"model": "Ford Focus", "colour": "red", "view": "rear"}),
        ("Ford/Focus/AB12 CDE", {"model": "Ford Focus", "plate": "ab12cde"}),
        ("Ford/car_017", {"model": "", "group": "Ford car_017"}),
        ("Peugeot/208/0001", {"model": "Peugeot 208", "group": "Peugeot 208 0001"}),
        ("Peugeot/2008", {"model": "Peugeot 2008", "year": ""}),
        ("Ford/Unlisted/day 2", {"model": "Ford Unlisted", "group": ""}),
        ("Land Rover/Range Rover/Evoque", {"model": "Land Rover Range Rover Evoque"}),
        ("camera 1/Ford Focus/images", {"name": "Ford Focus"}),
    ],
)
def test_each_level_sets_its_own_field(path, expected_fields):
    label = parse_directory_names(get_builtin_taxonomy(), path.split("/"))
    fields = vars(label.vehicle) | label._asdict()
    assert {name: fields[name] for name in expected_fields} == expected_fields


def test_system_directories_are_not_data(tmp_path):
    create_empty_files(tmp_path, "Audi/1.jpg", "Audi/@eaDir/1.jpg/THUMB.jpg", "#recycle/Ford/1.jpg")
    assert [annotation.path for annotation in read_annotations(tmp_path)] == ["Audi/1.jpg"]


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["train/images/1.jpg", "valid/images/2.jpg"], "not in class directories"),
        (["2024-05-01/1.jpg", "DCIM/100CANON/2.jpg"], "2024-05-01, DCIM do not name classes"),
        (["0/1.jpg", "1/2.jpg"], "--format folders"),
    ],
)
def test_tree_without_labels_is_refused(tmp_path, paths, cause):
    with pytest.raises(VmmrError, match=cause):
        read_annotations(create_empty_files(tmp_path, *paths))
