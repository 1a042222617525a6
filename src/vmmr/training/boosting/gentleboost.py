"""GentleBoost.C: Newton steps on the multi-class coherence loss of Zhang et al. (2014)."""

from collections.abc import Callable, Iterator
from typing import override

import numpy as np

from vmmr.models.boosting.ensemble import (
    MIN_LOG_VALUE,
    Array,
    Learner,
    RbfFeatureMap,
    TreeLearner,
    compute_gentleboost_logits,
)
from vmmr.training.boosting.base import BoostedClassifier, Samples
from vmmr.training.boosting.kernel_landmarks import fit_rbf_feature_map
from vmmr.training.boosting.ridge import WeightedRidge
from vmmr.training.boosting.trees import HistogramTreeBuilder
from vmmr.training.boosting.validation import validate_choice, validate_positive_number

WEAK_LEARNERS = ("linear", "kernel", "stump", "tree")
SOLVERS = ("cg", "exact")
MAX_WORKING_RESPONSE = 4  # in absolute value, as a multiple of the temperature
# Backtracking line search: a step is halved until it does not increase the loss, or is dropped.
STEP_SIZES = (*(0.5**exponent for exponent in range(20)), 0.0)
DEFAULT_LINEAR_RIDGE_PER_FEATURE = 3.0
DEFAULT_KERNEL_RIDGE = 20.0


class GentleBoostClassifier(BoostedClassifier):
    """Multi-class GentleBoost (GentleBoost.C).

    Each round takes a Newton step on the coherence loss, by fitting one weighted least-squares
    weak learner per class. A step that would increase the training loss is halved until it does
    not.

    Parameters
    ----------
    n_estimators : int, default=15
        The maximum number of boosting rounds, at least 1.
    weak_learner : {"linear", "kernel", "stump", "tree"}, default="linear"
        The regressor that each round fits.

        - "linear": ridge regression on all features.
        - "kernel": ridge regression on the Gaussian kernel between a sample and landmarks, which
          k-means selects within each class.
        - "stump": a regression tree of depth 1.
        - "tree": a regression tree of depth `max_depth`.
    max_depth : int, default=3
        The depth of each tree, from 1 to 6. Used only if `weak_learner` is "tree".
    ridge : float or None, default=None
        The positive L2 penalty of the "linear" and "kernel" learners, in units of the mean variance
        of their inputs. None means ``3 * n_features`` for "linear", and 20 for "kernel".
    solver : {"cg", "exact"}, default="cg"
        The solver of the "linear" and "kernel" learners. "cg" takes up to six preconditioned
        conjugate-gradient steps for all classes together. "exact" solves the normal equations of
        each class by Cholesky decomposition.
    temperature : float, default=1.0
        The temperature of the coherence loss. Must be positive.
    learning_rate : float, default=1.0
        The factor applied to the contribution of each round. Must be positive.
    early_stopping : bool, default=False
        Whether to hold out a random, stratified validation set for early stopping. Passing `X_val`
        and `y_val` to `fit` enables early stopping on those samples instead.
    validation_fraction : float, default=0.1
        The fraction of samples to hold out if `early_stopping` is True, strictly between 0 and 1.
    n_iter_no_change : int, default=5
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
        The metrics after every round that was run: ``train_loss`` (the coherence loss) and
        ``train_top1``, and with early stopping ``validation_loss`` (the cross-entropy) and
        ``validation_top1``.
    n_features_in_ : int
        The number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the features seen during `fit`. Defined only if `X` has string column names.

    See Also
    --------
    SammeRClassifier : Multi-class AdaBoost on the class probabilities of shallow trees.

    References
    ----------
    Z. Zhang, C. Chen, G. Dai, W.-J. Li and D.-Y. Yeung, "Multicategory large margin classification
    methods: hinge losses vs. coherence functions", Artificial Intelligence 215, 2014.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from vmmr import GentleBoostClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> classifier = GentleBoostClassifier().fit(X, y)
    >>> classifier.predict(X[[0, 50, 100]])
    array([0, 1, 2])
    """

    def __init__(
        self,
        n_estimators: int = 15,
        *,
        weak_learner: str = "linear",
        max_depth: int = 3,
        ridge: float | None = None,
        solver: str = "cg",
        temperature: float = 1.0,
        learning_rate: float = 1.0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.weak_learner = weak_learner
        self.max_depth = max_depth
        self.ridge = ridge
        self.solver = solver
        self.temperature = temperature
        self.learning_rate = learning_rate
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state

    @override
    def _validate_hyperparameters(self) -> None:
        super()._validate_hyperparameters()
        validate_choice("weak_learner", self.weak_learner, WEAK_LEARNERS)
        if self.ridge is not None:
            validate_positive_number("ridge", self.ridge)
        validate_choice("solver", self.solver, SOLVERS)
        validate_positive_number("temperature", self.temperature)

    @override
    def _compute_logits(self, scores: Array) -> Array:
        return compute_gentleboost_logits(scores, self.temperature)

    @override
    def _fit_feature_map(self, training: Samples) -> RbfFeatureMap | None:
        if self.weak_learner != "kernel":
            return None
        return fit_rbf_feature_map(training.features, training.targets)

    @override
    def _iterate_rounds(self, training: Samples) -> Iterator[tuple[Learner, Array, float]]:
        features, targets, sample_weight = training
        class_count = len(self.classes_)
        fit_weak_learner = self._create_weak_fitter(features, sample_weight)
        one_hot = targets[:, None] == np.arange(class_count)
        # Scales the outputs of a weak learner, and centres them so that they sum to zero.
        output_scale = self.learning_rate * (class_count - 1) / class_count
        centring = output_scale * (np.eye(class_count) - 1 / class_count)

        scores = np.zeros(one_hot.shape, features.dtype)
        loss, beta = _compute_coherence_loss(scores, one_hot, sample_weight, self.temperature)
        while True:
            residuals = one_hot - beta
            newton_weights = np.maximum(beta * (1 - beta), np.abs(residuals) / MAX_WORKING_RESPONSE)
            learner = fit_weak_learner(
                sample_weight[:, None] * newton_weights,
                self.temperature * sample_weight[:, None] * residuals,
            )
            step = learner.transform_outputs(centring).compute_scores(features).astype(scores.dtype)
            # Each class's step assumes that the others are fixed, so together they can overshoot.
            for step_size in STEP_SIZES:
                new_scores = scores + step_size * step
                new_loss, beta = _compute_coherence_loss(
                    new_scores, one_hot, sample_weight, self.temperature
                )
                if new_loss <= loss:
                    break
            scores = new_scores
            loss = new_loss
            yield learner.transform_outputs(step_size * centring), scores, loss

    def _create_weak_fitter(
        self, features: Array, sample_weight: Array
    ) -> Callable[[Array, Array], Learner]:
        """Return a function that fits a learner to weights and weighted responses, both (N, C)."""
        if self.weak_learner in ("linear", "kernel"):
            if self.weak_learner == "linear":
                default_ridge = DEFAULT_LINEAR_RIDGE_PER_FEATURE * features.shape[1]
            else:
                default_ridge = DEFAULT_KERNEL_RIDGE
            ridge = self.ridge or default_ridge
            return WeightedRidge(features, sample_weight, ridge, exact=self.solver == "exact").fit

        depth = 1 if self.weak_learner == "stump" else self.max_depth
        builder = HistogramTreeBuilder(features, sample_weight, depth)

        def fit_trees(weights: Array, weighted_responses: Array) -> TreeLearner:
            split_features, thresholds, leaf_means = builder.build_trees(
                weights, weighted_responses[..., None]
            )
            # Tree i contributes only to the score of class i.
            leaf_scores = leaf_means * np.eye(len(leaf_means))[:, None]
            return TreeLearner(split_features, thresholds, leaf_scores)

        return fit_trees


def _compute_coherence_loss(
    scores: Array, one_hot: Array, sample_weight: Array, temperature: float
) -> tuple[float, Array]:
    """Return the weighted mean coherence loss of `scores`, and beta, of shape (N, C).

    Beta is the softmax of the scores after a margin of 1 is added to every incorrect class.
    """
    exponents = (scores - one_hot) / temperature
    exponents -= exponents.max(axis=1, keepdims=True)
    exponentials = np.exp(np.maximum(exponents, MIN_LOG_VALUE))
    normalisers = exponentials.sum(axis=1)
    losses = temperature * (np.log(normalisers) - exponents[one_hot])
    mean_loss = float(np.average(losses.astype(float), weights=sample_weight))
    return mean_loss, exponentials / normalisers[:, None]
