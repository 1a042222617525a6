"""The `fusion` stage: select the classes that the sources share, and each experiment's rows."""

import pandas as pd

from vmmr.core.config.params import FUSION_NAME, OWN_CLASSES
from vmmr.core.constants import CATALOGUE_LEVELS
from vmmr.core.project import Project
from vmmr.core.utils.console import log_info, log_warning
from vmmr.core.utils.files import read_json, write_csv, write_json, write_parquet
from vmmr.data.fusion import assign_fusion_labels, find_shared_classes, select_shared_classes
from vmmr.data.labels import find_default_level, get_labels
from vmmr.data.manifest import read_manifest
from vmmr.data.quality.statistics import (
    NAME_MAPPING_COLUMNS,
    build_name_mapping,
    compute_dataset_statistics,
)
from vmmr.data.splits import SCORED_SPLITS
from vmmr.data.training_set import (
    keep_largest_classes,
    select_training_set,
    subsample_images,
    write_training_set,
)
from vmmr.data.viewpoints import merge_viewpoints

TEST_COLUMNS = ["source", "path", "sha256", "box", "group", "view", "split", "label", "shared"]


def run_stage(project: Project) -> None:
    """Write each experiment's training, test and gate sets, and the summaries in `build/fusion`."""
    params = project.params
    manifest = read_manifest(project.manifest_file)
    images, classes = assign_fusion_labels(manifest, params.fusion, project.preset)
    images["shared"] = images["label"].isin(classes)
    log_info(f"Fusion has {len(classes)} classes at level '{project.level}'.")
    if project.preset and (missing_classes := sorted(set(project.preset.classes) - set(classes))):
        log_warning(f"These classes of the preset are in no source: {', '.join(missing_classes)}.")

    for experiment in params.experiments:
        _write_experiment_sets(project, experiment, manifest)
    write_csv(
        project.fusion_names_file,
        NAME_MAPPING_COLUMNS,
        build_name_mapping(images, project.taxonomy),
    )

    datasets = read_json(project.datasets_summary_file)["datasets"]
    test_set_types = dict.fromkeys(params.sources, "source") | {FUSION_NAME: "pooled"}
    for name, dataset in datasets.items():
        if dataset["external"]:
            test_set_types[name] = "gate" if dataset["gate"] else "external"
    write_json(project.fusion_summary_file, {"level": project.level, "test_sets": test_set_types})
    write_json(
        project.fusion_tables_file,
        compute_dataset_statistics(images, project.level, params.fusion.min_sources),
    )


def _label_images(project: Project, experiment: str, manifest: pd.DataFrame) -> pd.DataFrame:
    """Add `label`, and the masks `selected` (a class to train on) and `shared` (a pooled class)."""
    config = project.get_training_config(experiment)
    level = project.get_level(experiment)
    fusion_config = project.params.fusion.model_copy(update={"level": level})
    if project.get_class_selection(experiment) == OWN_CLASSES:
        source_rows = manifest[manifest["source"].isin(project.params.get_sources(experiment))]
        classes = find_shared_classes(source_rows, level, min_sources=1)
        images = manifest.assign(label=get_labels(manifest, level, classes))
    else:
        preset = project.get_preset(experiment)
        images, classes = select_shared_classes(manifest, fusion_config, preset)
    images["selected"] = images["label"].isin(classes)
    images["shared"] = images["selected"]
    if config.classes != project.get_class_selection(experiment):
        # An open-set model trains on all its sources' classes, but Fusion defines the pooled set.
        fusion_images, fusion_classes = assign_fusion_labels(manifest, fusion_config)
        images["shared"] = fusion_images["label"].isin(fusion_classes)
    return images


def _suggest_fix(experiment: str, source_images: pd.DataFrame) -> str:
    """Return the hint for an experiment whose `source_images` have too few classes."""
    if (source_images["label"] == "").all() and (level := find_default_level(source_images)):
        return f"In params.yaml, set fusion.level or experiments.{experiment}.level to '{level}'."
    return "In params.yaml, remove the experiment or lower fusion.min_sources."


def _write_experiment_sets(project: Project, experiment: str, manifest: pd.DataFrame) -> None:
    params = project.params
    config = project.get_training_config(experiment)
    level = project.get_level(experiment)
    sources = params.get_sources(experiment)

    manifest = merge_viewpoints(manifest, config)
    images = _label_images(project, experiment, manifest)
    # Before any limit applies: a candidate must not choose the images that it is judged on.
    write_parquet(project.get_gate_set_file(experiment), _select_gate_rows(project, images))
    if config.max_classes:
        manifest = keep_largest_classes(manifest, sources, config.max_classes)
        images = _label_images(project, experiment, manifest)
    if config.max_images:
        images = subsample_images(images, config.max_images)

    source_images = images[images["source"].isin(sources)]
    candidate_rows = source_images[source_images["selected"]]
    class_selection = project.get_class_selection(experiment)
    training_rows = select_training_set(
        candidate_rows,
        subject=f"The experiment '{experiment}' (level '{level}', classes '{class_selection}')",
        hint=_suggest_fix(experiment, source_images),
        is_open_set=config.is_open_set and level in CATALOGUE_LEVELS,
    )
    write_training_set(project.get_training_set_file(experiment), training_rows)
    if missing_classes := sorted(set(candidate_rows["label"]) - set(training_rows["label"])):
        log_warning(
            f"The experiment '{experiment}' has no training image for these classes: "
            f"{', '.join(missing_classes)}."
        )

    labelled_rows = images[images["label"] != ""]
    is_scored = labelled_rows["split"].isin(SCORED_SPLITS)
    write_parquet(project.get_test_set_file(experiment), labelled_rows.loc[is_scored, TEST_COLUMNS])


def _select_gate_rows(project: Project, images: pd.DataFrame) -> pd.DataFrame:
    """Return the labelled rows of every validation split and gate set."""
    is_gate = images["source"].isin(project.params.gate_datasets)
    # Duplicates of test images are excluded from gate sets, or promotion would select on test data.
    test_pictures = images.loc[images["split"].isin(SCORED_SPLITS) & ~is_gate, "picture"]
    is_gate &= ~images["picture"].isin(test_pictures)
    is_selected = (images["split"] == "validation") | is_gate
    return images.loc[is_selected & (images["label"] != ""), TEST_COLUMNS]
