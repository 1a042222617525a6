"""The structure of scores and comparisons. The keys are stored and printed as JSON, so are stable.

Accuracies, recalls and rates are fractions in [0, 1], and None where there is no image to score.
"""

from typing import Literal, NotRequired, TypedDict

from vmmr.core.constants import Level
from vmmr.data.schemas import SkippedImage

type Interval = list[float]  # the lower and upper bound of a 95% confidence interval
# `within noise` means not significant at the 95% level.
type Significance = Literal["better", "worse", "within noise"]
type TestSetType = Literal["source", "pooled", "external", "gate"]
# Relative to one model: `home` is in-domain, and `unseen` is out-of-domain.
type TestSetRole = Literal["home", "unseen", "pooled", "gate"]
type HeadlineMetric = Literal[
    "top1_all", "unflagged_error_rate", "top1", "top3", "top5", "balanced", "worst_class"
]


class ClassMetrics(TypedDict):
    """The metrics of one class on one test set."""

    label: str
    n: int  # images with this true label
    predicted: int  # images with this predicted label
    correct: int
    recall: float | None
    precision: float | None
    interval: Interval | None  # of the recall


class ConfusedPair(TypedDict):
    """The images of one class that were predicted as one different class."""

    label: str  # the true label
    guess: str  # the predicted label
    count: int
    of: int  # all images with the true label


class ViewMetrics(TypedDict):
    """The accuracy on the images from one viewpoint."""

    n: int
    top1: float | None
    interval: Interval | None


class ReliabilityBin(TypedDict):
    """The predictions in one of 15 equal-width confidence bins."""

    n: int
    confidence: float | None  # their mean confidence
    top1: float | None


class RiskCoveragePoint(TypedDict):
    """The result of keeping only the predictions with a confidence of at least `threshold`."""

    threshold: float
    coverage: float | None  # the fraction that is kept
    risk: float | None  # the error rate of the kept predictions


class ConfidenceMetrics(TypedDict):
    """The calibration of one model on one test set."""

    ece: float | None  # expected calibration error
    confidence_right: float | None  # the mean confidence of correct predictions
    confidence_wrong: float | None  # the mean confidence of incorrect predictions
    reliability: list[ReliabilityBin]
    risk_coverage: list[RiskCoveragePoint]


class ClassificationMetrics(ConfidenceMetrics):
    """The metrics of one model on one test set."""

    top1_all: float | None  # over all labelled images: a class that the model lacks is an error
    class_coverage: float | None  # the fraction of all images whose class the model has
    unflagged_error_rate: float | None  # the fraction of all that are wrong but not `unknown`
    n: int  # images whose class the model has; the remaining metrics cover only these
    n_unknown_class: int  # images whose class the model lacks
    groups: int  # distinct vehicles among the scored images
    classes_scored: int
    top1: float | None
    top3: float | None
    top5: float | None
    balanced: float | None  # the mean of the per-class recalls
    worst_class: float | None  # the lowest per-class recall
    worst_class_name: str | None
    intervals: dict[HeadlineMetric, Interval | None]
    unknown_rate: float | None  # the fraction of predictions flagged `unknown`
    views: dict[str, ViewMetrics]  # `front`, `rear` and `all`, where views are labelled
    per_class: list[ClassMetrics]
    confused: list[ConfusedPair]  # the ten most frequent


class TestSetScores(ClassificationMetrics):
    """The metrics of one experiment on one of the project's test sets."""

    role: TestSetRole


class DatasetScores(ClassificationMetrics):
    """The output of `vmmr evaluate --json`."""

    level: Level
    classes: int  # the class count of the model
    simulated: bool
    n_trained_on: int  # images that are excluded because the model was trained or validated on them
    skipped: list[SkippedImage]


class InputHashes(TypedDict):
    """The hashes of the bundle and the test images that produced an experiment's scores."""

    model_hash: str
    test_hash: str


class ExperimentScores(TypedDict):
    """The content of an experiment's `scores.json`."""

    name: str
    level: Level
    sources: list[str]  # the datasets that the model was trained on
    backbone: str
    classes: int  # the class count of the model
    training_images: int
    simulated: bool
    home_top1_all: float | None  # the mean `top1_all` over the in-domain test sets
    unseen_top1_all: float | None  # the mean `top1_all` over the out-of-domain test sets
    home_top1: float | None  # likewise for `top1`
    unseen_top1: float | None
    metrics: dict[str, float]  # by MLflow metric name: the mean over the seeds
    spreads: dict[str, float]  # their standard deviations; empty with one seed
    seeds: dict[str, dict[str, float]]  # the metrics of each seed
    tests: dict[str, TestSetScores]  # of the first seed, by test set
    inputs: InputHashes


class ProjectResults(TypedDict):
    """All experiments' scores. `vmmr compare --json` omits the per-class and curve data."""

    level: Level
    simulated: bool
    test_sets: dict[str, TestSetType]
    matrix_all: dict[str, dict[str, float | None]]  # `top1_all` by experiment, then by test set
    matrix: dict[str, dict[str, float | None]]  # likewise for `top1`
    experiments: list[ExperimentScores]
    pending: list[str]  # experiments without up-to-date scores


class AccuracyDifference(TypedDict):
    """A paired comparison of two models' top-1 accuracy."""

    n: int  # images; one of a class that a model lacks is an error of that model
    top1: list[float | None]  # of the first model and of the second
    difference: float | None  # the first minus the second
    interval: Interval | None
    verdict: Significance | None  # about the first model


class ClassDifference(AccuracyDifference):
    """A paired comparison of two models' recall on one class."""

    label: str


class WorstClassComparison(TypedDict):
    """Each model's mean recall on the tenth of the classes where its recall is lowest."""

    n: int  # classes that both models score; with 0, the optional keys are absent
    classes: NotRequired[list[list[str]]]  # the worst classes of each model
    recall: NotRequired[list[float]]  # of the first model and of the second
    difference: NotRequired[float]  # the first minus the second
    verdict: Significance | None  # about the first model


class ExperimentComparison(TypedDict):
    """The output of `vmmr compare A B --json`."""

    experiments: list[str]
    level: Level
    simulated: bool
    seeds: list[int]  # the seed count of each experiment
    overall: AccuracyDifference
    tests: dict[str, AccuracyDifference]
    won: list[ClassDifference]  # classes in which A's recall is over 2.5 points higher
    lost: list[ClassDifference]  # classes in which it is over 2.5 points lower
    caveats: list[str]  # warnings


class GateResult(TypedDict):
    """A candidate compared with the model that it replaces. Otherwise, optional keys are absent."""

    sets: NotRequired[dict[str, AccuracyDifference]]  # `validation`, and each gate set
    overall: NotRequired[AccuracyDifference]
    worst_classes: NotRequired[WorstClassComparison]
    n_trained_on: NotRequired[int]  # images that are excluded because a model was trained on them
    lost_classes: NotRequired[list[str]]  # the champion's classes that the candidate lacks
    refusals: list[str]  # reasons for rejection; empty if the candidate passes
    caveats: list[str]  # warnings


class PromotionResult(GateResult):
    """The output of `vmmr promote --json`."""

    experiment: str
    name: str  # of the registered model
    version: int
    champion_before: int | None  # the previous champion's version; None for the built-in model
    promoted: bool
    forced_because: str | None  # the value of `--reason`
    simulated: bool
