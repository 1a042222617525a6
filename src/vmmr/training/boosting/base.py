"""The base class of the boosted classifiers: the scikit-learn interface and early stopping."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import train_test_split
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from vmmr.core.outputs import log_softmax
from vmmr.models.boosting.ensemble import Array, Ensemble, Learner, RbfFeatureMap
from vmmr.training.boosting.validation import (
    validate_boolean,
    validate_positive_integer,
    validate_positive_number,
    validate_random_state,
    validate_sample_weight,
)

FLOAT_DTYPES = [np.float64, np.float32]  # any other dtype is converted to the first
MAX_TREE_DEPTH = 6


class Samples(NamedTuple):
    """A weighted training or validation set."""

    features: Array  # (N, F)
    targets: Array  # (N,) indices into `classes_`
    sample_weight: Array  # (N,)

    def compute_accuracy(self, scores: Array) -> float:
        """Return the weighted top-1 accuracy of `scores`, of shape (N, C)."""
        return float(np.average(scores.argmax(axis=1) == self.targets, weights=self.sample_weight))

    def compute_log_loss(self, logits: Array) -> float:
        """Return the weighted mean cross-entropy of `logits`, of shape (N, C)."""
        log_likelihoods = log_softmax(logits)[np.arange(len(self.targets)), self.targets]
        return -float(np.average(log_likelihoods, weights=self.sample_weight))


class BoostedClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """Base class of multi-class boosting estimators.

    A subclass stores the parameters below in `__init__`, and implements `_iterate_rounds` and
    `_compute_logits`.
    """

    n_estimators: int
    learning_rate: float
    max_depth: int
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    random_state: int | np.random.RandomState | None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples. `float32` is used as it is; other dtypes become `float64`.
        y : array-like of shape (n_samples,)
            The class labels.
        sample_weight : array-like of shape (n_samples,) or float, default=None
            Non-negative weights. Samples of weight zero are ignored. None weights all equally.
        X_val : array-like of shape (n_validation_samples, n_features), default=None
            Validation samples. Passing them enables early stopping, whatever `early_stopping` is.
            Use them if samples are grouped, such as augmentations of one image, because the random
            split of `validation_fraction` would put a group on both sides.
        y_val : array-like of shape (n_validation_samples,), default=None
            The class labels of `X_val`. Each must also occur in `y`.

        Returns
        -------
        self : object
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter or an input is invalid, or fewer than two classes have positive weight.
        """
        self._validate_hyperparameters()
        training = self._prepare_training_set(X, y, sample_weight)
        validation = None
        if X_val is not None or y_val is not None:
            validation = self._prepare_validation_set(X_val, y_val)
        elif self.early_stopping:
            training, validation = self._split_samples(training)

        feature_map = self._fit_feature_map(training)
        if feature_map is not None:
            training = training._replace(features=feature_map.transform(training.features))
            if validation is not None:
                validation = validation._replace(
                    features=feature_map.transform(validation.features)
                )

        learners = self._fit_learners(training, validation)
        self.n_estimators_ = len(learners)
        self.model_ = Ensemble(type(learners[0]).sum_learners(learners), feature_map)
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Compute the class scores of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes) or (n_samples,)
            Scores in the order of `classes_`, which sum to zero in each row. For two classes, the
            score of ``classes_[1]`` minus that of ``classes_[0]``.
        """
        scores = self._compute_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> Array:
        """Predict the class of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The class with the highest score.
        """
        class_indices = self._compute_scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    def predict_proba(self, X: ArrayLike) -> Array:
        """Predict the class probabilities of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The input samples.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Probabilities in the order of `classes_`.
        """
        logits = self._compute_logits(self._compute_scores(X))
        return np.exp(log_softmax(logits))

    @abstractmethod
    def _iterate_rounds(self, training: Samples) -> Iterator[tuple[Learner, Array, float]]:
        """Yield each round's learner, and the training scores and mean loss after that round."""

    @abstractmethod
    def _compute_logits(self, scores: Array) -> Array:
        """Convert ensemble scores of shape (N, C) to unnormalised log-probabilities."""

    def _fit_feature_map(self, training: Samples) -> RbfFeatureMap | None:
        """Return the transform to apply to all features before boosting, if there is one."""
        return None

    def _validate_hyperparameters(self) -> None:
        validate_positive_integer("n_estimators", self.n_estimators)
        validate_positive_number("learning_rate", self.learning_rate)
        validate_positive_integer("max_depth", self.max_depth, maximum=MAX_TREE_DEPTH)
        validate_boolean("early_stopping", self.early_stopping)
        validate_positive_number("validation_fraction", self.validation_fraction, upper_bound=1)
        validate_positive_integer("n_iter_no_change", self.n_iter_no_change)
        validate_random_state(self.random_state)

    def _prepare_training_set(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> Samples:
        """Validate the training data, set `classes_`, and drop the samples of weight zero."""
        features, labels = validate_data(self, X, y, dtype=FLOAT_DTYPES, order="C")
        check_classification_targets(labels)
        weights = validate_sample_weight(sample_weight, features)
        self.classes_, targets = np.unique(labels, return_inverse=True)
        training = Samples(features, targets, weights)
        if not weights.all():
            training = Samples(*(array[weights > 0] for array in training))
        if len(np.unique(training.targets)) < 2:
            raise ValueError(
                "y must contain at least two classes with positive sample_weight. Got one class."
            )
        return training

    def _prepare_validation_set(self, X_val: ArrayLike | None, y_val: ArrayLike | None) -> Samples:
        features, labels = validate_data(self, X_val, y_val, dtype=FLOAT_DTYPES, reset=False)
        unknown_labels = np.setdiff1d(labels, self.classes_)
        if len(unknown_labels):
            raise ValueError(
                f"y_val contains the class '{unknown_labels[0]}', which is not in y. "
                "Remove its samples from X_val and y_val."
            )
        return Samples(features, self.classes_.searchsorted(labels), np.ones(len(labels)))

    def _split_samples(self, samples: Samples) -> tuple[Samples, Samples]:
        """Split `samples` at random into stratified training and validation sets."""
        arrays = train_test_split(
            *samples,
            test_size=self.validation_fraction,
            stratify=samples.targets,
            random_state=self.random_state,
        )
        # The training and validation parts of each input alternate.
        return Samples(*arrays[0::2]), Samples(*arrays[1::2])

    def _fit_learners(self, training: Samples, validation: Samples | None) -> list[Any]:
        """Run the boosting rounds, set `history_`, and return the learners up to the best round."""
        self.history_: list[dict[str, float]] = []
        learners = []
        validation_scores: Array | float = 0
        best_result = (-np.inf, 0.0)
        best_round = 0
        for learner, scores, loss in islice(self._iterate_rounds(training), self.n_estimators):
            learners.append(learner)
            metrics = {"train_loss": loss, "train_top1": training.compute_accuracy(scores)}
            if validation is None:
                best_round = len(learners)
            else:
                validation_scores = validation_scores + learner.compute_scores(validation.features)
                validation_logits = self._compute_logits(validation_scores)
                metrics["validation_loss"] = validation.compute_log_loss(validation_logits)
                metrics["validation_top1"] = validation.compute_accuracy(validation_scores)
                # Boosting becomes overconfident long before its accuracy stops improving, so the
                # loss only breaks ties.
                result = (metrics["validation_top1"], -metrics["validation_loss"])
                if result > best_result:
                    best_result = result
                    best_round = len(learners)
            self.history_.append(metrics)
            if len(learners) - best_round >= self.n_iter_no_change:
                break
        return learners[:best_round]

    def _compute_scores(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        features = validate_data(self, X, dtype=FLOAT_DTYPES, reset=False)
        # Rounded, so that the order of summation never breaks a tie.
        return self.model_.compute_scores(features).round(10)
