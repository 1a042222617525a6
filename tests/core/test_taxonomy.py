"""Parsing and normalisation of class names."""

import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vmmr.core.taxonomy import parser
from vmmr.core.taxonomy.catalogue import load_catalogue
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.taxonomy.parser import Taxonomy, VehicleLabel, get_builtin_taxonomy, parse_name

TAXONOMY = tomllib.loads(Path(parser.__file__).with_suffix(".toml").read_text(encoding="utf-8"))
MAKES = [*TAXONOMY["plain_makes"], *TAXONOMY["makes"], *load_catalogue()]
# The make, an alias without wildcards, and the canonical model name.
MODEL_ALIASES = [
    (make, alias, names[0])
    for make, entry in TAXONOMY["makes"].items()
    for names in entry.get("models", [])
    for alias in names
    if not {"?", "*"} & set(alias)
]
deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        ("Volkswagen Golf", ["VW Golf", "volkswagen_golf_2012", "Volkswagen Golf Hatchback 2012"]),
        ("Volkswagen Golf", ["2012 VW Golf", "2012-vw-golf", "volkswagen-golf-2012"]),
        ("Volkswagen Golf", ["VW Golf (2012)", "VW Golf 2012 Hatchback", "VW Golf 2012-2015"]),
        ("Mercedes-Benz C-Class", ["Merc C", "mercedes benz_c_2010", "Benz C Class Sedan"]),
        ("Mercedes-Benz GLK-Class", ["Merc GLK", "Mercedes-Benz GLK-Class SUV 2012"]),
        ("BMW 3 Series", ["BMW 3", "BMW 3 Series Wagon 2012", "bmw_3-series"]),
        ("BMW 3 Series", ["bmw_325i_2004", "BWM 3 Series GT", "宝马 3系(进口)"]),
        ("Mitsubishi Montero", ["Mitsubishi Pajero", "mitsubishi_montero_2001"]),
        ("Toyota Camry", ["toyota_camry_xle_2010", "Toyota Camry Hybrid LE"]),
        ("Lexus ES", ["lexus_es350_2010", "Lexus ES 300h", "Lexus ES hybrid"]),
        ("Ford F-150", ["ford_f150_2006", "Ford F-150 Regular Cab 2012"]),
        ("Dodge Ram", ["dodge_ram_2001", "Dodge Ram Pickup 3500 Crew Cab 2010"]),
        ("Mazda 3", ["Mazda 3", "mazda_mazda3_2010"]),
        ("Citroen C3", ["Citroën C3", "Citroe\u0308n C3", "CITROEN c3"]),
        ("Land Rover Range Rover", ["Range Rover", "landrover_range rover_2004"]),
        ("Land Rover Range Rover Evoque", ["RR Evoque", "Range Rover Evoque", "landrover_evoque"]),
    ],
)
def test_parse_name_unifies_model_spellings(model, names):
    assert {parse_name(name).model for name in names} == {model}


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("RR Evoque", "Land Rover"),
        ("RR Sport", "Land Rover"),
        ("RR Phantom", "Rolls-Royce"),
        ("RR Silver Shadow 1972", "Rolls-Royce"),
        ("RR Mystery", ""),
        ("RR", ""),
        ("Merc C", "Mercedes-Benz"),
        ("Merc Cougar", "Mercury"),
    ],
)
def test_parse_name_resolves_shared_alias_by_model(name, make):
    assert parse_name(name).make == make


@pytest.mark.parametrize(
    ("name", "model", "year", "body_style"),
    [
        ("Audi TTS Coupe 2012", "Audi TTS", "2012", "coupe"),
        ("AM General Hummer SUV 2000", "AM General Hummer", "2000", "suv"),
        ("Audi 2012", "", "2012", ""),
        ("audi_a4_1900", "Audi A4", "", ""),
        ("Peugeot 2008", "Peugeot 2008", "", ""),
        ("Peugeot 2008 SUV 2019", "Peugeot 2008", "2019", "suv"),
        ("Honda S 2000", "Honda S2000", "", ""),
        ("Alfa Romeo 2000 GTV", "Alfa Romeo 2000 GTV", "", ""),
        ("skoda fabia combi mk2", "Skoda Fabia", "Mk2", "wagon"),
        ("Citroen Traction Avant", "Citroen Traction Avant", "", ""),
        ("Mini Convertible", "Mini Convertible", "", ""),
        ("Suzuki Wagon R", "Suzuki Wagon R", "", ""),
    ],
)
def test_parse_name_separates_year_and_body_style_from_model(name, model, year, body_style):
    label = parse_name(name)
    assert (label.model, label.year, label.type) == (model, year, body_style)


@pytest.mark.parametrize(
    ("make", "model", "expected"),
    [
        ("BMW", "3", "BMW 3 Series"),
        ("Fiat", "500", "Fiat 500"),
        ("Mazda", "NA", "Mazda NA"),
        ("Alfa Romeo", "1900", "Alfa Romeo 1900"),
        ("Rover", "2000", "Rover 2000"),
        ("RR", "Evoque", "Land Rover Range Rover Evoque"),
        ("Mazda", "Mazda 3", "Mazda 3"),
        ("VW", "Volkswagen Golf", "Volkswagen Golf"),
        ("Land Rover", "Range Rover Autobiography", "Land Rover Range Rover Autobiography"),
        ("aldervane", "Aldervane serrin", "Aldervane Serrin"),
        ("红旗", "H9", "红旗 H9"),
        ("Audi", "", ""),
        ("", "Golf", ""),
    ],
)
def test_parse_fields_joins_make_and_model(make, model, expected):
    assert get_builtin_taxonomy().parse_fields(make, model).model == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Buses", VehicleLabel(type="bus")),
        ("pickup_truck", VehicleLabel(type="pickup")),
        ("BACK", VehicleLabel(view="rear")),
        ("Golf", VehicleLabel()),
        ("Fordson Major", VehicleLabel()),
        ("2012", VehicleLabel()),
        ("007", VehicleLabel()),
        ("", VehicleLabel()),
        ("-", VehicleLabel()),
    ],
)
def test_parse_name_without_make_returns_type_view_or_empty_label(name, expected):
    assert parse_name(name) == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("Saloon", "sedan"), ("Fire_Engine", "fire engine")]
)
def test_parse_type_resolves_aliases_and_keeps_unknown_types(name, expected):
    assert get_builtin_taxonomy().parse_type(name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Front Left", "front-left"),
        ("back_left", "rear-left"),
        ("Rear view", "rear"),
        ("Drone", "drone"),
    ],
)
def test_parse_view_resolves_aliases_and_keeps_unknown_views(name, expected):
    assert get_builtin_taxonomy().parse_view(name) == expected


@pytest.mark.parametrize(
    ("first_name", "second_name"), [("Ka", "Ka+"), ("ホンダ", "ホンタ"), ("奥迪", "宝马")]
)
def test_normalise_name_keeps_distinct_names_distinct(first_name, second_name):
    assert normalise_name(first_name) != normalise_name(second_name)


def test_parse_name_resolves_every_builtin_alias():
    for make in MAKES:
        for alias in (make, *TAXONOMY["makes"].get(make, {}).get("aliases", [])):
            assert parse_name(alias).make == make
    for make, alias, model in MODEL_ALIASES:
        assert parse_name(f"{make} {alias}") == VehicleLabel(make, f"{make} {model}")


@deterministic
@given(
    model_alias=st.sampled_from(MODEL_ALIASES),
    body_style=st.sampled_from(["", *TAXONOMY["body_styles"]]),
    year=st.integers(1950, 2030).map(str),
    template=st.sampled_from(["{0} {1} {2}", "{0} {2} {1}", "{2} {0} {1}"]),
    separator=st.sampled_from([" ", "_", "  ", "-"]),
    convert_case=st.sampled_from([str, str.lower, str.upper]),
)
def test_parse_name_ignores_case_separators_and_year_position(
    model_alias, body_style, year, template, separator, convert_case
):
    make, alias, model = model_alias
    words = template.format(f"{make} {alias}", body_style, year).split()
    name = convert_case(separator.join(words))
    assert parse_name(name) == VehicleLabel(make, f"{make} {model}", year, body_style)


@deterministic
@given(make=st.sampled_from(["", "RR", *MAKES]), text=st.text(max_size=20))
def test_parser_returns_consistent_label_for_arbitrary_text(make, text):
    label_from_name = parse_name(f"{make} {text}")
    label_from_fields = get_builtin_taxonomy().parse_fields(make, text)
    assert label_from_name.make in ("", *MAKES)
    for label in (label_from_name, label_from_fields):
        assert not label.model or label.model.startswith(f"{label.make} ")


@pytest.mark.parametrize(
    ("name", "model", "year"),
    [
        ("奥迪A4-2014款", "Audi A4", "2014"),
        ("宝马X3", "BMW X3", ""),
        ("一汽大众-高尔夫-2013款", "Volkswagen Golf", "2013"),
        ("FordFocus_2012", "Ford Focus", "2012"),
        ("Ford Motor Company Focus", "Ford Focus", ""),
        ("toyoto yaris", "Toyota Yaris", ""),
        ("Fordson", "", ""),
    ],
)
def test_parse_name_without_separator_or_with_company_name(name, model, year):
    label = Taxonomy().parse_name(name)
    assert (label.model, label.year) == (model, year)


def test_make_field_may_be_company_name():
    assert Taxonomy().parse_fields("Toyota Motor Corp.", "Yaris").model == "Toyota Yaris"
