"""Draw the figures of the study `views`: example images and confusion matrices."""

from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from vmmr.data.viewpoints import DIRECTIONS, VIEWS
from vmmr.evaluation.report.figures import COLOUR_MAP, PLOT_STYLE, save_figure


@matplotlib.rc_context(PLOT_STYLE)
def draw_view_grid(images: pd.DataFrame, output_file: Path) -> None:
    """Draw one car from each of the 25 views, and fill the last row with other vehicle types."""
    standard_images = images[~images["is_between_views"] & (images["view"] != "")]
    is_car = standard_images["type"] == "car"
    first_car = standard_images.loc[is_car, "group"].iloc[0]
    car_images = standard_images[standard_images["group"] == first_car]
    paths_by_view = dict(zip(car_images["view"], car_images["path"], strict=True))
    cells = [
        (f"{view} ({azimuth}°, {inclination}°)", paths_by_view[view])
        for view, (azimuth, inclination) in VIEWS.items()
    ]
    big_vehicle_images = standard_images[(standard_images["view"] == "front-left-30") & ~is_car]
    big_vehicle_images = big_vehicle_images.groupby("type").head(4)
    cells += zip(big_vehicle_images["type"], big_vehicle_images["path"], strict=True)

    grid = Figure(figsize=(14, 4.9)).subplots(4, len(DIRECTIONS))
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, (title, path) in zip(grid.flat, cells, strict=False):
        with Image.open(path) as image:
            axes.imshow(image)
        axes.set_title(title, fontsize=8)
    save_figure(grid[0, 0], output_file, "The 25 views, by azimuth and inclination", simulated=True)


@matplotlib.rc_context(PLOT_STYLE)
def draw_confusion_matrix(
    predictions: pd.DataFrame, classes: list[str], title: str, output_file: Path
) -> None:
    """Draw the row-normalised confusion matrix of the columns `label` and `predicted_label`."""
    matrix = pd.crosstab(predictions["label"], predictions["predicted_label"], normalize="index")
    matrix = matrix.reindex(index=classes, columns=classes, fill_value=0)
    height_inches = 3 + 0.17 * len(classes)
    axes = Figure(figsize=(height_inches + 0.8, height_inches)).subplots()
    heatmap = axes.imshow(100 * matrix.to_numpy(), cmap=COLOUR_MAP, vmin=0, vmax=100)
    axes.set_xticks(range(len(classes)), classes, rotation=90, fontsize=7)
    axes.set_yticks(range(len(classes)), classes, fontsize=7)
    axes.set(xlabel="Predicted label", ylabel="True label")
    axes.figure.colorbar(heatmap, shrink=0.6, label="% of the row")
    save_figure(axes, output_file, title, simulated=True)
