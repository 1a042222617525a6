"""Format metrics, intervals and test set roles for reports and terminal output."""

from statistics import fmean, stdev

from vmmr.evaluation.schemas import (
    AccuracyDifference,
    ClassificationMetrics,
    ExperimentScores,
    Interval,
    TestSetRole,
)

MISSING_VALUE = "–"
ROLE_DISPLAY_NAMES = {"home": "in-domain", "unseen": "out-of-domain"}


def format_role(role: TestSetRole) -> str:
    """Return the display name of a stored test set role, such as `in-domain` for `home`."""
    return ROLE_DISPLAY_NAMES.get(role, role)


def format_metric_name(test_set: str, metric: str) -> str:
    """Return the name of `metric` on `test_set` in `scores.json`, MLflow and `dvc metrics`."""
    return f"test/{test_set}/{metric}"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage with one decimal and no % sign, or None as a dash."""
    return MISSING_VALUE if fraction is None else f"{100 * fraction:.1f}"


def format_interval(interval: Interval | None) -> str:
    """Format `interval` in whole percentages, such as `71–86`, or None as an empty string."""
    return "" if interval is None else "–".join(f"{100 * bound:.0f}" for bound in interval)


def format_mean_and_std(fractions: list[float]) -> str:
    """Format the mean of `fractions` in percent, with the standard deviation of two or more."""
    if not fractions:
        return MISSING_VALUE
    mean_text = format_percent(fmean(fractions))
    if len(fractions) == 1:
        return mean_text
    return f"{mean_text} ± {format_percent(stdev(fractions))}"


def format_metric(scores: ExperimentScores, metric_name: str) -> str:
    """Format the mean and standard deviation of `metric_name` over an experiment's seeds."""
    return format_mean_and_std(
        [metrics[metric_name] for metrics in scores["seeds"].values() if metric_name in metrics]
    )


def format_top1(scores: ExperimentScores, test_set: str) -> str:
    """Format an experiment's top-1 accuracy on all images of `test_set`, like `format_metric`."""
    return format_metric(scores, format_metric_name(test_set, "top1_all"))


def count_all_images(metrics: ClassificationMetrics) -> int:
    """Return the number of images that the all-image metrics cover."""
    return metrics["n"] + metrics["n_unknown_class"]


def format_difference(comparison: AccuracyDifference) -> str:
    """Format a difference and its interval in percentage points, such as `+2.1 (-0.4 to +4.6)`."""
    difference = comparison["difference"]
    interval = comparison["interval"]
    if difference is None or interval is None:
        return MISSING_VALUE
    lower, upper = interval
    return f"{100 * difference:+z.1f} ({100 * lower:+z.1f} to {100 * upper:+z.1f})"
