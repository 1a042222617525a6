"""Deriving labels at each level from class names."""

import json

import pytest
from support.datasets import write_file
from support.images import build_scan, write_images

from vmmr.data.labels import count_classes, find_unrecognised_rows, get_labels

NAMES = ["VW Golf", "volkswagen_golf_2012", "Audi A4 Sedan", "Audi", "bus", "rear", "hay_cart"]


@pytest.mark.parametrize(
    ("level", "expected_labels"),
    [
        ("make", ["Volkswagen", "Volkswagen", "Audi", "Audi", "", "", "Hay Cart"]),
        ("model", ["Volkswagen Golf", "Volkswagen Golf", "Audi A4", "", "", "", "Hay Cart"]),
        ("type", ["", "", "sedan", "", "bus", "", "Hay Cart"]),
        ("view", ["", "", "", "", "", "rear", "Hay Cart"]),
        ("class", NAMES),
    ],
)
def test_get_labels_returns_field_for_level(level, expected_labels):
    assert get_labels(build_scan(*NAMES), level).tolist() == expected_labels


def test_get_labels_merges_spellings_regardless_of_row_order():
    names = ["mazda_zx7", "Mazda ZX-7", "MAZDA ZX 7"]  # a model that is not in the taxonomy
    for ordered_names in (names, names[::-1]):
        assert get_labels(build_scan(*ordered_names), "model").tolist() == ["Mazda ZX 7"] * 3


def test_get_labels_uses_preferred_spellings():
    images = build_scan("mazda_cx7", "Audi A4")
    labels = get_labels(images, "model", preferred_spellings=["Mazda CX-7", "Kia Rio"])
    assert labels.tolist() == ["Mazda CX-7", "Audi A4"]


def test_get_labels_keeps_names_without_letters_distinct():
    assert get_labels(build_scan("🚗", "🚌", "bus"), "make").tolist() == ["🚗", "🚌", ""]


def test_find_unrecognised_rows_excludes_makes_types_and_views():
    images = build_scan(*NAMES)
    assert images.loc[find_unrecognised_rows(images), "class"].tolist() == ["hay_cart"]


def test_count_classes_sorts_by_label_and_skips_unlabelled_rows():
    counts = count_classes(build_scan(*NAMES), "model")
    assert list(counts.items()) == [("Audi A4", 1), ("Hay Cart", 1), ("Volkswagen Golf", 2)]


def test_view_alias_of_project_is_not_a_make(cli, tmp_path):
    cli("init", ".")
    write_file(tmp_path / "taxonomy/names.toml", '[views]\nfront = ["vorne"]\n')
    write_images(tmp_path / "photos", "vorne/1.jpg", "rear/2.jpg")
    classes = json.loads(cli("data", "inspect", "photos", "--json"))["classes"]
    assert (classes["make"], classes["view"]) == ({}, {"front": 1, "rear": 1})
