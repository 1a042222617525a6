"""Zero-shot scores for every vehicle in the catalogue, for colours and for scenes."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from vmmr.core.bundle import BackboneMetadata
from vmmr.core.outputs import CatalogueLabels, CatalogueOutput
from vmmr.core.taxonomy.parser import VehicleLabel
from vmmr.models.anchored.prompts import COLOUR_SHADES, SCENE_SENTENCES, Prompt, build_prompts
from vmmr.models.anchored.text_classifier import compute_text_vectors, get_logit_scale, sum_by_class
from vmmr.models.anchored.text_embeddings import embed_sentences

# An image is a scene if the scene prompts exceed both of these logits by their margin.
SCENE_MARGIN_OVER_BEST_VEHICLE = 2.0
SCENE_MARGIN_OVER_GENERIC_VEHICLES = -1.0  # decides when the catalogue is a user's short list
MIN_SINGLE_SCENE_MARGIN = 1.0  # of the best scene prompt alone, over the best vehicle


@dataclass(frozen=True)
class CatalogueClassifier:
    """The text embeddings of a catalogue. A bundle stores them, so it needs no text encoder."""

    vehicle_vectors: Tensor  # (E, D), in float16
    vehicle_bias: Tensor  # (E,)
    shade_vectors: Tensor  # (S, D)
    shade_bias: Tensor  # (S,)
    shade_to_colour: Tensor  # (S,)
    scene_vectors: Tensor
    label_json: Tensor  # `labels` as UTF-8 bytes

    @classmethod
    def from_prompts(
        cls,
        backbone: BackboneMetadata,
        prompts: list[Prompt],
        prompt_classes: list[str] | None = None,
    ) -> Self:
        """Embed the vehicles' `prompts`. `prompt_classes` becomes `labels.vehicle_classes`."""
        colours = list(COLOUR_SHADES)
        shades = [prompt for colour in colours for prompt in build_prompts(colour)]
        vehicles = (prompt.vehicle for prompt in prompts)
        labels = {
            "vehicles": [[vehicle.make, vehicle.model, vehicle.type] for vehicle in vehicles],
            "colours": colours,
            "vehicle_classes": prompt_classes,
        }
        return cls(
            vehicle_vectors=compute_text_vectors(backbone, prompts).half(),
            vehicle_bias=torch.tensor([prompt.bias for prompt in prompts]),
            shade_vectors=compute_text_vectors(backbone, shades),
            shade_bias=torch.tensor([shade.bias for shade in shades]),
            shade_to_colour=torch.tensor([colours.index(shade.vehicle.colour) for shade in shades]),
            scene_vectors=get_logit_scale(backbone)
            * embed_sentences(backbone.name, SCENE_SENTENCES),
            label_json=torch.frombuffer(bytearray(json.dumps(labels).encode()), dtype=torch.uint8),
        )

    @cached_property
    def labels(self) -> CatalogueLabels:
        """The vehicles and the colours, in the order of the outputs."""
        values = json.loads(self.label_json.numpy().tobytes())
        vehicles = [
            VehicleLabel(make, model, type=vehicle_type)
            for make, model, vehicle_type in values["vehicles"]
        ]
        return CatalogueLabels(vehicles, values["colours"], values["vehicle_classes"])

    def compute_vehicle_logits(self, features: Tensor) -> Tensor:
        """Return the logits (N, E) of the catalogue's vehicles for `features` (N, D)."""
        return torch.addmm(self.vehicle_bias, features, self.vehicle_vectors.float().T)

    def classify_features(self, features: Tensor, generic_vectors: Tensor) -> CatalogueOutput:
        """Score `features` (N, D). `generic_vectors` embed prompts such as "a photo of a car"."""
        vehicle_logits = self.compute_vehicle_logits(features)
        shade_logits = torch.addmm(self.shade_bias, features, self.shade_vectors.T)
        colour_probabilities = sum_by_class(
            shade_logits.softmax(dim=1), self.shade_to_colour, len(self.labels.colours)
        )
        best_vehicle_logits = (vehicle_logits - self.vehicle_bias).amax(dim=1)
        scene_threshold = torch.maximum(
            best_vehicle_logits + SCENE_MARGIN_OVER_BEST_VEHICLE,
            (features @ generic_vectors.T).logsumexp(dim=1) + SCENE_MARGIN_OVER_GENERIC_VEHICLES,
        )
        scene_logits = features @ self.scene_vectors.T
        is_scene = scene_logits.logsumexp(dim=1) > scene_threshold
        # If all logits are similar, the number of scene prompts alone would exceed the margin.
        is_scene &= scene_logits.amax(dim=1) > best_vehicle_logits + MIN_SINGLE_SCENE_MARGIN
        return CatalogueOutput(
            vehicle_logits.softmax(dim=1).numpy(), colour_probabilities.numpy(), is_scene.numpy()
        )
