"""Translate a model's classes to the labels of a test set, which may be broader or respelled."""

from collections.abc import Iterable

from vmmr.core.constants import Level
from vmmr.core.taxonomy.normalisation import get_spelling_key
from vmmr.core.taxonomy.vehicle_types import BIG_VEHICLE, SUBTYPES, find_covering_classes


class LabelMatcher:
    """Matches a model's `classes` at `level` with the true `labels` of one dataset."""

    def __init__(self, level: Level, classes: Iterable[str], labels: Iterable[str]) -> None:
        classes, labels = set(classes), set(labels)
        self.subtypes = SUBTYPES if level == "type" else {}
        labels_by_key = {get_spelling_key(label): label for label in sorted(labels - classes)}
        # The broad types are always candidates, so that a pickup is no car in a set of only cars.
        broad_types = labels | ({"car"} if BIG_VEHICLE in labels else SUBTYPES.keys())

        def find_label(name: str) -> str:
            if name in labels:
                return name
            covering_types = find_covering_classes(name, broad_types) if level == "type" else []
            if covering_types and covering_types[0] in labels:
                return covering_types[0]
            return labels_by_key.get(get_spelling_key(name), name)

        self.labels_by_class = {name: find_label(name) for name in classes}
        # The labels that some prediction counts as correct for.
        self.known_labels = labels & {
            *self.labels_by_class.values(),
            *(label for label, subtypes in self.subtypes.items() if classes.intersection(subtypes)),
        }

    def translate_class(self, predicted_class: str, true_label: str) -> str:
        """Return `predicted_class` as a label of the dataset, or unchanged if it has none."""
        if predicted_class in self.subtypes.get(true_label, ()):
            return true_label
        return self.labels_by_class[predicted_class]
