"""The `vmmr data` commands that audit datasets or convert published material."""

from pathlib import Path
from typing import Annotated

import typer

from vmmr.cli.data import print_unmatched_names
from vmmr.cli.options import DatasetFormatOption, JsonOption, SubsetOption, UseBoxesOption
from vmmr.cli.output import print_json, print_table
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError
from vmmr.data.schemas import AuditFindings, DatasetCoverage, DuplicateCluster

MAX_LISTED_FINDINGS = 10


def audit_datasets(
    dataset_paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="PATH", help="The datasets to audit.", show_default="the project's datasets"
        ),
    ] = None,
    level: Annotated[
        Level | None,
        typer.Option(
            "--level",
            help="The label level to audit.",
            show_default="the project's level, or make with PATH",
        ),
    ] = None,
    check_labels: Annotated[
        bool | None,
        typer.Option(
            "--check-labels/--no-check-labels",
            help="Detect likely label errors, which requires a backbone's features of each image.",
            show_default="for real images, if it takes only a few minutes",
        ),
    ] = None,
    page_file: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="FILE",
            help="The HTML page to write, with thumbnails of the findings.",
            show_default="reports/audit.html, or no page with PATH",
        ),
    ] = None,
    format_name: DatasetFormatOption = None,
    subset: SubsetOption = None,
    use_boxes: UseBoxesOption = True,
    as_json: JsonOption = False,
) -> None:
    """Find duplicates, label conflicts, likely label errors, small classes and coverage gaps."""
    from vmmr.core.project import Project
    from vmmr.data.readers.factory import DatasetLocation
    from vmmr.workflows.audit import audit_directories, audit_project

    if page_file and page_file.suffix.lower() not in (".html", ".htm"):
        raise VmmrError(f"--out {page_file} must name an HTML file. Use the suffix .html.")
    if dataset_paths:
        locations = [
            DatasetLocation.from_path(path, format_name, subset, use_boxes)
            for path in dataset_paths
        ]
        findings = audit_directories(locations, level or "make", check_labels, page_file)
    else:
        project = Project.require_enclosing()
        findings = audit_project(project, level, check_labels, page_file or project.audit_page_file)
    if as_json:
        print_json(findings)
    else:
        _print_findings(findings)


def _print_findings(findings: AuditFindings) -> None:
    from vmmr.data.quality.audit import format_audit_summary

    print_table(
        ["Dataset", "Images", "Classes", "Largest : smallest", "Views", "Years"],
        (_format_coverage_row(name, coverage) for name, coverage in findings["datasets"].items()),
        f"By {findings['level']}",
        findings["simulated"],
    )
    if conflicts := [cluster for cluster in findings["duplicates"] if cluster["conflicting"]]:
        print_table(
            ["Duplicates with conflicting labels"],
            ([_format_cluster(cluster)] for cluster in conflicts[:MAX_LISTED_FINDINGS]),
        )
    if label_errors := findings["wrong_labels"][:MAX_LISTED_FINDINGS]:
        print_table(
            ["Likely label error", "Label", "Prediction"],
            ([error["path"], error["label"], error["guess"]] for error in label_errors),
        )
    print_unmatched_names(findings["unmatched"][:MAX_LISTED_FINDINGS])
    print("\n".join(format_audit_summary(findings)))


def _format_coverage_row(dataset_name: str, coverage: DatasetCoverage) -> list[object]:
    years = coverage["years"]
    return [
        dataset_name,
        coverage["images"],
        len(coverage["classes"]),
        coverage["imbalance"] or "–",
        ", ".join(coverage["views"]),
        f"{min(years)} to {max(years)}" if years else "",
    ]


def _format_cluster(cluster: DuplicateCluster) -> str:
    images = cluster["images"][:MAX_LISTED_FINDINGS]
    return "\n".join(f"{image['path']}: {image['class']}" for image in images)


def extract_prevention_crops(
    drive_directories: Annotated[
        list[Path],
        typer.Argument(
            metavar="DRIVE", help="PREVENTION drives, or directories that contain them."
        ),
    ],
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out", metavar="DIR", help="A new or empty directory for the crops and labels.csv."
        ),
    ],
    crops_per_track: Annotated[
        int,
        typer.Option(
            "--per-track", metavar="N", min=1, help="The number of crops per tracked vehicle."
        ),
    ] = 3,
    min_box_size: Annotated[
        int,
        typer.Option(
            "--min-size",
            metavar="PIXELS",
            min=2,
            help="The minimum length of a bounding box's shorter side.",
        ),
    ] = 40,
    categories: Annotated[
        list[str] | None,
        typer.Option(
            "--category",
            metavar="ID",
            help="The detector's number of an object category to keep. Can be repeated.",
            show_default="all",
        ),
    ] = None,
    model_reference: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="REF",
            help="A model, such as zero-shot, whose predictions are added in separate columns.",
        ),
    ] = None,
) -> None:
    """Extract vehicle crops from PREVENTION drives, and write a table for manual labelling."""
    from vmmr.registry.resolver import load_predictor
    from vmmr.workflows.labelling import extract_drive_crops

    crop_count, track_count = extract_drive_crops(
        drive_directories,
        output_directory,
        per_track=crops_per_track,
        min_size=min_box_size,
        categories=categories or (),
        named_predictor=(model_reference, load_predictor(model_reference))
        if model_reference
        else None,
    )
    print(
        f"Extracted {crop_count} crops from {track_count} tracks. In "
        f"{output_directory / 'labels.csv'}, enter the make, and the model if known, on one row of "
        f"each track. Then run `vmmr data add prevention {output_directory}`."
    )


def import_fusion_presets(
    class_files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE", help="FusionMakers.txt, FusionModels.txt or both."),
    ],
) -> None:
    """Import the class lists published by Corrales Sánchez et al. as presets of the project."""
    from vmmr.core.project import Project
    from vmmr.workflows.workspace.presets import import_presets

    for name, preset_file, class_count in import_presets(Project.require_enclosing(), class_files):
        print(
            f"Wrote {preset_file} with {class_count} classes. To use it, set `fusion.preset` to "
            f"{name}."
        )
