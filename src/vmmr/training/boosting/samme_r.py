"""SAMME.R, the real-valued multi-class AdaBoost of Zhu et al. (2009)."""

from collections.abc import Iterator
from typing import override

import numpy as np

from vmmr.models.boosting.ensemble import Array, Learner, TreeLearner, compute_samme_logits
from vmmr.training.boosting.base import BoostedClassifier, Samples
from vmmr.training.boosting.trees import HistogramTreeBuilder
from vmmr.training.boosting.validation import validate_positive_number

MIN_LOG_WEIGHT = -60  # relative to the largest weight; prevents underflow
MAX_LOG_LOSS = 700  # prevents the reported loss from overflowing float64


class SammeRClassifier(BoostedClassifier):
    """Real-valued multi-class AdaBoost (SAMME.R).

    Each round fits a shallow Gini tree to the reweighted samples, and adds the centred logarithms
    of its class probabilities to the scores. Trees split each feature on at most 32 bins.

    Parameters
    ----------
    n_estimators : int, default=100
        The maximum number of boosting rounds, at least 1.
    max_depth : int, default=1
        The depth of each tree, from 1 (a stump) to 6.
    learning_rate : float, default=1.0
        The factor applied to the contribution of each round. Must be positive.
    smallest_probability : float, default=1e-3
        The lower bound on the class probabilities of a leaf, strictly between 0 and 1. If it is
        near zero, a single leaf without samples of a class outweighs all other rounds.
    early_stopping : bool, default=False
        Whether to hold out a random, stratified validation set for early stopping. Passing `X_val`
        and `y_val` to `fit` enables early stopping on those samples instead.
    validation_fraction : float, default=0.1
        The fraction of samples to hold out if `early_stopping` is True, strictly between 0 and 1.
    n_iter_no_change : int, default=30
        Early stopping ends training after this many rounds without improvement, and keeps the best
        round. Rounds are compared by validation accuracy, and then by validation loss.
    random_state : int, RandomState instance or None, default=None
        Controls the validation split of `early_stopping`. Fitting is otherwise deterministic.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    n_estimators_ : int
        The number of rounds that were kept.
    model_ : Ensemble
        The sum of the weak learners of those rounds.
    history_ : list of dict
        The metrics after every round that was run: ``train_loss`` (the exponential loss) and
        ``train_top1``, and with early stopping ``validation_loss`` (the cross-entropy) and
        ``validation_top1``.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the features seen during `fit`. Defined only if `X` has string column names.

    See Also
    --------
    GentleBoostClassifier : Multi-class GentleBoost with linear, kernel or tree weak learners.

    References
    ----------
    J. Zhu, H. Zou, S. Rosset and T. Hastie, "Multi-class AdaBoost", Statistics and Its Interface 2,
    2009.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from vmmr import SammeRClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> classifier = SammeRClassifier(max_depth=2).fit(X, y)
    >>> classifier.predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int = 1,
        learning_rate: float = 1.0,
        smallest_probability: float = 1e-3,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 30,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.smallest_probability = smallest_probability
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state

    @override
    def _validate_hyperparameters(self) -> None:
        super()._validate_hyperparameters()
        validate_positive_number("smallest_probability", self.smallest_probability, upper_bound=1)

    @override
    def _compute_logits(self, scores: Array) -> Array:
        return compute_samme_logits(scores)

    @override
    def _iterate_rounds(self, training: Samples) -> Iterator[tuple[Learner, Array, float]]:
        features, targets, sample_weight = training
        class_count = len(self.classes_)
        builder = HistogramTreeBuilder(features, sample_weight, self.max_depth)
        one_hot = targets[:, None] == np.arange(class_count)
        scores = np.zeros(one_hot.shape)
        weights = sample_weight / sample_weight.sum()
        while True:
            # A least-squares tree on one-hot targets is a Gini tree.
            weighted_targets = weights[:, None] * one_hot
            split_features, thresholds, probabilities = builder.build_trees(
                weights[:, None], weighted_targets[:, None]
            )
            log_probabilities = np.log(np.maximum(probabilities, self.smallest_probability))
            log_probabilities -= log_probabilities.mean(axis=2, keepdims=True)
            leaf_scores = self.learning_rate * (class_count - 1) * log_probabilities
            learner = TreeLearner(split_features, thresholds, leaf_scores)
            scores = scores + learner.compute_scores(features)

            # Because the scores sum to zero, this equals the product of all rounds' weight updates.
            exponents = -scores[one_hot] / (class_count - 1)
            max_exponent = exponents.max()
            weights = sample_weight * np.exp(np.maximum(exponents - max_exponent, MIN_LOG_WEIGHT))
            log_loss = np.log(weights.sum() / sample_weight.sum()) + max_exponent
            weights /= weights.sum()
            yield learner, scores, float(np.exp(min(log_loss, MAX_LOG_LOSS)))
