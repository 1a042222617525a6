"""The expansion of class names into prompts, and the built-in text embeddings."""

import numpy as np
import pytest

from vmmr.core.config.recipes import DEFAULT_BACKBONE
from vmmr.core.taxonomy.catalogue import load_catalogue
from vmmr.core.taxonomy.parser import get_builtin_taxonomy
from vmmr.data.quality.unmatched_names import find_unknown_field
from vmmr.models.anchored.prompts import build_prompts
from vmmr.models.anchored.text_embeddings import list_builtin_sentences, load_builtin_embeddings
from vmmr.models.network.huggingface import embed_texts


def collect_first_sentences(name, *sibling_classes):
    prompts = build_prompts(name, frozenset(sibling_classes))
    return {sentences[0] for prompt in prompts for _, sentences in prompt.components}


def test_catalogue_names_are_unique_and_match_taxonomy():
    taxonomy = get_builtin_taxonomy()
    for make, entries in load_catalogue().items():
        assert len({entry.model for entry in entries}) == len(entries)
        for entry in entries:
            vehicle = taxonomy.parse_name(entry.model)
            assert (vehicle.make, vehicle.year, vehicle.type) == (make, "", "")
            assert not find_unknown_field(taxonomy, make, vehicle.model)
            for vehicle_type in entry.types:
                assert taxonomy.parse_type(vehicle_type) == vehicle_type


@pytest.mark.parametrize(
    ("name", "expected_sentence"),
    [
        ("VW", "a photo of a volkswagen golf."),
        ("vw_golf", "a photo of a volkswagen golf."),
        ("Audi TTS Coupe 2012", "a photo of a 2012 audi tts coupe."),
        ("Mitsubishi Montero", "a photo of a mitsubishi pajero."),
        ("car", "a photo of a suv."),
        ("rear", "the rear of a car."),
        ("background", "a photo of an empty road."),
        ("fire_engine", "a photo of a fire engine."),
    ],
)
def test_build_prompts_expands_class_name(name, expected_sentence):
    assert expected_sentence in collect_first_sentences(name)


def test_build_prompts_excludes_sibling_subtypes():
    assert "a photo of a suv." not in collect_first_sentences("car", "car", "SUV")


def test_builtin_embeddings_match_catalogue_and_backbone():
    groups = list_builtin_sentences()
    embeddings = load_builtin_embeddings()
    assert set(embeddings) == set(groups), "run `python -m vmmr.models.anchored.text_embeddings`"
    sampled_groups = groups[:: len(groups) // 6]
    expected_vectors = embed_texts(DEFAULT_BACKBONE, [list(group) for group in sampled_groups])
    for group, expected in zip(sampled_groups, expected_vectors, strict=True):
        assert np.dot(embeddings[group], expected) > 0.998
