"""Select the Fusion classes: those that several sources share, so that models are comparable."""

import pandas as pd

from vmmr.core.config.params import FusionConfig
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.taxonomy.presets import Preset
from vmmr.data.labels import get_labels
from vmmr.data.splits import EXTERNAL_SPLIT

MAX_EXAMPLE_LABELS = 6  # per source, in the error message


def assign_fusion_labels(
    manifest: pd.DataFrame, config: FusionConfig, preset: Preset | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Return `manifest` with a `label` column added, and the sorted list of shared classes.

    With a `preset`, the classes are those of the preset that any source has, and `config` is
    ignored. External datasets affect neither the classes nor their spelling.
    """
    is_source = manifest["split"] != EXTERNAL_SPLIT
    if preset:
        images = manifest.assign(label=get_preset_labels(manifest, preset))
        return images, sorted(set(images.loc[is_source, "label"]) & set(preset.classes))
    min_sources = _limit_min_sources(manifest, config)
    classes = find_shared_classes(manifest[is_source], config.level, min_sources)
    return manifest.assign(label=get_labels(manifest, config.level, classes)), classes


def select_shared_classes(
    manifest: pd.DataFrame, config: FusionConfig, preset: Preset | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Return `assign_fusion_labels`, or raise `VmmrError` if there are fewer than two classes."""
    images, classes = assign_fusion_labels(manifest, config, preset)
    if len(classes) >= 2:
        return images, classes
    if preset:
        criterion = "in the preset"
        hint = "choose another fusion.preset"
    else:
        min_sources = _limit_min_sources(manifest, config)
        criterion = f"shared by {min_sources} of the sources at level '{config.level}'"
        hint = "lower fusion.min_sources or change fusion.level"
    source_images = images[images["split"] != EXTERNAL_SPLIT]
    raise VmmrError(_format_too_few_classes(source_images, classes, criterion, hint))


def find_shared_classes(images: pd.DataFrame, level: Level, min_sources: int) -> list[str]:
    """Return the sorted labels at `level` that occur in at least `min_sources` sources."""
    labels = get_labels(images, level)
    source_counts = images["source"][labels != ""].groupby(labels).nunique()
    return sorted(source_counts.index[source_counts >= min_sources])


def get_preset_labels(images: pd.DataFrame, preset: Preset) -> pd.Series:
    """Return each row's label at `preset.level`, with the preset's members mapped to their class.

    A match on the dataset's `class` name takes precedence over a match on the parsed label. A name
    in `preset.left_out` gets a separate label, so that it belongs to none of `preset.classes`.
    """
    label_by_key = {
        normalise_name(name): label for label, names in preset.members.items() for name in names
    }
    label_by_key |= {normalise_name(name): f"{name} (left out)" for name in preset.left_out}

    def map_members(names: pd.Series) -> pd.Series:
        return names.map({name: label_by_key.get(normalise_name(name)) for name in names.unique()})

    labels = get_labels(images, preset.level, preset.classes)
    return map_members(images["class"]).fillna(map_members(labels)).fillna(labels).astype(str)


def _limit_min_sources(manifest: pd.DataFrame, config: FusionConfig) -> int:
    source_count = manifest.loc[manifest["split"] != EXTERNAL_SPLIT, "source"].nunique()
    return min(config.min_sources, source_count)


def _format_too_few_classes(
    images: pd.DataFrame, classes: list[str], criterion: str, hint: str
) -> str:
    subject = f"Only one class ({classes[0]})" if classes else "No class"
    lines = [
        f"{subject} is {criterion}, but training needs at least two. In params.yaml, {hint}; or "
        "add a source with the same classes. The first labels of each source are:"
    ]
    for source, labels in images.groupby("source")["label"]:
        examples = sorted(set(labels) - {""})[:MAX_EXAMPLE_LABELS]
        lines.append(f"  {source}: {', '.join(examples) or 'no labels at this level'}")
    return "\n".join(lines)
