"""Selecting the shared classes, by the number of sources or from a preset."""

import tomllib

import pandas as pd
import pytest
from support.images import build_scan

from vmmr.core.config.params import FusionConfig
from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import get_builtin_taxonomy, parse_name
from vmmr.core.taxonomy.presets import Preset, get_preset_file, load_builtin_presets, load_preset
from vmmr.data.fusion import select_shared_classes
from vmmr.data.fusion_import import format_preset, read_fusion_file

NAMES_BY_SOURCE = {
    "web": ["Volkswagen Golf Hatchback 2012", "Ford Focus Sedan 2007", "Audi A4", "Audi A6"],
    "adverts": ["volkswagen_golf_2012", "ford_f150_2006", "mazda_cx7_2010", "kia_rio_2009"],
    "frontal": ["VW Golf", "Ford Fiesta", "Mazda CX7"],
}


def create_manifest(external_names=(), **names_by_source):
    """Create one row per class name. `external_names` belong to the external dataset `road`."""
    scans = [build_scan(*names, source=source) for source, names in names_by_source.items()]
    if external_names:
        scans.append(build_scan(*external_names, source="road", split="external"))
    return pd.concat(scans, ignore_index=True)


@pytest.mark.parametrize(
    ("config", "expected_classes"),
    [
        (FusionConfig(), ["Ford", "Mazda", "Volkswagen"]),
        (FusionConfig(min_sources=1), ["Audi", "Ford", "Kia", "Mazda", "Volkswagen"]),
        (FusionConfig(min_sources=3), ["Ford", "Volkswagen"]),
        (FusionConfig(level="model"), ["Mazda CX-7", "Volkswagen Golf"]),
    ],
)
def test_shared_classes_follow_level_and_min_sources(config, expected_classes):
    _, classes = select_shared_classes(create_manifest(**NAMES_BY_SOURCE), config)
    assert classes == expected_classes


def test_shared_classes_include_every_class_of_single_source():
    _, classes = select_shared_classes(create_manifest(web=NAMES_BY_SOURCE["web"]), FusionConfig())
    assert classes == ["Audi", "Ford", "Volkswagen"]


def test_shared_classes_ignore_external_dataset():
    manifest = create_manifest(external_names=["Audi A4", "Mazda CX-7"], **NAMES_BY_SOURCE)
    images, classes = select_shared_classes(manifest, FusionConfig(level="model"))
    assert classes == ["Mazda CX-7", "Volkswagen Golf"]
    assert images.loc[images["source"] == "road", "label"].tolist() == ["Audi A4", "Mazda CX-7"]


def test_shared_classes_exclude_empty_label():
    names = ["Audi", "BMW", "bus"]
    manifest = create_manifest(web=names, adverts=names)
    images, classes = select_shared_classes(manifest, FusionConfig())
    assert classes == ["Audi", "BMW"]
    assert images["label"].tolist() == ["Audi", "BMW", ""] * 2


@pytest.mark.parametrize(
    ("advert_names", "expected_summary", "expected_examples"),
    [
        (["Kia", "Fiat"], "No class is shared by 2", "adverts: Fiat, Kia"),
        (["Kia", "Audi"], "Only one class (Audi) is shared by 2", "adverts: Audi, Kia"),
        (["bus", "car"], "No class is shared by 2", "adverts: no labels at this level"),
    ],
)
def test_too_few_shared_classes_error_lists_labels_by_source(
    advert_names, expected_summary, expected_examples
):
    manifest = create_manifest(
        external_names=["Audi", "BMW"], web=["Audi", "BMW"], adverts=advert_names
    )
    with pytest.raises(VmmrError) as error:
        select_shared_classes(manifest, FusionConfig())
    message = str(error.value)
    assert expected_summary in message
    assert expected_examples in message
    assert "web: Audi, BMW" in message
    assert "lower fusion.min_sources" in message


def test_builtin_presets_have_published_sizes_and_canonical_names():
    presets = load_builtin_presets()
    makes = presets["fusion-makers"].classes
    models = presets["fusion-models"].classes
    assert len(set(makes)) == 27
    assert len(set(models)) == 75
    assert [parse_name(name).make for name in makes] == makes
    assert [parse_name(name).model for name in models] == models


def test_preset_determines_classes_and_members(tmp_path):
    names = ["Audi TTS coupe", "bmw_325i_2004", "Mitsubishi Pajero", "Audi A3 sedan", "Kia Rio"]
    preset = load_preset("fusion-models", tmp_path, "")
    images, classes = select_shared_classes(create_manifest(web=names), FusionConfig(), preset)
    assert classes == ["Audi TT", "BMW 3 Series", "Mitsubishi Montero"]
    assert images["label"].isin(classes).tolist() == [True, True, True, False, False]


def test_load_preset_rejects_unknown_name(tmp_path):
    with pytest.raises(VmmrError, match="Did you mean 'fusion-makers'"):
        load_preset("fusion-makes", tmp_path, "")


def test_imported_preset_overrides_builtin(tmp_path):
    file = tmp_path / "FusionModels.txt"
    file.write_text(
        "              Fusion  Compcars  VMMR-db  Frontal-103\r\n"
        "Kia Rio       0       00,02     11       0019,0020\r\n"
        "BMW series 3  1       01        22,23    0072\r\n"
    )
    compcars_models = ["Kia Rio sedan", "BMW 3 Series", "Kia K2", "BMW 3 Series coupe"]
    name, preset = read_fusion_file(file, get_builtin_taxonomy(), compcars_models)
    get_preset_file(tmp_path, name).write_text(format_preset(preset, file.name), encoding="utf-8")

    manifest = create_manifest(web=compcars_models)
    loaded_preset = load_preset(name, tmp_path, "")
    images, classes = select_shared_classes(manifest, FusionConfig(), loaded_preset)
    assert classes == ["BMW 3 Series", "Kia Rio"]
    assert images["label"].tolist()[:3] == ["Kia Rio", "BMW 3 Series", "Kia Rio"]
    assert images["label"][3] not in classes


def test_format_preset_writes_credit_and_one_class_per_line():
    preset = Preset(
        level="model",
        classes=["Citroën C4", "Kia Rio"],
        members={"Kia Rio": ['Kia "K2"']},
        left_out=["Kia Rio sedan"],
    )
    text = format_preset(preset, "Fusion\nModels.txt")
    assert text.startswith('# Imported from "Fusion\\nModels.txt" (Corrales Sánchez et al., 2021).')
    assert 'classes = [\n    "Citroën C4",\n    "Kia Rio",\n]\n' in text
    assert tomllib.loads(text) == preset.model_dump()
