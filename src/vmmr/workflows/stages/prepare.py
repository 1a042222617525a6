"""The `prepare` stage: join the scans into one manifest, and split it by group."""

import pandas as pd

from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.core.utils.console import log_info, log_warning
from vmmr.core.utils.files import write_csv, write_json
from vmmr.data.corrections import apply_corrections
from vmmr.data.manifest import build_manifest, write_manifest
from vmmr.data.scan import filter_skipped_rows, filter_valid_rows
from vmmr.data.schemas import PreparedDataset, PreparedDatasets
from vmmr.data.splits import EXTERNAL_SPLIT, SPLIT_ORDER
from vmmr.data.training_set import compute_content_hash

LEAK_REASON = "excluded from scoring: the same image or vehicle is in training or validation"
LABEL_COLUMNS = ("class", "make", "model", "year", "type", "view", "colour")


def run_stage(project: Project) -> None:
    """Write the manifest, the leaked and skipped rows, and a summary to `build/prepare`."""
    params = project.params
    scans = {name: pd.read_parquet(project.get_scan_file(name)) for name in params.datasets}
    if params.uses_sample:
        sample_rows = pd.read_parquet(project.sample_scan_file)
        scans = dict(list(sample_rows.groupby("source", sort=False))) | scans
    images, skipped_rows, deferred_datasets = join_scans(project, scans)
    datasets = {
        name: _summarise_dataset(project, name, rows, int((skipped_rows["source"] == name).sum()))
        for name, rows in images.groupby("source", sort=False)
    }

    leaked_rows = images[images["leaked"]]
    write_manifest(project.manifest_file, images[~images["leaked"]].drop(columns="leaked"))
    write_manifest(project.leaked_file, leaked_rows.drop(columns="leaked"))
    excluded_rows = pd.concat(
        [skipped_rows, filter_skipped_rows(leaked_rows.assign(problem=LEAK_REASON))]
    )
    write_csv(
        project.skipped_file, ["source", "path", "reason"], excluded_rows.itertuples(index=False)
    )
    summary: PreparedDatasets = {"datasets": datasets, "waiting": deferred_datasets}
    write_json(project.datasets_summary_file, summary)

    for name, dataset in datasets.items():
        log_info(_format_image_counts(name, dataset))
    if len(excluded_rows):
        log_warning(f"Excluded {len(excluded_rows)} images, listed in {project.skipped_file}")
    for name in deferred_datasets:
        log_warning(f"{name} is not scored until you add a training source of real photos.")


def join_scans(
    project: Project, scans: dict[str, pd.DataFrame]
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Concatenate `scans`, apply the project's corrections, and assign the splits.

    Return the manifest (including the rows marked `leaked`), the skipped rows, and the names of
    the deferred datasets. Real datasets are deferred while the simulated sample is in use, because
    real and simulated data are never mixed.
    """
    params = project.params
    real_datasets = [
        name for name, scan in scans.items() if not filter_valid_rows(scan)["simulated"].all()
    ]
    deferred_datasets = real_datasets if params.uses_sample else []
    rows = pd.concat([scan for name, scan in scans.items() if name not in deferred_datasets])
    directories = {
        name: project.to_portable_path(directory)
        for name, directory in project.dataset_directories.items()
    }
    rows = apply_corrections(
        rows.reset_index(drop=True), project.corrections_file, project.taxonomy, directories
    )
    rows.loc[~rows["source"].isin(params.sources), "split"] = EXTERNAL_SPLIT
    if empty_datasets := set(rows["source"]) - set(rows.loc[rows["problem"] == "", "source"]):
        raise VmmrError(
            f"{project.corrections_file} skips every image of the dataset "
            f"'{min(empty_datasets)}'. Remove the dataset instead."
        )
    manifest = build_manifest(filter_valid_rows(rows), project.root, params.prepare)
    return manifest, filter_skipped_rows(rows), deferred_datasets


def _summarise_dataset(
    project: Project, name: str, rows: pd.DataFrame, skipped_count: int
) -> PreparedDataset:
    images = rows[~rows["leaked"]]
    return {
        "external": name not in project.params.sources,
        "gate": name in project.params.gate_datasets,
        "simulated": bool(rows["simulated"].any()),
        "folder": project.to_portable_path(project.dataset_directories[name]).as_posix(),
        "hash": compute_content_hash(images, LABEL_COLUMNS),
        "images": len(images),
        "groups": images["group"].nunique(),
        "splits": {
            split: int((images["split"] == split).sum()) for split in (*SPLIT_ORDER, EXTERNAL_SPLIT)
        },
        "skipped": skipped_count,
        "leaked": len(rows) - len(images),
    }


def _format_image_counts(name: str, dataset: PreparedDataset) -> str:
    counts = dataset["splits"] | {"skipped": dataset["skipped"], "leaked": dataset["leaked"]}
    counts_text = ", ".join(f"{count} {category}" for category, count in counts.items() if count)
    suffix = " (simulated)" if dataset["simulated"] else ""
    return f"{name}{suffix}: {counts_text}"
