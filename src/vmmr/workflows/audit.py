"""`vmmr data audit`: run the pipeline's audit on demand, on a project or on any datasets."""

from pathlib import Path

import pandas as pd

from vmmr.core.config.params import SplitConfig
from vmmr.core.config.recipes import DEFAULT_BACKBONE
from vmmr.core.constants import Level
from vmmr.core.errors import VmmrError
from vmmr.core.project import Project, get_active_taxonomy
from vmmr.core.utils.console import log_info, log_warning
from vmmr.core.utils.files import write_text
from vmmr.data.fusion import get_preset_labels
from vmmr.data.image_record import to_image_records
from vmmr.data.labels import get_labels
from vmmr.data.manifest import build_manifest
from vmmr.data.quality.audit import audit_images
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.schemas import AuditFindings
from vmmr.evaluation.report.gallery import add_thumbnails
from vmmr.evaluation.report.page import render_audit_page
from vmmr.workflows.stages.prepare import join_scans
from vmmr.workflows.stages.scan import scan_project_dataset
from vmmr.workflows.standalone import scan_directories

MAX_UNCACHED_IMAGES = 2000  # computing their features takes a few minutes on a CPU


def audit_project(
    project: Project, level: Level | None, check_labels: bool | None, page_file: Path
) -> AuditFindings:
    """Audit the project's datasets, and write the findings to the HTML file `page_file`.

    `level` defaults to the project's level or preset. See `audit_directories` for `check_labels`.
    """
    scans = {name: scan_project_dataset(project, name) for name in project.dataset_paths}
    images, _, _ = join_scans(project, scans)
    if project.preset and not level:
        images["label"] = get_preset_labels(images, project.preset)
    else:
        images["label"] = get_labels(images, level or project.level)
    backbone_spec = project.params.frozen_backbone or (DEFAULT_BACKBONE, None)
    level = level or project.level
    label_scores = _compute_label_scores(images, level, project.root, backbone_spec, check_labels)
    findings = audit_images(images, level, project.taxonomy, label_scores)
    _write_page(page_file, findings, project.root)
    return findings


def audit_directories(
    locations: list[DatasetLocation],
    level: Level,
    check_labels: bool | None,
    page_file: Path | None,
) -> AuditFindings:
    """Audit datasets outside a project, and write the HTML file `page_file` if it is set.

    `check_labels` enables or disables the detection of label errors. With None, it runs on real
    images only, and skips those without cached features if there are over `MAX_UNCACHED_IMAGES`.
    """
    images = build_manifest(scan_directories(locations), Path(), SplitConfig())
    images["label"] = get_labels(images, level)
    backbone_spec = (DEFAULT_BACKBONE, None)
    label_scores = _compute_label_scores(images, level, Path(), backbone_spec, check_labels)
    findings = audit_images(images, level, get_active_taxonomy(), label_scores)
    if page_file:
        _write_page(page_file, findings, Path())
    return findings


def _compute_label_scores(
    images: pd.DataFrame,
    level: Level,
    image_root: Path,
    backbone_spec: tuple[str, int | None],
    check_labels: bool | None,
) -> pd.DataFrame | None:
    """Return None if the check is skipped. `backbone_spec` is a name and an image size."""
    if check_labels is False or (check_labels is None and images["simulated"].any()):
        return None
    from vmmr.models.anchored.backbone import FrozenBackbone
    from vmmr.training.anchored.label_errors import score_labels

    try:
        backbone = FrozenBackbone.from_pretrained(*backbone_spec)
    except VmmrError as error:
        if check_labels:
            raise
        log_warning(f"{error}\nThe audit continues without checking for label errors.")
        return None
    rows = images[images["label"] != ""]
    is_cached = backbone.has_cached_features(to_image_records(rows, image_root))
    uncached_count = is_cached.count(False)
    if not check_labels and uncached_count > MAX_UNCACHED_IMAGES:
        log_info(
            f"Skipped the label check for {uncached_count} images without cached features. "
            "Pass --check-labels to include them."
        )
        rows = rows[is_cached]
    return score_labels(rows, level, backbone, image_root)


def _write_page(page_file: Path, findings: AuditFindings, image_root: Path) -> None:
    write_text(page_file, render_audit_page(add_thumbnails(findings, image_root)))
    log_info(f"Wrote the findings, with thumbnails, to {page_file}")
