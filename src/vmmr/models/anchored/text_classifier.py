"""Zero-shot classification of image features by their similarity to text embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from vmmr.core.bundle import BackboneMetadata
from vmmr.models.anchored.linear_probe import CHUNK_SIZE
from vmmr.models.anchored.prompts import NON_VEHICLE_SENTENCES, VEHICLE_SENTENCES, Prompt
from vmmr.models.anchored.text_embeddings import embed_prompts, embed_sentences

VEHICLE_LOGIT_MARGIN = 1.0  # rejecting a vehicle is a worse error than accepting a non-vehicle
# A class name is informative if it scores above chance on this fraction of the class's images.
MIN_INFORMATIVE_HIT_RATE = 0.2


@dataclass(frozen=True)
class TextClassifier:
    """A softmax over prompts, in which a class's probability is the sum over its prompts."""

    vectors: Tensor  # (P, D): the prompt embeddings, multiplied by the backbone's logit scale
    bias: Tensor  # (P,)
    prompt_to_class: Tensor  # (P,)
    temperature: Tensor  # scalar: divides the class logits
    vehicle_vectors: Tensor  # one row for each of `VEHICLE_SENTENCES`
    non_vehicle_vectors: Tensor  # one row for each of `NON_VEHICLE_SENTENCES`

    @classmethod
    def from_prompts(cls, backbone: BackboneMetadata, prompts_by_class: list[list[Prompt]]) -> Self:
        """Embed each class's prompts with the text encoder of `backbone`."""
        prompts = [prompt for class_prompts in prompts_by_class for prompt in class_prompts]
        prompt_counts = torch.tensor([len(class_prompts) for class_prompts in prompts_by_class])
        logit_scale = get_logit_scale(backbone)
        return cls(
            vectors=compute_text_vectors(backbone, prompts),
            bias=torch.tensor([prompt.bias for prompt in prompts]),
            prompt_to_class=torch.repeat_interleave(prompt_counts),
            temperature=torch.tensor(1.0),
            vehicle_vectors=logit_scale * embed_sentences(backbone.name, VEHICLE_SENTENCES),
            non_vehicle_vectors=logit_scale * embed_sentences(backbone.name, NON_VEHICLE_SENTENCES),
        )

    def compute_logits(self, features: Tensor, class_count: int) -> Tensor:
        """Return the class logits (N, C) for `features` of shape (N, D)."""
        probability_chunks = [
            sum_by_class(prompt_logits.softmax(dim=1), self.prompt_to_class, class_count)
            for prompt_logits in self._iterate_prompt_logits(features)
        ]
        return compute_clamped_log(torch.cat(probability_chunks)) / self.temperature

    def find_best_prompts(self, features: Tensor, class_indices: Tensor) -> Tensor:
        """Return the index (N,) of each image's best prompt within its class in `class_indices`."""
        best_prompts = []
        for prompt_logits, chunk_classes in zip(
            self._iterate_prompt_logits(features), class_indices.split(CHUNK_SIZE), strict=True
        ):
            is_excluded = self.prompt_to_class != chunk_classes[:, None]
            best_prompts.append(prompt_logits.masked_fill(is_excluded, -torch.inf).argmax(dim=1))
        return torch.cat(best_prompts)

    def compute_text_miss_rate(self, features: Tensor, class_index: int) -> Tensor:
        """Measure how uninformative a class's name is for `features` (N, D) of that class.

        Return a scalar from 0, if the class scores at least chance on `MIN_INFORMATIVE_HIT_RATE`
        of the images, to 1, if it does on none, as for a name such as `fleet-7`.
        """
        class_count = int(self.prompt_to_class.max()) + 1
        probabilities = self.compute_logits(features, class_count).softmax(dim=1)
        hit_rate = (probabilities[:, class_index] >= 1 / class_count).float().mean()
        return (1 - hit_rate / MIN_INFORMATIVE_HIT_RATE).clamp(min=0)

    def is_vehicle(self, features: Tensor) -> Tensor:
        """Return a mask (N,) of the `features` (N, D) whose images show a vehicle."""
        vehicle_logits = (features @ self.vehicle_vectors.T).logsumexp(1)
        non_vehicle_logits = (features @ self.non_vehicle_vectors.T).logsumexp(1)
        return vehicle_logits + VEHICLE_LOGIT_MARGIN > non_vehicle_logits

    def _iterate_prompt_logits(self, features: Tensor) -> Iterator[Tensor]:
        """Yield the prompt logits (N, P) in chunks of at most `CHUNK_SIZE` images."""
        for chunk in features.split(CHUNK_SIZE):
            yield torch.addmm(self.bias, chunk, self.vectors.T)


def compute_text_vectors(backbone: BackboneMetadata, prompts: list[Prompt]) -> Tensor:
    """Return vectors (P, D) whose dot products with image features are the backbone's logits."""
    return get_logit_scale(backbone) * embed_prompts(backbone.name, prompts)


def sum_by_class(probabilities: Tensor, column_to_class: Tensor, class_count: int) -> Tensor:
    """Sum the columns of `probabilities` (N, K) into (N, C), by `column_to_class` (K,)."""
    sums = probabilities.new_zeros(probabilities.shape[0], class_count)
    return sums.scatter_add(1, column_to_class.expand_as(probabilities), probabilities)


def compute_clamped_log(probabilities: Tensor) -> Tensor:
    """Return the logarithm of `probabilities`, clamped so that it is finite at zero."""
    return probabilities.clamp(min=1e-30).log()


def get_logit_scale(backbone: BackboneMetadata) -> float:
    """Return the factor from a cosine similarity to a logit."""
    assert backbone.tower, "only a vision-language backbone has a text encoder"
    return backbone.tower.logit_scale
