"""Draw the equivalents of Figures 3 to 13 in Corrales Sánchez et al. (2021)."""

import io
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from vmmr.data.training_set import read_training_set
from vmmr.evaluation.metrics import get_top1_labels
from vmmr.evaluation.report.figures import PLOT_STYLE, save_figure, truncate_text
from vmmr.evaluation.report.gallery import create_thumbnail
from vmmr.evaluation.significance import RECALL_TOLERANCE, compute_class_differences
from vmmr.workflows.studies.plan import RowSpec
from vmmr.workflows.studies.results import StudyResults

GREEN = "#2b8a57"
YELLOW = "#d9a520"
RED = "#c4402f"
GALLERY_COLUMN_COUNT = 6
INCORRECT_TITLE = "Incorrect"


@matplotlib.rc_context(PLOT_STYLE)
def draw_recall_differences(
    results: StudyResults, baseline: str, variant: str, output_file: Path
) -> None:
    """Plot each class's in-domain recall in `baseline` minus that in `variant`, as the paper does.

    Nothing is written if the two experiments have no scored image in common.
    """
    pairs = results.load_paired_predictions(baseline, variant, in_domain=True)
    classes = pd.DataFrame(compute_class_differences(pairs))
    if classes.empty:
        return
    classes = classes.sort_values("label", ignore_index=True)
    training_rows = read_training_set(results.project.get_training_set_file(baseline))
    image_counts = training_rows.loc[training_rows["split"] == "train", "label"].value_counts()
    differences = classes["difference"]
    tolerance_points = 100 * RECALL_TOLERANCE
    categories = {
        f"{baseline} is better": (differences > RECALL_TOLERANCE, RED, "s"),
        f"within {tolerance_points:g} points": (differences.abs() <= RECALL_TOLERANCE, YELLOW, "^"),
        f"{variant} is better": (differences < -RECALL_TOLERANCE, GREEN, "o"),
    }
    panels = {
        "Class index, in alphabetical order": classes.index.to_series(),
        "Training images in the class": classes["label"].map(image_counts),
    }

    figure = Figure(figsize=(9, 3.6))
    panel_axes = figure.subplots(1, 2, sharey=True)
    for axes, (x_label, x_values) in zip(panel_axes, panels.items(), strict=True):
        axes.axhspan(-tolerance_points, tolerance_points, color=YELLOW, alpha=0.2, linewidth=0)
        for category, (mask, colour, marker) in categories.items():
            label = f"{category}: {mask.sum()}"
            axes.scatter(x_values[mask], 100 * differences[mask], 18, colour, marker, label=label)
        axes.set_xlabel(x_label)
    figure.axes[0].set_ylabel("Difference in recall (points)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    title = f"Per-class recall: {baseline} minus {variant}"
    save_figure(axes, output_file, title, results.load_scores(baseline)["simulated"])


@matplotlib.rc_context(PLOT_STYLE)
def draw_recall_histograms(results: StudyResults, rows: list[RowSpec], output_file: Path) -> None:
    """Plot in-domain and out-of-domain histograms of per-class recall, with a series per row."""
    figure = Figure(figsize=(9, 3.4))
    panels = {"In-domain (the paper's validation)": True, "Out-of-domain (the paper's test)": False}
    titles = [row.title for row in rows]
    for axes, (title, in_domain) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        tables = (results.compute_correctness(row.experiment, in_domain) for row in rows)
        # Each array has the shape (classes, seeds). The weights average the counts over the seeds.
        recalls = [100 * table.groupby("label").mean().to_numpy(float) for table in tables]
        weights = [np.full(recall.size, 1 / max(recall.shape[1], 1)) for recall in recalls]
        values = [recall.ravel() for recall in recalls]
        axes.hist(values, bins=10, range=(0, 100), weights=weights, label=titles, rwidth=0.85)
        axes.set(title=title, xlabel="Recall (%)", ylabel="Classes", xticks=range(0, 101, 10))
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    scores = results.load_scores(rows[0].experiment)
    title = f"Per-class recall at level '{scores['level']}'"
    save_figure(axes, output_file, title, scores["simulated"])


@matplotlib.rc_context(PLOT_STYLE)
def draw_gallery(results: StudyResults, experiment: str, output_file: Path) -> None:
    """Draw example images with their top-3 predictions, from the external sets if there are any.

    The rows show correct predictions for front views, for rear views, and incorrect predictions.
    """
    examples_by_title = _group_examples(results.load_predictions(experiment))
    row_count = len(examples_by_title)
    figure = Figure(figsize=(12, 0.4 + 2.2 * row_count))
    grid = figure.subplots(row_count, GALLERY_COLUMN_COUNT, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for row_axes, (title, examples) in zip(grid, examples_by_title.items(), strict=True):
        row_axes[0].set_ylabel(title, fontweight="bold")
        colour = RED if title == INCORRECT_TITLE else GREEN
        for axes, example in zip(row_axes, examples.itertuples(), strict=False):
            thumbnail = create_thumbnail(results.project.root, example.path, example.box)
            axes.imshow(Image.open(io.BytesIO(thumbnail)))
            axes.set_title(truncate_text(example.label, 26), color=colour)
            lines = [
                f"{truncate_text(label, 22)} {confidence:.0%}"
                for label, confidence in zip(example.top[:3], example.confidences, strict=False)
            ]
            axes.set_xlabel("\n".join(lines))
    is_simulated = results.load_scores(experiment)["simulated"]
    save_figure(grid[0, 0], output_file, f"{experiment}: top-3 predictions", is_simulated)


def _group_examples(predictions: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the candidate images for each row of the gallery, by the row's title."""
    # Sorting by content hash gives a reproducible pseudo-random order.
    predictions = predictions.sort_values("sha256")
    is_external = predictions["split"] == "external"
    if is_external.any():
        predictions = predictions[is_external]
    is_correct = predictions["label"] == get_top1_labels(predictions)
    correct_rows = predictions[is_correct]
    correct_by_title = {}
    for view in ("front", "rear"):
        view_rows = correct_rows[correct_rows["view"].str.startswith(view)]
        if len(view_rows):
            correct_by_title[f"Correct, {view}"] = view_rows
    correct_by_title = correct_by_title or {"Correct": correct_rows}
    return correct_by_title | {INCORRECT_TITLE: predictions[~is_correct]}
