"""The `audit` stage: find duplicates, small classes, coverage gaps and likely label errors."""

import pandas as pd

from vmmr.core.project import Project
from vmmr.core.utils.console import log_info
from vmmr.core.utils.files import write_json
from vmmr.data.fusion import assign_fusion_labels
from vmmr.data.manifest import read_manifest
from vmmr.data.quality.audit import audit_images, format_audit_summary


def run_stage(project: Project) -> None:
    """Audit the manifest, including its leaked rows, and write `build/audit.json`.

    Labels are checked only if an experiment has a frozen backbone, and only in the shared classes,
    because the experiments compute those features anyway.
    """
    manifest = read_manifest(project.manifest_file).assign(leaked=False)
    leaked_rows = read_manifest(project.leaked_file).assign(leaked=True)
    images = pd.concat([manifest, leaked_rows], ignore_index=True)
    images, classes = assign_fusion_labels(images, project.params.fusion, project.preset)
    label_scores = None
    if backbone_spec := project.params.frozen_backbone:
        from vmmr.models.anchored.backbone import FrozenBackbone
        from vmmr.training.anchored.label_errors import score_labels

        shared_rows = images[images["label"].isin(classes)]
        backbone = FrozenBackbone.from_pretrained(*backbone_spec)
        label_scores = score_labels(shared_rows, project.level, backbone, project.root)
    findings = audit_images(images, project.level, project.taxonomy, label_scores)
    write_json(project.audit_file, findings)
    for line in format_audit_summary(findings):
        log_info(line)
