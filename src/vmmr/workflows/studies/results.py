"""Read the results of a study's experiments."""

from functools import cache, partial

import pandas as pd

from vmmr.core.project import Project
from vmmr.evaluation.results import require_scores
from vmmr.evaluation.significance import join_predictions


class StudyResults:
    """The scores and predictions of a project's experiments.

    `load_scores(experiment)` and `load_predictions(experiment)` read each file only once.
    """

    def __init__(self, project: Project) -> None:
        self.project = project
        self.load_scores = cache(partial(require_scores, project))
        # As in the paper, a study scores only the images whose class the model has.
        self.load_predictions = cache(
            lambda experiment: pd.read_parquet(project.get_predictions_file(experiment)).query(
                "known"
            )
        )

    def has_experiments(self, *experiments: str) -> bool:
        """Return whether all `experiments` are in `params.yaml`, where a user may delete any."""
        return all(experiment in self.project.params.experiments for experiment in experiments)

    def load_paired_predictions(
        self, first: str, second: str, in_domain: bool | None
    ) -> pd.DataFrame:
        """Return `join_predictions` for the experiments `first` and `second`.

        `in_domain` selects the images from the training sources of `first` (True), from the other
        datasets (False), or from all (None).
        """
        pairs = join_predictions(self.load_predictions(first), self.load_predictions(second))
        if in_domain is None:
            return pairs
        is_in_domain = pairs["source"].isin(self.load_scores(first)["sources"])
        return pairs[is_in_domain == in_domain]

    def compute_correctness(self, experiment: str, in_domain: bool) -> pd.DataFrame:
        """Return whether each prediction is correct, as an (images, seeds) table.

        The index is each image's `label`.
        """
        pairs = self.load_paired_predictions(experiment, experiment, in_domain)
        return pd.DataFrame(pairs["first_correct"].tolist(), index=pairs["label"])

    def compute_training_seconds(self, experiment: str) -> float:
        """Return the mean training time per seed, including that of its `weights_from` chain."""
        parent = self.project.params.weights_from.get(experiment)
        seconds = self.load_scores(experiment)["metrics"]["training_seconds"]
        return seconds + (self.compute_training_seconds(parent) if parent else 0)
