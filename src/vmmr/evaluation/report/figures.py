"""Draw the PNG figures that the report, MLflow and `dvc plots` display."""

import math
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from vmmr.evaluation.formatting import format_percent, format_role
from vmmr.evaluation.schemas import ExperimentScores, ProjectResults

COLOUR_MAP = matplotlib.colormaps["YlGnBu"].with_extremes(bad="#f2f2f2")
WHITE_TEXT_THRESHOLD = 0.55  # above this value, `COLOUR_MAP` is too dark for black text
ROLE_COLOURS = {"home": "#225ea8", "pooled": "#7a8794", "unseen": "#d9642c", "gate": "#2b8a57"}
SPLIT_COLOURS = {"train": "#225ea8", "validation": "#d9642c"}
OUTLINE_COLOUR = "#f2a93b"
DIAGONAL_COLOUR = "#7a8794"
HISTORY_AXIS_LABELS = {"loss": "Loss", "top1": "Top-1 accuracy"}
MAX_HEATMAP_CLASSES = 40
MAX_HISTOGRAM_COLUMNS = 5
PLOT_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a class name is literal text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
}


@matplotlib.rc_context(PLOT_STYLE)
def draw_matrix(results: ProjectResults, output_directory: Path) -> None:
    """Write `matrix.png`, a heatmap of top-1 accuracy by experiment and test set."""
    matrix = pd.DataFrame.from_dict(results["matrix_all"], orient="index", dtype=float)
    axes = _draw_heatmap(matrix, row_height_inches=0.5)
    for row, scores in enumerate(results["experiments"]):
        for column, test_scores in enumerate(scores["tests"].values()):
            if test_scores["role"] == "home":
                corner = (column - 0.47, row - 0.45)
                axes.add_patch(Rectangle(corner, 0.94, 0.9, fill=False, lw=2, color=OUTLINE_COLOUR))
    axes.set(xlabel=f"Test set (outlined: {format_role('home')})", ylabel="Experiment")
    title = "Top-1 accuracy on all images, %"
    save_figure(axes, output_directory / "matrix.png", title, results["simulated"])


@matplotlib.rc_context(PLOT_STYLE)
def draw_experiment(
    scores: ExperimentScores, history: list[dict[str, float]], output_directory: Path
) -> None:
    """Write one experiment's figures to `output_directory`.

    `training.png` needs more than one epoch in `history`. `recall-histograms.png`,
    `recall-by-class.png` and `confidence.png` need at least one scored image.
    """

    def write_figure(axes: Axes, filename: str, title: str) -> None:
        full_title = f"{scores['name']}: {title}"
        save_figure(axes, output_directory / filename, full_title, scores["simulated"])

    if len(history) > 1:
        write_figure(_draw_training_curves(history), "training.png", "training curves")
    recalls = _build_recall_table(scores)
    if recalls.empty:
        return
    histograms = _draw_recall_histograms(recalls, scores)
    write_figure(histograms, "recall-histograms.png", "per-class recall")
    heatmap = _draw_heatmap(recalls.head(MAX_HEATMAP_CLASSES), row_height_inches=0.24)
    write_figure(heatmap, "recall-by-class.png", "recall, %, worst classes first")
    write_figure(_draw_calibration(scores), "confidence.png", "calibration")


def save_figure(axes: Axes, output_file: Path, title: str, simulated: bool) -> None:
    """Save the figure that contains `axes` under `title`, marked if its data is `simulated`."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.suptitle(f"{title} (simulated)" if simulated else title, fontweight="bold")
    output_file.parent.mkdir(parents=True, exist_ok=True)
    # Without the Matplotlib version in its metadata, the file depends only on its pixels.
    figure.savefig(output_file, dpi=120, metadata={"Software": None})


def truncate_text(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` characters, the last being an ellipsis, if it is longer."""
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def _build_recall_table(scores: ExperimentScores) -> pd.DataFrame:
    """Return the recall by class (rows) and test set (columns), by ascending mean recall."""
    recalls_by_test_set = {
        test_set: {
            entry["label"]: entry["recall"] for entry in test_scores["per_class"] if entry["n"]
        }
        for test_set, test_scores in scores["tests"].items()
        if test_scores["n"]
    }
    recalls = pd.DataFrame(recalls_by_test_set, dtype=float)
    return recalls.loc[recalls.mean(axis="columns").sort_values(kind="stable").index]


def _draw_heatmap(fractions: pd.DataFrame, row_height_inches: float) -> Axes:
    row_count, column_count = fractions.shape
    figure = Figure(figsize=(2.2 + 0.95 * column_count, 1.1 + row_height_inches * row_count))
    axes = figure.subplots()
    axes.imshow(fractions.to_numpy(), cmap=COLOUR_MAP, vmin=0, vmax=1, aspect="auto")
    for (row, column), fraction in np.ndenumerate(fractions.to_numpy()):
        text = format_percent(None if np.isnan(fraction) else fraction)
        text_colour = "white" if fraction > WHITE_TEXT_THRESHOLD else "black"
        axes.text(column, row, text, ha="center", va="center", color=text_colour, in_layout=False)
    axes.set_xticks(range(column_count), [truncate_text(name, 13) for name in fractions.columns])
    axes.set_yticks(range(row_count), [truncate_text(name, 32) for name in fractions.index])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return axes


def _draw_recall_histograms(recalls: pd.DataFrame, scores: ExperimentScores) -> Axes:
    test_set_count = len(recalls.columns)
    column_count = min(test_set_count, MAX_HISTOGRAM_COLUMNS)
    row_count = math.ceil(test_set_count / column_count)
    figure = Figure(figsize=(1.2 + 2 * column_count, 0.4 + 2.1 * row_count))
    for subplot_index, test_set in enumerate(recalls.columns, 1):
        axes = figure.add_subplot(row_count, column_count, subplot_index)
        role = scores["tests"][test_set]["role"]
        percentages = 100 * recalls[test_set].dropna()
        axes.hist(percentages, bins=10, range=(0, 100), color=ROLE_COLOURS[role], edgecolor="white")
        title = f"{truncate_text(test_set, 16)}\n({format_role(role)})"
        axes.set(title=title, xlabel="Recall, %", xticks=[0, 50, 100])
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.axes[0].set_ylabel("Classes")
    return figure.axes[0]


def _draw_calibration(scores: ExperimentScores) -> Axes:
    """Draw a reliability diagram and a risk-coverage curve for each test set but the pooled one."""
    figure = Figure(figsize=(10, 3.2))
    reliability_axes, risk_axes = figure.subplots(1, 2)
    reliability_axes.plot([0, 100], [0, 100], ":", color=DIAGONAL_COLOUR)
    for test_set, test_scores in scores["tests"].items():
        role = test_scores["role"]
        if not test_scores["n"] or role == "pooled":
            continue
        curve = 100 * pd.DataFrame(test_scores["risk_coverage"])
        (line,) = risk_axes.plot(
            curve["coverage"],
            curve["risk"],
            "-" if role == "home" else "--",
            label=f"{truncate_text(test_set, 16)} ({format_role(role)})",
        )
        bins = pd.DataFrame(test_scores["reliability"])
        marker_areas = 8 + 240 * (bins["n"] / test_scores["n"]) ** 0.5
        reliability_axes.scatter(
            100 * bins["confidence"],
            100 * bins["top1"],
            marker_areas,
            color=line.get_color(),
            alpha=0.55,
            linewidths=0,
        )
    reliability_axes.set(title="Reliability diagram", xlabel="Confidence, %", ylabel="Accuracy, %")
    risk_axes.set(title="Risk–coverage curve", xlabel="Coverage, %", ylabel="Error rate, %")
    figure.legend(loc="outside right center", frameon=False)
    return risk_axes


def _draw_training_curves(history: list[dict[str, float]]) -> Axes:
    epochs = pd.DataFrame(history)
    figure = Figure(figsize=(7, 2.6))
    for axes, metric in zip(figure.subplots(1, 2), HISTORY_AXIS_LABELS, strict=True):
        for split, colour in SPLIT_COLOURS.items():
            if (column := f"{split}_{metric}") in epochs:
                axes.plot("epoch", column, ".-", data=epochs, color=colour, label=split)
        axes.set(xlabel="Epoch", ylabel=HISTORY_AXIS_LABELS[metric])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return axes
