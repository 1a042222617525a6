"""Correcting labels with `corrections.csv`, suggestions and a user's taxonomy file."""

from pathlib import Path

import pytest
from support.images import build_scan

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import Taxonomy, get_builtin_taxonomy
from vmmr.data.corrections import apply_corrections
from vmmr.data.labels import get_labels
from vmmr.data.quality.unmatched_names import find_unmatched_names


def build_corrected_scan(directory, corrections_text):
    """Apply `corrections_text` to a scan of the images `0.jpg` to `2.jpg` in the source `web`."""
    file = directory / "corrections.csv"
    file.write_text(corrections_text, encoding="utf-8")
    scan = build_scan("Toyta Corola 2012", "Audi A4 2010", "Audi A4 2010")
    scan["path"] = "data/raw/web/" + scan["path"]
    return apply_corrections(scan, file, get_builtin_taxonomy(), {"web": Path("data/raw/web")})


def test_correction_by_name_keeps_original_name(tmp_path):
    text = "Source;Name;Class\nWEB;toyta_corola_2012;Toyota Corolla"
    row = build_corrected_scan(tmp_path, text).iloc[0]
    assert (row["make"], row["model"], row["corrected"]) == ("Toyota", "Toyota Corolla", True)
    assert row["name"] == "Toyta Corola 2012"


@pytest.mark.parametrize("path", ["1.jpg", "data\\raw\\web\\1.JPG"])
def test_correction_by_path_overrides_name_and_keeps_year(tmp_path, path):
    text = f"name,path,make,model\n,{path},BMW,\nAudi A4 2010,,Audi,A6"
    scan = build_corrected_scan(tmp_path, text)
    assert scan["make"].tolist()[1:] == ["BMW", "Audi"]
    assert get_labels(scan, "model-year").tolist()[1:] == ["", "Audi A6 2010"]


def test_skip_keyword_excludes_class(tmp_path):
    scan = build_corrected_scan(tmp_path, "name,class\nAudi A4 2010,Skip")
    assert (scan["problem"] != "").tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("row", "hint"),
    [("web,Audi A4 2001,BMW", "Did you mean 'Audi A4 2010'"), ("wbe,Audi A4 2010,BMW", "'web'")],
)
def test_unmatched_correction_logs_warning(tmp_path, capsys, row, hint):
    scan = build_corrected_scan(tmp_path, f"source,name,class\n{row}")
    assert not scan["corrected"].any()
    stderr = capsys.readouterr().err
    assert "line 2 matches no image" in stderr
    assert hint in stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("Audi A4 2010,BMW\nAudi A4 2010,Kia", "line 3 contradicts line 2"),
        ("Audi A4 2010,", "line 2 has no label"),
        (",BMW", "line 2 has no name or path"),
    ],
)
def test_contradictory_or_incomplete_correction_raises(tmp_path, rows, message):
    with pytest.raises(VmmrError, match=message):
        build_corrected_scan(tmp_path, f"name,class\n{rows}")


def test_unmatched_names_get_suggestions_without_merging():
    images = build_scan("Toyta Corolla", "Toyota Corola", "Golf", "Toyota Corolla", "bus")
    unmatched_names = find_unmatched_names(images, get_builtin_taxonomy())
    assert {entry["name"]: entry["suggestions"][0] for entry in unmatched_names} == {
        "Toyta Corolla": "Toyota Corolla",
        "Toyota Corola": "Toyota Corolla",
        "Golf": "Volkswagen Golf",
    }
    assert get_labels(images, "model").nunique() == 5


def test_user_taxonomy_extends_and_overrides_builtin(tmp_path):
    file = tmp_path / "names.toml"
    file.write_text(
        '[makes.Aldervane]\naliases = "AV"\nmodels = [["Serrin", "S??*"]]\n'
        '[makes.mitsubishi]\nmodels = [["Pajero", "Montero"]]',
        encoding="utf-8-sig",
    )
    expected_models = {
        "av_s20i_2012": "Aldervane Serrin",
        "Mitsubishi Montero": "Mitsubishi Pajero",
        "Mitsubishi Shogun": "Mitsubishi Pajero",
        "VW Golf": "Volkswagen Golf",
    }
    taxonomy = Taxonomy(file)
    assert {name: taxonomy.parse_name(name).model for name in expected_models} == expected_models


@pytest.mark.parametrize(
    ("text", "message"),
    [("[makes.Kia", "is not valid TOML"), ("[makes.Kia]\nalias = []", "Did you mean 'aliases'")],
)
def test_invalid_user_taxonomy_raises(tmp_path, text, message):
    (tmp_path / "names.toml").write_text(text)
    with pytest.raises(VmmrError, match=f"names.toml.*{message}"):
        Taxonomy(tmp_path / "names.toml")
