import re

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits, make_classification
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from vmmr import GentleBoostClassifier, SammeRClassifier


@pytest.fixture(scope="module")
def digit_splits():
    """The features and labels of scikit-learn's digits, as a training and a test split."""
    features, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return [(features[indices], labels[indices]) for indices in np.split(order, [1200])]


def create_dataset(seed, class_count=4):
    return make_classification(
        300, 12, n_informative=8, n_classes=class_count, shift=3.0, random_state=seed
    )


def compute_reference_gentleboost_scores(features, labels, round_count, temperature, fit_predict):
    """Run the pseudocode in docs/explanation/boosting.md, one class at a time."""
    class_count = labels.max() + 1
    margins = labels[:, None] != np.arange(class_count)
    scores = np.zeros((len(labels), class_count))
    for _ in range(round_count):
        beta = softmax((scores + margins) / temperature, axis=1)
        steps = np.zeros_like(scores)
        for index in range(class_count):
            residuals = (labels == index) - beta[:, index]
            weights = np.maximum(beta[:, index] * (1 - beta[:, index]), np.abs(residuals) / 4)
            steps[:, index] = fit_predict(features, temperature * residuals / weights, weights)
        scores += (class_count - 1) / class_count * (steps - steps.mean(axis=1, keepdims=True))
    return scores


def get_history_values(model, metric):
    return [metrics[metric] for metrics in model.history_]


@parametrize_with_checks(
    [
        GentleBoostClassifier(),
        GentleBoostClassifier(solver="exact"),
        GentleBoostClassifier(weak_learner="stump"),
        SammeRClassifier(20),
    ]
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (GentleBoostClassifier, "n_estimators", 0),
        (GentleBoostClassifier, "n_estimators", 2.0),
        (GentleBoostClassifier, "learning_rate", float("nan")),
        (GentleBoostClassifier, "learning_rate", float("inf")),
        (GentleBoostClassifier, "weak_learner", "forest"),
        (GentleBoostClassifier, "ridge", 0),
        (GentleBoostClassifier, "solver", None),
        (GentleBoostClassifier, "temperature", "1"),
        (SammeRClassifier, "max_depth", 7),
        (SammeRClassifier, "smallest_probability", 1),
        (SammeRClassifier, "early_stopping", 1),
        (SammeRClassifier, "validation_fraction", 1.0),
        (SammeRClassifier, "n_iter_no_change", 0),
        (SammeRClassifier, "random_state", 2**32),
    ],
)
def test_fit_rejects_invalid_parameter(estimator_class, name, value):
    with pytest.raises(ValueError, match=rf"{name} must be .* Got {re.escape(repr(value))}"):
        estimator_class(**{name: value}).fit(*create_dataset(0))


@pytest.mark.parametrize(
    "sample_weight", [-1.0, 0, np.ones(299), np.ones((300, 1)), np.full(300, np.nan)]
)
def test_fit_rejects_invalid_sample_weight(sample_weight):
    with pytest.raises(ValueError, match="sample_weight"):
        GentleBoostClassifier().fit(*create_dataset(0), sample_weight)


@pytest.mark.parametrize(("seed", "temperature"), [(0, 1.0), (1, 0.7), (2, 2.0)])
def test_gentleboost_exact_solver_matches_reference(seed, temperature):
    def fit_predict_ridge(features, responses, weights):
        design = np.column_stack([features, np.ones(len(features))])
        penalty = np.diag([5 * features.var(axis=0).mean()] * features.shape[1] + [0])
        matrix = design.T * weights @ design + penalty
        return design @ np.linalg.solve(matrix, design.T @ (weights * responses))

    features, labels = create_dataset(seed)
    model = GentleBoostClassifier(6, ridge=5, solver="exact", temperature=temperature)
    model.fit(features, labels)
    expected = compute_reference_gentleboost_scores(
        features, labels, 6, temperature, fit_predict_ridge
    )
    assert np.allclose(model.decision_function(features), expected)


@pytest.mark.parametrize(("weak_learner", "depth"), [("stump", 1), ("tree", 2)])
def test_gentleboost_trees_match_reference(weak_learner, depth):
    def fit_predict_tree(features, responses, weights):
        tree = DecisionTreeRegressor(max_depth=depth).fit(features, responses, weights)
        return tree.predict(features)

    features, labels = create_dataset(3)
    features = features.round()  # so few distinct values that binning is lossless
    model = GentleBoostClassifier(3, weak_learner=weak_learner, max_depth=depth)
    model.fit(features, labels)
    expected = compute_reference_gentleboost_scores(features, labels, 3, 1.0, fit_predict_tree)
    assert np.allclose(model.decision_function(features), expected)


def test_samme_r_matches_reference():
    class_count = 3
    learning_rate = 0.5
    features, labels = create_dataset(4, class_count)
    features = features.round()  # so few distinct values that binning is lossless
    codes = np.where(labels[:, None] == np.arange(class_count), 1, -1 / (class_count - 1))
    step_size = learning_rate * (class_count - 1)
    weights = np.ones(len(labels))
    expected = np.zeros(codes.shape)
    for _ in range(8):
        stump = DecisionTreeClassifier(max_depth=1).fit(features, labels, weights)
        log_probabilities = np.log(np.maximum(stump.predict_proba(features), 1e-3))
        expected += step_size * (log_probabilities - log_probabilities.mean(axis=1, keepdims=True))
        weights *= np.exp(-step_size / class_count * (codes * log_probabilities).sum(axis=1))

    model = SammeRClassifier(8, learning_rate=learning_rate).fit(features, labels)
    assert np.allclose(model.decision_function(features), expected)


@pytest.mark.parametrize("weak_learner", ["linear", "kernel", "stump", "tree"])
def test_gentleboost_reduces_loss_and_classifies_digits(digit_splits, weak_learner):
    training, test = digit_splits
    model = GentleBoostClassifier(40, weak_learner=weak_learner, max_depth=2).fit(*training)
    losses = get_history_values(model, "train_loss")
    assert (np.diff(losses) <= 0).all()
    assert losses[-1] < losses[0] / 3
    assert model.score(*test) > 0.93


def test_gentleboost_cg_solver_agrees_with_exact_solver(digit_splits):
    training, (test_features, _) = digit_splits
    cg_labels = GentleBoostClassifier(solver="cg").fit(*training).predict(test_features)
    exact_labels = GentleBoostClassifier(solver="exact").fit(*training).predict(test_features)
    assert (cg_labels == exact_labels).mean() > 0.995


@pytest.mark.parametrize("seed", range(5))
def test_gentleboost_loss_never_increases_on_separable_data_with_small_ridge(seed):
    features = np.random.default_rng(seed).standard_cauchy((40, 60)).astype(np.float32)
    labels = np.arange(40) % 5
    model = GentleBoostClassifier(60, ridge=1e-3, learning_rate=3).fit(features, labels)
    assert (np.diff(get_history_values(model, "train_loss")) <= 0).all()
    assert np.isfinite(model.predict_proba(features)).all()


def test_gentleboost_recovers_class_frequencies_from_constant_features():
    features = np.zeros((10, 1))
    labels = [0] * 6 + [1] * 3 + [2]
    model = GentleBoostClassifier(60).fit(features, labels)
    assert model.decision_function(features)[0] == pytest.approx([1.154, 0.028, -1.182], abs=1e-3)
    assert model.predict_proba(features)[0] == pytest.approx([0.6, 0.3, 0.1], abs=1e-4)


@pytest.mark.parametrize("estimator_class", [GentleBoostClassifier, SammeRClassifier])
def test_early_stopping_keeps_best_round(digit_splits, estimator_class):
    training, (validation_features, validation_labels) = digit_splits
    model = estimator_class(500, n_iter_no_change=4)
    model.fit(*training, X_val=validation_features, y_val=validation_labels)
    assert len(model.history_) == model.n_estimators_ + 4 < 500
    best_accuracy = max(get_history_values(model, "validation_top1"))
    assert model.score(validation_features, validation_labels) == best_accuracy

    model = estimator_class(500, early_stopping=True, random_state=0).fit(*training)
    assert model.n_estimators_ < 500
