"""Expand class names into text prompts for the zero-shot classifier.

The sentences are the keys of `text_embeddings.npz`. After changing one, regenerate that file as
`text_embeddings.py` describes.
"""

import math
import re
from dataclasses import dataclass
from functools import cache

from vmmr.core.constants import BACKGROUND
from vmmr.core.taxonomy.catalogue import CatalogueEntry, load_catalogue
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.taxonomy.parser import YEAR_PATTERN, VehicleLabel, parse_name
from vmmr.core.taxonomy.vehicle_types import SUBTYPES

type SentenceGroup = tuple[str, ...]  # paraphrases whose embeddings are averaged

RARE_MODEL_BIAS = -1.0  # added to the logit of a model that the catalogue marks as rare
# Weights in a vehicle model's embedding. The make stabilises models that the backbone barely knows.
MAKE_WEIGHT = 0.2
TYPE_WEIGHT = 0.15

TYPE_NOUNS = {"wagon": "station wagon", "pickup": "pickup truck"}

# The two sides of the vehicle / non-vehicle decision.
VEHICLE_SENTENCES = [
    (template.format(noun),)
    for noun in ("car", "suv", "van", "pickup truck", "truck", "bus", "motorcycle")
    for template in (
        "a photo of a {}.",
        "a blurry photo of a {}.",
        "the back of a {}.",
        "a {} seen from above.",
    )
]
NON_VEHICLE_SUBJECTS = (
    "an empty road", "asphalt", "a lane marking", "a guardrail", "a road sign", "a traffic light",
    "the sky", "trees", "grass", "a building", "a wall", "a bridge", "an empty parking space",
    "a landscape", "a person", "a face", "a dog", "a cat", "an animal", "food", "furniture",
    "a room", "a plant", "a document", "a screenshot", "a texture", "a plain colour", "noise",
    "a boat", "an airplane", "a train", "a bicycle", "an object",
)  # fmt: skip
NON_VEHICLE_SENTENCES = [
    (template.format(subject),)
    for subject in NON_VEHICLE_SUBJECTS
    for template in ("a photo of {}.", "a blurry photo of {}.")
]
# Views of several vehicles, which the classifier cannot describe with one label.
SCENE_SUBJECTS = (
    "a street with many parked cars", "a street lined with parked cars", "traffic on a road",
    "several cars on a highway", "a traffic jam", "a parking lot full of cars",
    "a busy intersection", "a street scene", "a dashcam view of the road ahead",
    "a traffic camera view of a highway", "an aerial view of a parking lot",
    "a residential street", "a row of cars", "many vehicles",
)  # fmt: skip
SCENE_SENTENCES = [(f"a photo of {subject}.",) for subject in SCENE_SUBJECTS]

COLOUR_SHADES = {
    "black": ("black", "jet black", "glossy black"),
    "blue": ("blue", "dark blue", "light blue", "navy blue", "greyish blue"),
    "brown": ("brown", "beige"),
    "green": ("green", "dark green"),
    "grey": (
        "grey", "silver", "dark grey", "light grey", "metallic silver", "metallic grey",
        "charcoal grey",
    ),
    "orange": ("orange", "burnt orange", "copper"),
    "purple": ("purple",),
    "red": ("red", "dark red", "maroon"),
    "white": ("white", "pure white", "pearl white"),
    "yellow": ("yellow",),
}  # fmt: skip
COLOUR_TEMPLATES = (
    "a photo of a {} car.",
    "a {} vehicle.",
    "the back of a {} car.",
    "a {} car seen from above.",
    "a {} van.",
)
COLOUR_BIASES = {"white": -1.5}  # without it, the backbone calls silver vehicles white


@dataclass(frozen=True)
class Prompt:
    """One row of the text classifier. Its embedding is the weighted sum of its components'."""

    vehicle: VehicleLabel
    components: tuple[tuple[float, SentenceGroup], ...]  # (weight, sentences) pairs
    bias: float = 0.0  # added to its logit


def build_class_prompts(classes: list[str]) -> list[list[Prompt]]:
    """Return the prompts of each of `classes`."""
    sibling_classes = frozenset(classes)
    return [build_prompts(name, sibling_classes) for name in classes]


def build_catalogue_prompts() -> list[Prompt]:
    """Return one prompt for each model and type in the catalogue."""
    return [prompt for make in load_catalogue() for prompt in build_prompts(make)]


def build_prompts(name: str, sibling_classes: frozenset[str] = frozenset()) -> list[Prompt]:
    """Return the prompts of the class `name`.

    A make expands to its catalogue models. A broad type, such as `car`, expands to those of its
    subtypes that are not in `sibling_classes`.
    """
    vehicle = parse_name(name)
    if vehicle.model:
        return _build_model_prompts(name, vehicle)
    if vehicle.make in load_catalogue():
        return [
            prompt
            for entry in load_catalogue()[vehicle.make]
            for prompt in _build_entry_prompts(entry, RARE_MODEL_BIAS * float(entry.is_rare))
        ]
    if vehicle.type == BACKGROUND:
        return [Prompt(vehicle, ((1.0, sentences),)) for sentences in NON_VEHICLE_SENTENCES]
    if vehicle.type:
        sibling_types = {parse_name(sibling).type for sibling in sibling_classes} - {vehicle.type}
        return [
            Prompt(vehicle, ((1.0, _build_type_sentences(subtype)),))
            for subtype in SUBTYPES.get(vehicle.type, [vehicle.type])
            if subtype not in sibling_types
        ]
    if vehicle.view:
        view = vehicle.view.replace("-", " ")
        sentences = (f"the {view} of a car.", f"a car, {view} view.")
        return [Prompt(vehicle, ((1.0, sentences),))]
    if name in COLOUR_SHADES:
        return _build_colour_prompts(name)
    return [build_plain_prompt(name)]


def build_plain_prompt(name: str) -> Prompt:
    """Return one prompt for `name` as it is written, without catalogue expansion."""
    return Prompt(parse_name(name), ((1.0, _build_name_sentences(name)),))


def _build_model_prompts(name: str, vehicle: VehicleLabel) -> list[Prompt]:
    """Use the catalogue's prompts, unless `name` is more specific: a trim, a cab or a year."""
    model_key = normalise_name(vehicle.model.removeprefix(vehicle.make))
    if not vehicle.year and normalise_name(name).endswith(model_key):
        entries = [
            entry
            for entry in load_catalogue().get(vehicle.make, [])
            if _parse_canonical_model(entry) == vehicle.model
        ]
        if entries:
            # Divide the model's prior among its aliases, so that having several is no advantage.
            bias = -math.log(len(entries))
            return [prompt for entry in entries for prompt in _build_entry_prompts(entry, bias)]
    return [build_plain_prompt(name)]


@cache
def _parse_canonical_model(entry: CatalogueEntry) -> str:
    """Resolve aliases: a model has one entry per market name, such as Pajero and Montero."""
    return parse_name(entry.model).model


def _build_entry_prompts(entry: CatalogueEntry, bias: float) -> list[Prompt]:
    """Return one prompt per body type of `entry`, dividing its prior among them."""
    bias -= math.log(len(entry.types))
    return [
        Prompt(
            VehicleLabel(entry.make, _parse_canonical_model(entry), type=vehicle_type),
            components=(
                (1 - MAKE_WEIGHT, _build_name_sentences(entry.model)),
                (MAKE_WEIGHT, _build_name_sentences(entry.make)),
                (TYPE_WEIGHT, _build_type_sentences(vehicle_type)),
            ),
            bias=bias,
        )
        for vehicle_type in entry.types
    ]


def _build_colour_prompts(colour: str) -> list[Prompt]:
    """Return one prompt per shade of `colour`, dividing its prior among them."""
    shades = COLOUR_SHADES[colour]
    bias = COLOUR_BIASES.get(colour, 0.0) - math.log(len(shades))
    sentence_groups = (
        tuple(template.format(shade) for template in COLOUR_TEMPLATES) for shade in shades
    )
    return [Prompt(VehicleLabel(colour=colour), ((1.0, group),), bias) for group in sentence_groups]


def _build_name_sentences(name: str) -> SentenceGroup:
    words = re.split(r"[\s_]+", name.lower().strip())  # SigLIP 2 was trained on lower-case text
    if len(words) > 2 and YEAR_PATTERN.fullmatch(words[-1]):
        words.insert(0, words.pop())  # adverts and captions put the year first
    subject = " ".join(words)
    return f"a photo of a {subject}.", f"used {subject} for sale"


def _build_type_sentences(vehicle_type: str) -> SentenceGroup:
    return (f"a photo of a {TYPE_NOUNS.get(vehicle_type, vehicle_type)}.",)
