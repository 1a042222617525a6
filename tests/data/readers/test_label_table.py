import csv
import random
import re

import pytest
from support.datasets import read_annotations
from support.images import create_empty_files

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import VehicleLabel
from vmmr.data.readers.base import Annotation
from vmmr.data.readers.label_table import find_label_table

VALID_TABLE = """\
path,make,model,year,view,group,split
img/a.jpg,VW,Golf,2012,front,car1,train
img/b.jpg,Citroën,C3,2019,rear,car2,test
"""
GOLF = VehicleLabel("Volkswagen", "Volkswagen Golf", "2012", view="front")
C3 = VehicleLabel("Citroen", "Citroen C3", "2019", view="rear")
EXPECTED_ANNOTATIONS = [
    Annotation("img/a.jpg", "VW Golf", GOLF, "car1", "train"),
    Annotation("img/b.jpg", "Citroën C3", C3, "car2", "test"),
]
HEADER, *ROWS = VALID_TABLE.splitlines(keepends=True)
EQUIVALENT_TABLES = {
    "unchanged": VALID_TABLE,
    "byte-order mark": "\ufeff" + VALID_TABLE,
    "windows line ends": VALID_TABLE.replace("\n", "\r\n"),
    "old mac line ends": VALID_TABLE.replace("\n", "\r"),
    "semicolons": VALID_TABLE.replace(",", ";"),
    "tabs": VALID_TABLE.replace(",", "\t"),
    "excel's separator line": "sep=;\n" + VALID_TABLE.replace(",", ";"),
    "spaces around cells": VALID_TABLE.replace(",", " , "),
    "title above": "Cars, spring survey\n\n" + VALID_TABLE,
    "empty rows": VALID_TABLE.replace("\n", "\n\n  \n,,,,,,\n"),
    "empty last column": VALID_TABLE.replace("\n", ",\n"),
    "code fence": f"```csv\n{VALID_TABLE}```\n",
    "header in capitals": HEADER.upper() + "".join(ROWS),
    "other column names": VALID_TABLE.replace("path,make", "File Name,Brand"),
    "concatenated tables": HEADER + ROWS[0] + HEADER + ROWS[1],
    "duplicate row": VALID_TABLE + ROWS[0],
    "backslashes": VALID_TABLE.replace("img/", ".\\img\\"),
    "paths in another case": VALID_TABLE.replace("img/a.jpg", "IMG/A.JPG"),
    "keywords in another case": VALID_TABLE.replace("front,car1,train", "Front,Car1,Training"),
    "years as decimals": VALID_TABLE.replace("2012", "2012.0"),
    "decomposed accents": VALID_TABLE.replace("ë", "e\u0308"),
}


def read_table_text(directory, text, image_paths=("img/a.jpg", "img/b.jpg")):
    """Write `text` as the label table of a dataset of empty images, and read its annotations."""
    table = create_empty_files(directory, *image_paths) / "labels.csv"
    table.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_annotations(table)


@pytest.mark.parametrize("variant", EQUIVALENT_TABLES)
def test_label_table_accepts_formatting_variants(tmp_path, variant):
    assert read_table_text(tmp_path, EQUIVALENT_TABLES[variant]) == EXPECTED_ANNOTATIONS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header.*'path' column"),
        ("path,camera\nimg/a.jpg,red", "no header.*make, model"),
        ("path,make,Brand\n", "two make columns.*Brand.*Rename"),
        (VALID_TABLE.encode("cp1252"), "not UTF-8.*Save it as"),
        (VALID_TABLE.encode("utf-16"), "not UTF-8.*Save it as"),
        (VALID_TABLE.replace("test", "holdout"), "line 3.*'holdout'.*Use train"),
        (VALID_TABLE.replace("img/b.jpg", ""), "line 3 has no path.*Fill it in"),
        (VALID_TABLE.replace("Golf", "Golf, GTI"), "line 2.*'train'.*Put quotes"),
        (VALID_TABLE.replace("Golf", '"Golf'), "line 2 opens a quote. Close it"),
        (
            VALID_TABLE + ROWS[0].replace("Golf", "Polo"),
            "img/a.jpg twice on line 2 and line 4.*Remove",
        ),
        (
            VALID_TABLE + ROWS[0].replace("train", "test"),
            "img/a.jpg twice on line 2 and line 4.*Remove",
        ),
        *(
            (VALID_TABLE.replace("img/a.jpg", path), f"line 2: '{re.escape(path)}' must be.*inside")
            for path in ("/photos/a.jpg", "img/../../a.jpg", "C:/photos/a.jpg")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_label_table_error_names_file_cause_and_fix(tmp_path, text, message):
    with pytest.raises(VmmrError, match=rf"labels\.csv.*{message}"):
        read_table_text(tmp_path, text)


@pytest.mark.parametrize(
    ("make", "model"), [("Mazda", "3"), ("Fiat", "500"), ("Mazda", "NA"), ("Zeekr", "001")]
)
def test_label_table_keeps_numeric_and_na_model_names_as_text(tmp_path, make, model):
    annotation, _ = read_table_text(tmp_path, f"path,make,model\nimg/a.jpg,{make},{model}")
    assert annotation.vehicle == VehicleLabel(make, f"{make} {model}")


@pytest.mark.parametrize("placeholder", ["", "-", "?", "n/a", "#N/A", "NaN", "NULL"])
def test_label_table_treats_placeholder_as_empty(tmp_path, placeholder):
    text = "path,make,model,view,group,split\nimg/a.jpg,Audi,_,_,_,_\nimg/b.jpg,_,_,_,_,_"
    assert read_table_text(tmp_path, text.replace("_", placeholder)) == [
        Annotation("img/a.jpg", "Audi", VehicleLabel("Audi")),
        Annotation("img/b.jpg", error_message="no label in labels.csv"),
    ]


@pytest.mark.parametrize(
    ("columns", "cells", "name", "vehicle"),
    [
        ("label", "vw_golf", "vw_golf", VehicleLabel("Volkswagen", "Volkswagen Golf")),
        ("model", "VW Golf", "VW Golf", VehicleLabel("Volkswagen", "Volkswagen Golf")),
        ("class,model", "VW Golf,Golf", "VW Golf", VehicleLabel("Volkswagen", "Volkswagen Golf")),
        ("class,make,type", "17,Audi,Estate", "17", VehicleLabel("Audi", type="wagon")),
        ("type", "Lorry", "Lorry", VehicleLabel(type="truck")),
    ],
)
def test_label_table_accepts_any_label_column(tmp_path, columns, cells, name, vehicle):
    annotation, _ = read_table_text(tmp_path, f"path,{columns}\nimg/a.jpg,{cells}")
    assert annotation == Annotation("img/a.jpg", name, vehicle)


def test_label_table_reports_missing_and_unlisted_images(tmp_path):
    annotations = read_table_text(tmp_path, "path,make\nimg/a.jpg,Audi\nimg/missing.jpg,BMW")
    assert {annotation.path: annotation.error_message for annotation in annotations} == {
        "img/a.jpg": "",
        "img/b.jpg": "not in labels.csv",
        "img/missing.jpg": "in labels.csv, but there is no such image",
    }


@pytest.mark.parametrize("path", ["a.jpg", "img/a", "img/a.png"])
def test_label_table_suggests_but_does_not_use_image_with_same_stem(tmp_path, path):
    annotations = read_table_text(tmp_path, f"path,make\n{path},Audi")
    errors = {annotation.path: annotation.error_message for annotation in annotations}
    assert errors[path].endswith("Did you mean img/a.jpg?")
    assert errors["img/a.jpg"] == "not in labels.csv"


def test_label_table_matches_decomposed_unicode_filename(tmp_path):
    (annotation,) = read_table_text(
        tmp_path, "path,make\ncitroën.jpg,Citroen", image_paths=["citroe\u0308n.jpg"]
    )
    assert (annotation.path, annotation.error_message) == ("citroe\u0308n.jpg", "")


def test_find_label_table_ignores_case(tmp_path):
    assert find_label_table(create_empty_files(tmp_path, "other.csv")) is None
    assert find_label_table(create_empty_files(tmp_path, "Labels.CSV")) == tmp_path / "Labels.CSV"


def test_label_table_round_trips_random_csv_dialects(tmp_path):
    rng = random.Random(0)
    paths = ["a b.jpg", "c,d.jpg", "e;f/g.png", "é.jpg"]
    table = create_empty_files(tmp_path, *paths) / "labels.csv"

    def generate_text():
        characters = rng.choices("az09,;|\"'#é車\\", k=rng.randrange(6))
        return f"x{''.join(characters)}x"

    for _ in range(200):
        rows = [
            {
                "path": path,
                "class": generate_text(),
                "group": generate_text(),
                "note": generate_text(),
            }
            for path in paths
        ]
        with table.open("w", encoding=rng.choice(["utf-8", "utf-8-sig"]), newline="") as file:
            writer = csv.DictWriter(
                file,
                rng.sample(list(rows[0]), 4),
                delimiter=rng.choice(",;\t|"),
                quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
                lineterminator=rng.choice(["\n", "\r\n"]),
            )
            writer.writeheader()
            writer.writerows(rng.sample(rows, len(rows)))
        actual = [
            (annotation.path, annotation.name, annotation.group)
            for annotation in read_annotations(table)
        ]
        assert actual == [(row["path"], row["class"], row["group"]) for row in rows]
