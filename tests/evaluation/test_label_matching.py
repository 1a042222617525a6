"""Translation of a model's classes to the labels of a test set."""

import pytest

from vmmr.evaluation.label_matching import LabelMatcher

BUILTIN_TYPES = ["bus", "pickup", "sedan", "suv", "truck", "van"]


@pytest.mark.parametrize(
    ("labels", "true_label", "correct_classes"),
    [
        (["bus", "car", "truck"], "car", {"sedan", "suv", "van"}),
        (["bus", "car", "truck"], "truck", {"pickup", "truck"}),
        (["car"], "car", {"sedan", "suv", "van"}),
        (["truck"], "truck", {"pickup", "truck"}),
        (["car", "van"], "car", {"sedan", "suv"}),
        (["car", "sedan"], "car", {"sedan", "suv", "van"}),
        (["car", "sedan"], "sedan", {"sedan"}),
        (["big-vehicle", "car"], "big-vehicle", {"bus", "pickup", "truck"}),
        (["car", "motorcycle"], "motorcycle", set()),
    ],
)
def test_specific_type_is_correct_for_broader_label(labels, true_label, correct_classes):
    matcher = LabelMatcher("type", BUILTIN_TYPES, labels)
    assert correct_classes == {
        name for name in BUILTIN_TYPES if matcher.translate_class(name, true_label) == true_label
    }
    assert (true_label in matcher.known_labels) == bool(correct_classes)


def test_broad_type_is_wrong_for_specific_label():
    matcher = LabelMatcher("type", ["bus", "car"], ["sedan"])
    assert matcher.translate_class("car", "sedan") == "car"
    assert not matcher.known_labels


def test_other_spelling_is_matched():
    matcher = LabelMatcher("make", ["Audi", "Mercedes-Benz"], ["Kia", "mercedes benz"])
    assert matcher.translate_class("Mercedes-Benz", "Kia") == "mercedes benz"
    assert matcher.known_labels == {"mercedes benz"}
