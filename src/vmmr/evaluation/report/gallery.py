"""Select example images for the report, and create their thumbnails."""

import io
from pathlib import Path
from typing import TypedDict

import pandas as pd

from vmmr.data.image_record import ImageRecord
from vmmr.data.images import UnreadableImageError, load_image
from vmmr.data.schemas import AuditedImage, AuditFindings, DuplicateCluster, LabelError
from vmmr.evaluation.metrics import get_top1_labels

EXAMPLES_PER_OUTCOME = 3  # correct and incorrect predictions, for each dataset
LABELS_PER_EXAMPLE = 3
MAX_DUPLICATE_CLUSTERS = 18
MAX_IMAGES_PER_CLUSTER = 3
MAX_LABEL_ERRORS = 24
THUMBNAIL_SIZE_PIXELS = (220, 165)  # (width, height)


class GalleryExample(TypedDict):
    """A test image and the model's prediction for it."""

    path: str
    label: str  # the true label
    is_correct: bool
    top: list[tuple[str, float]]  # the most probable labels, with their confidences
    jpeg: bytes


type Gallery = dict[str, list[GalleryExample]]  # by dataset


class PreviewedImage(AuditedImage):
    """An audited image with its thumbnail."""

    jpeg: bytes


class PreviewedLabelError(LabelError):
    """A suspected label error with its thumbnail."""

    jpeg: bytes


class PreviewedCluster(DuplicateCluster):
    """A cluster of duplicates with thumbnails of its first images."""

    image_previews: list[PreviewedImage]


class AuditWithThumbnails(AuditFindings):
    """An audit's findings with thumbnails of the first duplicates and label errors."""

    cluster_previews: list[PreviewedCluster]
    label_error_previews: list[PreviewedLabelError]


def build_gallery(predictions: pd.DataFrame, image_root: Path) -> Gallery:
    """Select a few correct and then a few incorrect predictions from each dataset.

    Images are taken in order of their content hash. That is effectively random, and selects the
    same images for models whose predictions agree.
    """
    rows = predictions[predictions["top"].map(len) > 0]  # release 0.1.0 stored empty lists
    rows = rows.assign(is_correct=get_top1_labels(rows) == rows["label"])
    rows = rows.sort_values(["is_correct", "sha256"], ascending=[False, True])
    gallery: Gallery = {}
    for row in rows.groupby(["source", "is_correct"]).head(EXAMPLES_PER_OUTCOME).itertuples():
        gallery.setdefault(row.source, []).append(
            {
                "path": row.path,
                "label": row.label,
                "is_correct": row.is_correct,
                "top": list(zip(row.top, row.confidences, strict=True))[:LABELS_PER_EXAMPLE],
                "jpeg": create_thumbnail(image_root, row.path, row.box),
            }
        )
    return gallery


def add_thumbnails(findings: AuditFindings, image_root: Path) -> AuditWithThumbnails:
    """Return a copy of `findings` with thumbnails of the first duplicates and label errors."""
    cluster_previews: list[PreviewedCluster] = []
    for cluster in findings["duplicates"][:MAX_DUPLICATE_CLUSTERS]:
        image_previews: list[PreviewedImage] = [
            {**image, "jpeg": create_thumbnail(image_root, image["path"], image["box"])}
            for image in cluster["images"][:MAX_IMAGES_PER_CLUSTER]
        ]
        cluster_previews.append({**cluster, "image_previews": image_previews})
    label_error_previews: list[PreviewedLabelError] = [
        {**image, "jpeg": create_thumbnail(image_root, image["path"], image["box"])}
        for image in findings["wrong_labels"][:MAX_LABEL_ERRORS]
    ]
    return {
        **findings,
        "cluster_previews": cluster_previews,
        "label_error_previews": label_error_previews,
    }


def create_thumbnail(image_root: Path, path: str, box: str) -> bytes:
    """Return a JPEG thumbnail of the image at `path`, cropped to `box` unless that is empty.

    Raise `VmmrError` if the image cannot be read.
    """
    record = ImageRecord(image_root, path, sha256="", box=box)
    try:
        image = load_image(record.image, max(THUMBNAIL_SIZE_PIXELS))
    except UnreadableImageError as error:
        raise record.create_read_error(error) from None
    image.thumbnail(THUMBNAIL_SIZE_PIXELS)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
