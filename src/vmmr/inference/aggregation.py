"""Aggregate the scores of all the images of one tracked vehicle."""

from dataclasses import dataclass, field

import numpy as np

from vmmr.data.images import UnreadableImageError
from vmmr.inference.scores import ImageScores, Probabilities


@dataclass
class ScoreSums:
    """The sums of the scores of several images."""

    image_count: int = 0
    scene_count: int = 0
    # The catalogue's vehicles, its colours, then each model's classes.
    probabilities: list[Probabilities] = field(default_factory=list)

    def add_scores(self, scores: ImageScores) -> None:
        """Add the scores of one image."""
        vectors = [
            scores.vehicle_probabilities,
            scores.colour_probabilities,
            *scores.class_probabilities,
        ]
        totals = self.probabilities or map(np.zeros_like, vectors)
        self.probabilities = [total + vector for total, vector in zip(totals, vectors, strict=True)]
        self.image_count += 1
        self.scene_count += scores.is_scene


@dataclass
class TrackAggregator:
    """A running mean of the probabilities of a track's images.

    A product would treat near-identical frames as independent evidence and be overconfident.
    """

    image_count: int = 0  # includes the unreadable images
    unreadable_count: int = 0
    _last_error: UnreadableImageError | None = None
    _vehicle_sums: ScoreSums = field(default_factory=ScoreSums)
    _non_vehicle_sums: ScoreSums = field(default_factory=ScoreSums)

    def add_result(self, result: ImageScores | UnreadableImageError) -> None:
        """Add the scores of one image, or the error that prevented reading it."""
        self.image_count += 1
        if isinstance(result, UnreadableImageError):
            self.unreadable_count += 1
            self._last_error = result
        else:
            (self._vehicle_sums if result.is_vehicle else self._non_vehicle_sums).add_scores(result)

    def compute_scores(self) -> ImageScores | UnreadableImageError:
        """Return the track's mean scores, or the last error if no image was readable.

        `is_vehicle` is a majority vote in which a tie gives True. The images in the minority are
        excluded from the mean, and from the vote on `is_scene`, in which a tie gives False.
        """
        if self.unreadable_count == self.image_count:
            assert self._last_error
            return self._last_error
        is_vehicle = self._vehicle_sums.image_count >= self._non_vehicle_sums.image_count
        sums = self._vehicle_sums if is_vehicle else self._non_vehicle_sums
        vehicles, colours, *classes = (total / sums.image_count for total in sums.probabilities)
        is_scene = sums.scene_count > sums.image_count / 2
        return ImageScores(classes, vehicles, colours, is_vehicle, is_scene)
