"""Combine the catalogue and trained models into one make, model, type and colour per vehicle.

The catalogue gives a probability to each entry: a vehicle model in one body type. Each trained
model then rescales those, so that the entries of each of its classes add up to its own probability
for that class. An attribute's confidence is the total of the entries that have its value.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vmmr.core.bundle import BundleMetadata
from vmmr.core.constants import ATTRIBUTES, BACKGROUND, Attribute
from vmmr.core.outputs import CatalogueLabels
from vmmr.core.taxonomy.normalisation import get_spelling_key
from vmmr.core.taxonomy.parser import VehicleLabel, parse_name
from vmmr.core.taxonomy.vehicle_types import find_covering_classes
from vmmr.inference.scores import Probabilities

type Indices = NDArray[np.intp]

# The share of its probability that an entry keeps when a model rules it out. A later model that
# favours the entry's class can then still rank the entries within that class.
RESIDUAL_WEIGHT = 1e-9
MIN_PROBABILITY = 1e-40  # replaces a float32 probability that underflowed to 0
# A model is applied after, and so overrides, those at earlier levels.
LEVEL_ORDER = ("type", "model", "make")
MODEL_LEVELS = ("model", "model-year", "class")  # the levels whose label can name a vehicle model


class AttributeValue(NamedTuple):
    """One attribute of a vehicle. Both fields are None if it cannot be determined."""

    label: str | None = None
    confidence: float | None = None


type Attributes = dict[Attribute, AttributeValue]

NO_ATTRIBUTES: Attributes = dict.fromkeys(ATTRIBUTES, AttributeValue())


@dataclass(frozen=True)
class ClassEntries:
    """The P pairs of a model's class and an entry that is compatible with it."""

    class_indices: Indices  # (P,)
    entry_indices: Indices  # (P,)

    @classmethod
    def from_lists(cls, entries_by_class: list[list[int]]) -> Self:
        """Flatten the entry indices of each class."""
        return cls(
            np.repeat(np.arange(len(entries_by_class)), list(map(len, entries_by_class))),
            np.array([index for indices in entries_by_class for index in indices], np.intp),
        )

    def rescale_entries(
        self, entry_probabilities: Probabilities, class_probabilities: Probabilities
    ) -> Probabilities:
        """Divide each of `class_probabilities` (C,) among its entries, and return the totals (E,).

        A class without entries, such as `ambulance`, is divided among all of them.
        """
        weights = entry_probabilities[self.entry_indices]
        class_totals = np.bincount(self.class_indices, weights, len(class_probabilities))
        shares = (
            weights / class_totals[self.class_indices] * class_probabilities[self.class_indices]
        )
        unmatched_total = class_probabilities[class_totals == 0].sum() + RESIDUAL_WEIGHT
        totals = np.bincount(self.entry_indices, shares, len(entry_probabilities))
        return totals + unmatched_total * entry_probabilities

    def get_entries(self, class_index: int) -> Indices:
        """Return the indices of the entries that are compatible with one class."""
        return self.entry_indices[self.class_indices == class_index]


class AttributeResolver:
    """Derives consistent attributes from a catalogue and from `models`, of distinct levels.

    The attributes always agree with the most probable class of the first model.
    """

    def __init__(self, catalogue: CatalogueLabels, models: Sequence[BundleMetadata]) -> None:
        self.models = models
        self.colours = catalogue.colours
        self.model_indices = {model.level: index for index, model in enumerate(models)}
        self.entries = list(catalogue.vehicles)
        self.catalogue_size = len(self.entries)

        classes_by_model = [self._describe_classes(model) for model in models]
        # A zero-shot model lists the entries of its classes, except those that were added later.
        listed_entries: dict[int, list[int]] = defaultdict(list)
        class_indices = {label: index for index, label in enumerate(models[0].classes)}
        for entry_index, label in enumerate(catalogue.vehicle_classes or ()):
            listed_entries[class_indices[label]].append(entry_index)
            classes_by_model[0][class_indices[label]] = VehicleLabel()
        for classes in classes_by_model:
            self._add_missing_entries(classes)
        entries_by_model = [self._match_entries(classes) for classes in classes_by_model]
        for class_index, entry_indices in listed_entries.items():
            entries_by_model[0][class_index] = entry_indices
        self.class_entries = list(map(ClassEntries.from_lists, entries_by_model))

        # By attribute: its distinct values, and the index of each entry's value among them.
        self.values: dict[str, NDArray[np.str_]] = {}
        self.value_indices: dict[str, Indices] = {}
        for attribute in LEVEL_ORDER:
            self.values[attribute], self.value_indices[attribute] = np.unique(
                [entry.get_label(attribute) for entry in self.entries] or [""], return_inverse=True
            )
        self.application_order = [
            self.model_indices[level] for level in LEVEL_ORDER if level in self.model_indices
        ]
        if models[0].level != "type":  # the make and the model are more specific than a type
            self.application_order = [*filter(None, self.application_order), 0]

    def resolve_attributes(
        self,
        vehicle_probabilities: Probabilities,
        colour_probabilities: Probabilities,
        class_probabilities: Sequence[Probabilities],
    ) -> Attributes:
        """Return one vehicle's attributes from the catalogue's and each model's probabilities."""
        attributes = dict(NO_ATTRIBUTES)
        if self.colours:
            attributes["colour"] = _select_top_value(self.colours, colour_probabilities)
        for attribute in ("type", "colour"):
            if attribute in self.model_indices:
                index = self.model_indices[attribute]
                classes = self.models[index].classes
                attributes[attribute] = _select_top_value(classes, class_probabilities[index])
        top_class = _select_top_value(self.models[0].classes, class_probabilities[0])
        if BACKGROUND in (top_class.label, attributes["type"].label):
            return NO_ATTRIBUTES
        if self.entries:
            probabilities = self._compute_entry_probabilities(vehicle_probabilities)
            for index in self.application_order:
                probabilities = self.class_entries[index].rescale_entries(
                    probabilities, class_probabilities[index]
                )
            attributes |= self._select_entry(probabilities, class_probabilities)
        return attributes

    def _compute_entry_probabilities(self, vehicle_probabilities: Probabilities) -> Probabilities:
        """Extend the catalogue's probabilities to the added entries, which follow their type's."""
        probabilities = np.maximum(vehicle_probabilities, MIN_PROBABILITY, dtype=np.float64)
        type_indices = self.value_indices["type"]
        type_totals = np.bincount(
            type_indices[: self.catalogue_size], probabilities, len(self.values["type"])
        )
        added = RESIDUAL_WEIGHT * type_totals[type_indices[self.catalogue_size :]] + MIN_PROBABILITY
        probabilities = np.concatenate([probabilities, added])
        return probabilities / probabilities.sum()

    def _select_entry(
        self, probabilities: Probabilities, class_probabilities: Sequence[Probabilities]
    ) -> Attributes:
        """Return the attributes of the best entry that fits the models' top classes.

        A type model's result is kept, unless the main model's label is a vehicle of another type.
        """
        # By attribute: the confidence of each entry's value.
        confidences = {
            attribute: np.bincount(indices, probabilities)[indices]
            for attribute, indices in self.value_indices.items()
        }
        candidates = self.class_entries[0].get_entries(int(class_probabilities[0].argmax()))
        if not len(candidates):
            candidates = np.arange(len(self.entries))
        make_indices = self.value_indices["make"][candidates]
        best_make = make_indices[confidences["make"][candidates].argmax()]
        candidates = candidates[make_indices == best_make]

        attributes: tuple[Attribute, ...] = ("make", "model", "type")
        if (index := self.model_indices.get("type")) is not None:
            top_type = int(class_probabilities[index].argmax())
            is_compatible = np.isin(candidates, self.class_entries[index].get_entries(top_type))
            if is_compatible.any():
                candidates = candidates[is_compatible]
                attributes = ("make", "model")
            elif self.models[0].level not in MODEL_LEVELS:  # no model of this make has that type
                attributes = ("make",)
        best = candidates[(confidences["model"] * confidences["type"])[candidates].argmax()]
        return {
            attribute: AttributeValue(label, _round_confidence(confidences[attribute][best]))
            for attribute in attributes
            if (label := self.entries[best].get_label(attribute))
        }

    def _describe_classes(self, model: BundleMetadata) -> list[VehicleLabel]:
        """Return what each class of `model` says about a vehicle."""
        match model.level:
            case "make":
                return [VehicleLabel(make=label) for label in model.classes]
            case "model":
                return [VehicleLabel(self._find_make(label), label) for label in model.classes]
            case "type":
                return [VehicleLabel(type=label) for label in model.classes]
            case "type-view":
                return [VehicleLabel(type=label.rpartition(" ")[0]) for label in model.classes]
            case "class" | "model-year":
                return [parse_name(label) for label in model.classes]
            case _:
                return [VehicleLabel()] * len(model.classes)

    def _find_make(self, model_label: str) -> str:
        """Return the make that `model_label` starts with: a built-in one, or a trained one."""
        index = self.model_indices.get("make")
        trained_makes = [] if index is None else self.models[index].classes
        matches = (make for make in trained_makes if model_label.startswith(f"{make} "))
        return parse_name(model_label).make or next(matches, "")

    def _add_missing_entries(self, classes: list[VehicleLabel]) -> None:
        """Add entries for the makes and models of `classes` that the catalogue lacks."""
        types = sorted({entry.type for entry in self.entries[: self.catalogue_size]}) or [""]
        known_keys = {key for entry in self.entries for key in _list_name_keys(entry)}
        for vehicle in classes:
            if (keys := _list_name_keys(vehicle)) and keys[0] not in known_keys:
                known_keys.add(keys[0])
                self.entries += [
                    VehicleLabel(vehicle.make, vehicle.model, type=vehicle_type)
                    for vehicle_type in ([vehicle.type] if vehicle.type else types)
                ]

    def _match_entries(self, classes: list[VehicleLabel]) -> list[list[int]]:
        """List each class's entries: those of its model, or else of its make, or else its type."""
        class_types = {vehicle.type for vehicle in classes if not _list_name_keys(vehicle)} - {""}
        indices_by_name = defaultdict(list)
        indices_by_type = defaultdict(list)
        for index, entry in enumerate(self.entries):
            for key in _list_name_keys(entry):
                indices_by_name[key].append(index)
            types = find_covering_classes(entry.type, class_types) if entry.type else class_types
            for vehicle_type in types:
                indices_by_type[vehicle_type].append(index)

        def find_entries(vehicle: VehicleLabel) -> list[int]:
            if not (keys := _list_name_keys(vehicle)):
                return indices_by_type[vehicle.type]
            indices = indices_by_name[keys[0]]
            return [
                index for index in indices if self.entries[index].type == vehicle.type
            ] or indices

        return [find_entries(vehicle) for vehicle in classes]


def _list_name_keys(vehicle: VehicleLabel) -> list[tuple[str, str]]:
    """Return lookup keys for the model and the make of `vehicle`, as far as it has them."""
    names = {"model": vehicle.model, "make": vehicle.make}
    return [(level, get_spelling_key(name)) for level, name in names.items() if name]


def _select_top_value(labels: Sequence[str], probabilities: Probabilities) -> AttributeValue:
    index = int(probabilities.argmax())
    return AttributeValue(labels[index], _round_confidence(probabilities[index]))


def _round_confidence(probability: float) -> float:
    return min(round(float(probability), 6), 1.0)
