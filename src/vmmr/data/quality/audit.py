"""Audit datasets for duplicates, leakage, label errors, small classes and unmatched names."""

import pandas as pd

from vmmr.core.constants import Level
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.taxonomy.parser import Taxonomy
from vmmr.data.grouping import count_grouped_images, format_grouped_images
from vmmr.data.labels import find_unrecognised_rows
from vmmr.data.quality.unmatched_names import find_unmatched_names
from vmmr.data.schemas import AuditFindings, DatasetCoverage, DuplicateCluster, LabelError
from vmmr.data.splits import find_small_classes

# A label is reported as an error only if both probabilities pass their threshold.
MIN_PREDICTED_PROBABILITY = 0.7
MAX_ANNOTATED_PROBABILITY = 0.1
AUDITED_IMAGE_COLUMNS = ["source", "path", "box", "class", "label", "split", "leaked"]
MAX_NAMES_PER_LINE = 8


def audit_images(
    images: pd.DataFrame, level: Level, taxonomy: Taxonomy, label_scores: pd.DataFrame | None
) -> AuditFindings:
    """Return the audit's findings for `images`.

    Args:
        images: A manifest that includes its leaked rows, with the columns `leaked` and `label`.
        level: The level of `label`.
        taxonomy: The taxonomy to match the class names against.
        label_scores: The out-of-fold `guess`, `confidence` and `support` of the checked rows,
            indexed like `images`. None if the labels were not checked.
    """
    return {
        "level": level,
        "simulated": bool(images["simulated"].any()),
        "datasets": {
            source: _compute_coverage(rows) for source, rows in images.groupby("source", sort=False)
        },
        "duplicates": _list_duplicate_clusters(images),
        "too_small": find_small_classes(images[~images["leaked"]]),
        "unmatched": find_unmatched_names(images, taxonomy),
        "labels_checked": 0 if label_scores is None else len(label_scores),
        "wrong_labels": [] if label_scores is None else _find_label_errors(images, label_scores),
    }


def format_audit_summary(findings: AuditFindings) -> list[str]:
    """Return a few lines of plain text that summarise `findings`."""
    clusters = findings["duplicates"]
    exact_count = sum(cluster["exact"] for cluster in clusters)
    near_count = len(clusters) - exact_count
    cross_source_count = sum(cluster["across_sources"] for cluster in clusters)
    conflict_count = sum(cluster["conflicting"] for cluster in clusters)
    leaked_count = sum(dataset["leaked"] for dataset in findings["datasets"].values())
    lines = [
        f"Duplicates: {len(clusters)} clusters ({exact_count} exact, {near_count} near), "
        f"{cross_source_count} across sources, {conflict_count} with conflicting labels. "
        f"{leaked_count} leaked images are excluded from evaluation."
    ]
    lines += [
        f"Grouped images in {source}: {format_grouped_images(dataset['grouped'])}."
        for source, dataset in findings["datasets"].items()
        if dataset["grouped"]
    ]

    if checked_count := findings["labels_checked"]:
        error_count = len(findings["wrong_labels"])
        lines.append(f"Likely label errors: {error_count} of {checked_count} checked.")
    else:
        lines.append("Labels were not checked. Run `vmmr data audit --check-labels` to check them.")

    small_classes = [f"{entry['class']} in {entry['source']}" for entry in findings["too_small"]]
    if small_classes:
        lines.append(f"Classes too small to split: {_format_names(small_classes)}.")
    unknown_makes = [entry["name"] for entry in findings["unmatched"] if entry["unknown"] == "make"]
    if unknown_makes:
        lines.append(f"Names with an unknown make: {_format_names(unknown_makes)}.")
    return lines


def _format_names(names: list[str]) -> str:
    text = ", ".join(names[:MAX_NAMES_PER_LINE])
    if len(names) > MAX_NAMES_PER_LINE:
        text += f", and {len(names) - MAX_NAMES_PER_LINE} more"
    return text


def _compute_coverage(rows: pd.DataFrame) -> DatasetCoverage:
    def count_values(column: str) -> dict[str, int]:
        counts = rows.loc[rows[column] != "", column].value_counts().sort_index()
        return {value: int(count) for value, count in counts.items()}

    class_sizes = dict(sorted(count_values("label").items(), key=lambda item: -item[1]))
    sizes = class_sizes.values()
    return {
        "images": len(rows),
        "leaked": int(rows["leaked"].sum()),
        "grouped": count_grouped_images(rows),
        "classes": class_sizes,
        "imbalance": round(max(sizes) / min(sizes), 1) if sizes else None,
        "views": count_values("view"),
        "years": count_values("year"),
    }


def _list_duplicate_clusters(images: pd.DataFrame) -> list[DuplicateCluster]:
    """List the clusters of two or more rows, starting with those that most need review."""
    duplicates = images[images.duplicated("picture", keep=False)]
    label_fields = duplicates[["make", "model", "year", "type"]].assign(
        unrecognised_name=duplicates["class"].where(find_unrecognised_rows(duplicates), "")
    )
    # An empty field becomes None, which `nunique` ignores, so it conflicts with nothing.
    label_keys = label_fields.map(lambda name: normalise_name(name) or None)
    distinct_counts = label_keys.groupby(duplicates["picture"]).nunique()

    content_keys = duplicates["sha256"] + duplicates["box"]
    clusters = duplicates.assign(content=content_keys).groupby("picture")
    cluster_flags = pd.DataFrame(
        {
            "conflicting": (distinct_counts > 1).any(axis="columns"),
            "across_sources": clusters["source"].nunique() > 1,
            "exact": clusters["content"].nunique() == 1,
        }
    ).sort_values(["conflicting", "across_sources", "exact"], ascending=[False, False, True])

    records = duplicates[AUDITED_IMAGE_COLUMNS].to_dict("records")
    indices_by_cluster = clusters.indices
    return [
        flags | {"images": [records[index] for index in indices_by_cluster[cluster_id]]}
        for cluster_id, flags in cluster_flags.to_dict("index").items()
    ]


def _find_label_errors(images: pd.DataFrame, label_scores: pd.DataFrame) -> list[LabelError]:
    """Return the rows that are confidently predicted as another class, lowest `support` first."""
    is_confident = label_scores["confidence"] >= MIN_PREDICTED_PROBABILITY
    is_unsupported = label_scores["support"] <= MAX_ANNOTATED_PROBABILITY
    error_scores = label_scores[is_confident & is_unsupported]
    rows = images[AUDITED_IMAGE_COLUMNS].join(error_scores, how="inner").sort_values("support")
    return rows.astype({"confidence": float, "support": float}).round(4).to_dict("records")
