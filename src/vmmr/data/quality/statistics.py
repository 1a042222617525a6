"""Class and image counts of the datasets, and the mapping from their class names to labels."""

from collections.abc import Iterator

import pandas as pd

from vmmr.core.constants import Level
from vmmr.core.taxonomy.parser import Taxonomy
from vmmr.core.taxonomy.presets import load_builtin_presets
from vmmr.data.fusion import find_shared_classes, get_preset_labels
from vmmr.data.labels import count_classes, get_labels
from vmmr.data.quality.unmatched_names import find_unmatched_names
from vmmr.data.schemas import ClassCounts, DatasetStatistics, FusionComposition
from vmmr.data.splits import EXTERNAL_SPLIT

NAME_MAPPING_COLUMNS = (
    "class",
    "in_fusion",
    "source",
    "name_in_source",
    "images",
    "matched",
    "suggestions",
)


def build_name_mapping(images: pd.DataFrame, taxonomy: Taxonomy) -> Iterator[list[object]]:
    """Yield a row of `NAME_MAPPING_COLUMNS` for each class name of each source, for manual review.

    `images` is a manifest with the columns `label` and `shared`.
    """
    unmatched_names = {
        (entry["source"], entry["name"]): entry for entry in find_unmatched_names(images, taxonomy)
    }
    counts = images.groupby(["label", "shared", "source", "name", "class", "corrected"]).size()
    for (
        label,
        is_shared,
        source,
        original_name,
        class_name,
        is_corrected,
    ), count in counts.items():
        unmatched = unmatched_names.get((source, class_name))
        if is_corrected:
            match_status = "correction"
        elif unmatched:
            match_status = f"unknown {unmatched['unknown']}"
        else:
            match_status = "taxonomy"
        suggestions = "; ".join(unmatched["suggestions"]) if unmatched else ""
        yield [label, is_shared, source, original_name, count, match_status, suggestions]


def compute_dataset_statistics(
    images: pd.DataFrame, level: Level, min_sources: int
) -> DatasetStatistics:
    """Count the images by shared class, by dataset and level, and by alternative class list.

    `images` is a manifest with the Fusion columns `label`, at `level`, and `shared`.
    """
    shared_rows = images[images["shared"]]
    return {
        "classes": {label: _count_by_source(rows) for label, rows in shared_rows.groupby("label")},
        "subsets": {
            source: _count_by_level(rows) for source, rows in images.groupby("source", sort=False)
        },
        "fusions": _compare_class_lists(
            images[images["split"] != EXTERNAL_SPLIT], level, min_sources
        ),
    }


def compute_preset_compositions(images: pd.DataFrame) -> dict[str, FusionComposition]:
    """Return how much of each built-in preset `images` covers, by the preset's name."""
    return {
        name: _compute_composition(images, get_preset_labels(images, preset), preset.classes)
        for name, preset in load_builtin_presets().items()
    }


def _count_by_source(images: pd.DataFrame) -> dict[str, int]:
    counts = images["source"].value_counts().sort_index()
    return {source: int(count) for source, count in counts.items()}


def _count_by_level(images: pd.DataFrame) -> dict[Level, ClassCounts]:
    """Count one dataset's classes and images per level (Corrales Sánchez et al., Table 6)."""
    levels: tuple[Level, ...] = ("make", "model", "model-year", "class")
    class_sizes_by_level = {level: count_classes(images, level) for level in levels}
    return {
        level: {"classes": len(class_sizes), "images": sum(class_sizes.values())}
        for level, class_sizes in class_sizes_by_level.items()
    }


def _compare_class_lists(
    images: pd.DataFrame, current_level: Level, min_sources: int
) -> dict[str, FusionComposition]:
    """Return the composition of the current class list and of each non-empty alternative.

    This corresponds to Table 10 of Corrales Sánchez et al.
    """
    current_classes = sorted(set(images.loc[images["shared"], "label"]))
    title = f"In use, by {current_level}"
    compositions = {title: _compute_composition(images, images["label"], current_classes)}

    min_sources = min(min_sources, images["source"].nunique())
    for level in ("make", "model"):
        labels = get_labels(images, level)
        classes = find_shared_classes(images, level, min_sources)
        title = f"{level.capitalize()}s in {min_sources} or more sources"
        compositions[title] = _compute_composition(images, labels, classes)
    for name, composition in compute_preset_compositions(images).items():
        compositions[f"Preset {name}"] = composition
    return {
        title: composition for title, composition in compositions.items() if composition["classes"]
    }


def _compute_composition(
    images: pd.DataFrame, labels: pd.Series, classes: list[str]
) -> FusionComposition:
    is_included = labels.isin(classes)
    counts = images.loc[is_included, "source"].value_counts()
    return {
        "classes": labels[is_included].nunique(),
        "images": int(is_included.sum()),
        "sources": {source: int(counts.get(source, 0)) for source in images["source"].unique()},
    }
