"""One consistent make, model, type and colour from the catalogue and from trained models."""

from types import SimpleNamespace

import numpy as np
import pytest

from vmmr.core.outputs import CatalogueLabels
from vmmr.core.taxonomy.parser import VehicleLabel
from vmmr.inference.attributes import AttributeResolver

VEHICLES = [
    VehicleLabel("Ford", "Ford Focus", type="hatchback"),
    VehicleLabel("Ford", "Ford Transit", type="van"),
    VehicleLabel("Renault", "Renault Master", type="van"),
    VehicleLabel("Toyota", "Toyota Coaster", type="bus"),
    VehicleLabel("Toyota", "Toyota HiAce", type="van"),
]
CATALOGUE = CatalogueLabels(VEHICLES, ["grey", "white"])
MAKES = ["Ford", "Renault", "Toyota"]
UNIFORM = [0.2] * 5


def resolve_attributes(vehicle_probabilities, catalogue=CATALOGUE, **probabilities_by_level):
    """Each keyword is a model's level, and its value maps the classes to their probabilities."""
    models = [
        SimpleNamespace(level=level.replace("_", "-"), classes=list(probabilities))
        for level, probabilities in probabilities_by_level.items()
    ]
    return AttributeResolver(catalogue, models).resolve_attributes(
        np.float32(vehicle_probabilities),
        np.float32([0.1, 0.9]),
        [np.array(list(values.values())) for values in probabilities_by_level.values()],
    )


def get_labels(attributes):
    return [value.label for value in attributes.values()]


def test_type_and_colour_are_confident_when_make_is_not():
    attributes = resolve_attributes(
        [0.01, 0.39, 0.3, 0, 0.3], make={"Ford": 0.4, "Renault": 0.3, "Toyota": 0.3}
    )
    assert get_labels(attributes) == ["Ford", "Ford Transit", "van", "white"]
    confidences = [value.confidence for value in attributes.values()]
    assert confidences == pytest.approx([0.4, 0.39, 0.99, 0.9])


def test_trained_make_overrides_catalogue_even_after_underflow():
    attributes = resolve_attributes([1, 0, 0, 0, 0], make={"Ford": 0.1, "Renault": 0.9})
    assert get_labels(attributes)[:3] == ["Renault", "Renault Master", "van"]


def test_make_outside_catalogue_has_type_but_no_model():
    attributes = resolve_attributes([0, 0.5, 0.5, 0, 0], make={"Ford": 0.1, "Vantor": 0.9})
    assert get_labels(attributes) == ["Vantor", None, "van", "white"]


def test_models_at_other_levels_supply_their_attributes():
    attributes = resolve_attributes(
        UNIFORM,
        make={"Ford": 0.2, "Toyota": 0.8},
        type={"bus": 0.7, "car": 0.3},
        colour={"teal": 0.6, "white": 0.4},
    )
    assert get_labels(attributes) == ["Toyota", "Toyota Coaster", "bus", "teal"]
    assert [attributes[name].confidence for name in ("make", "type", "colour")] == [0.8, 0.7, 0.6]


def test_model_agrees_with_make_when_their_classifiers_disagree():
    make = {"Ford": 0.9, "Toyota": 0.1}
    model = {"Ford Focus": 0.3, "Ford Transit": 0.1, "Toyota HiAce": 0.6}
    assert get_labels(resolve_attributes(UNIFORM, make=make, model=model))[:2] == [
        "Ford",
        "Ford Focus",
    ]
    assert get_labels(resolve_attributes(UNIFORM, model=model, make=make))[:2] == [
        "Toyota",
        "Toyota HiAce",
    ]


def test_model_is_none_if_make_has_no_vehicle_of_predicted_type():
    attributes = resolve_attributes(UNIFORM, make={"Renault": 1}, type={"bus": 0.9, "car": 0.1})
    assert get_labels(attributes)[:3] == ["Renault", None, "bus"]


def test_dataset_class_names_determine_make_and_model():
    attributes = resolve_attributes(
        UNIFORM, model_year={"Ford Focus 2010": 0.5, "Ford Focus 2012": 0.3, "Kia Rio 2012": 0.2}
    )
    assert attributes["model"] == ("Ford Focus", 0.8)


def test_closed_set_models_are_combined_without_catalogue():
    attributes = resolve_attributes(
        [], CatalogueLabels([], []), make={"Kia": 1.0}, type={"bus": 0.2, "car": 0.8}
    )
    assert get_labels(attributes) == ["Kia", None, "car", None]


def test_background_has_no_attributes():
    attributes = resolve_attributes(UNIFORM, make={"Ford": 1}, type={"background": 0.9, "car": 0.1})
    assert get_labels(attributes) == [None] * 4


def test_class_added_to_zero_shot_model_is_its_make():
    catalogue = CatalogueLabels(VEHICLES, [], [vehicle.make for vehicle in VEHICLES])
    makes = dict.fromkeys(MAKES, 0.1) | {"Vantor": 0.7}
    assert resolve_attributes(UNIFORM, catalogue, make=makes)["make"] == ("Vantor", 0.7)


@pytest.mark.parametrize("seed", range(30))
def test_attributes_are_consistent_for_random_probabilities(seed):
    rng = np.random.default_rng(seed)
    classes_by_level = {
        "make": MAKES,
        "model": [vehicle.model for vehicle in VEHICLES],
        "type": ["bus", "hatchback", "van"],
    }
    models = {}
    for level in rng.permutation(list(classes_by_level))[: rng.integers(1, 4)]:
        classes = classes_by_level[level]
        models[str(level)] = dict(zip(classes, rng.dirichlet([0.3] * len(classes)), strict=True))
    attributes = resolve_attributes(rng.dirichlet([0.3] * len(VEHICLES)), **models)
    main_level, main_probabilities = next(iter(models.items()))
    top_class = max(main_probabilities, key=main_probabilities.get)
    expected_confidence = pytest.approx(main_probabilities[top_class], abs=1e-5)
    assert attributes[main_level] == (top_class, expected_confidence)
    make, model, vehicle_type, _ = get_labels(attributes)
    if model and "type" not in models:
        assert VehicleLabel(make, model, type=vehicle_type) in VEHICLES
    if model:
        assert model.startswith(make)
        assert attributes["model"].confidence <= attributes["make"].confidence
