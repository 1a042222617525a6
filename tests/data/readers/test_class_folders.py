import pytest
from support.datasets import read_annotations
from support.images import create_empty_files

from vmmr.core.errors import VmmrError
from vmmr.data.discovery import find_images, list_images
from vmmr.data.readers.base import Annotation


@pytest.mark.parametrize(
    ("path", "name", "model", "split"),
    [
        ("VW Golf/1.jpg", "VW Golf", "Volkswagen Golf", ""),
        ("VW Golf/day 2/1.jpg", "VW Golf", "Volkswagen Golf", ""),
        ("Audi/A4/2012/1.jpg", "Audi A4 2012", "Audi A4", ""),
        ("RR/Phantom/1.jpg", "RR Phantom", "Rolls-Royce Phantom", ""),
        ("Citroe\u0308n C3/1.jpg", "Citroën C3", "Citroen C3", ""),
        ("tractors/red/1.jpg", "tractors", "", ""),
        ("Train/VW Golf/1.jpg", "VW Golf", "Volkswagen Golf", "train"),
        ("val/Audi/A4/1.jpg", "Audi A4", "Audi A4", "validation"),
        ("Audi/test/1.jpg", "Audi", "", "test"),
        ("download/train/VW Golf/1.jpg", "VW Golf", "Volkswagen Golf", "train"),
        ("testing/bus/1.jpg", "bus", "", "test"),
    ],
)
def test_class_folders_give_class_and_split(tmp_path, path, name, model, split):
    (annotation,) = read_annotations(create_empty_files(tmp_path, path))
    assert annotation.path == path
    assert annotation.name == name
    assert annotation.vehicle.model == model
    assert annotation.split == split


def test_class_folders_reject_mixed_split_and_class_directories(tmp_path):
    message = r"split directories \('train'\) and other directories \('Audi'\). Move"
    with pytest.raises(VmmrError, match=message):
        read_annotations(create_empty_files(tmp_path, "train/BMW/1.jpg", "Audi/1.jpg"))


@pytest.mark.parametrize("path", ["loose.jpg", "test/loose.jpg"])
def test_class_folders_report_image_outside_class_directory(tmp_path, path):
    annotations = read_annotations(create_empty_files(tmp_path, path, "train/Audi/1.jpg"))
    assert [annotation for annotation in annotations if annotation.error_message] == [
        Annotation(path, error_message="not in a class directory", is_unlisted=True)
    ]


def test_class_folders_group_images_by_advert_title(tmp_path):
    filenames = [
        "Clean_Civic_00101_aaaaaaaaaaa_600x450.jpg",
        "Clean_Civic_00Q0Q_bbbbbbbbbb_1200x900.jpg",
        "IMG_2012_0001.jpg",
        "Rusty Civic_00101_aaaaaaaaaaa_600x450.jpg",
    ]
    create_empty_files(tmp_path / "honda_civic_1998", *filenames)
    groups = [annotation.group for annotation in read_annotations(tmp_path)]
    assert groups == ["Clean_Civic", "Clean_Civic", "", "Rusty Civic"]


def test_find_images_sorts_paths_and_skips_hidden_and_non_image_files(tmp_path):
    image_paths = ["a/1.JPG", "a/2.heic", "b/1.png"]
    ignored_paths = ["a/._1.JPG", "a/Thumbs.db", ".cache/1.jpg", "__MACOSX/a/1.jpg"]
    create_empty_files(tmp_path, *reversed(image_paths), *ignored_paths)
    assert list(find_images(tmp_path)) == image_paths


def test_find_images_follows_symlinks_without_cycles(tmp_path):
    create_empty_files(tmp_path, "elsewhere/1.jpg", "data/Audi/1.jpg")
    (tmp_path / "data/BMW").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/Audi/up").symlink_to(tmp_path / "data")
    assert list(find_images(tmp_path / "data")) == ["Audi/1.jpg", "BMW/1.jpg"]


def test_list_images_accepts_file_or_directory(tmp_path):
    create_empty_files(tmp_path, "a/1.jpg", "upload")
    assert list_images(tmp_path) == [tmp_path / "a/1.jpg"]
    assert list_images(tmp_path / "upload") == [tmp_path / "upload"]


@pytest.mark.parametrize(
    ("name", "message"), [("missing", "does not exist"), ("a", "contains no images")]
)
def test_list_images_rejects_path_without_images(tmp_path, name, message):
    with pytest.raises(VmmrError, match=f"{name} {message}"):
        list_images(create_empty_files(tmp_path, "a/notes.txt") / name)
