"""Read COCO's object detection JSON, including CVAT's `attributes` and Roboflow's splits."""

from collections.abc import Iterator
from pathlib import Path

from vmmr.data.boxes import Box
from vmmr.data.readers.base import ReadOptions
from vmmr.data.readers.exports import common
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_rows import LabelRow

KEYS = (b'"categories"', b'"category_id"', b'"file_name"')  # a large file may start with any


def is_annotation_file(file: Path) -> bool:
    """Return whether the start of the JSON `file` has COCO's keys."""
    preview = common.read_preview(file)
    return b"{" in preview[:8] and any(key in preview for key in KEYS)


def read_rows(options: ReadOptions, image_index: ImageIndex) -> Iterator[LabelRow]:
    """Yield a row for each annotation but crowds. `bbox` is the top-left corner and the size."""
    for file in filter(is_annotation_file, common.list_annotation_files(options, ".json")):
        with common.translate_parse_errors(file, "COCO JSON"):
            content = common.load_json(file)
            if not options.table and not {"annotations", "categories"} <= content.keys():
                continue  # such as captions, or a list of test images
            names = {entry["id"]: str(entry["name"]) for entry in content["categories"]}
            paths = {entry["id"]: entry["file_name"] for entry in content["images"]}
            for annotation in content["annotations"]:
                if annotation.get("iscrowd"):
                    continue
                values = annotation.get("bbox")
                attributes = annotation.get("attributes")
                yield from common.build_rows(
                    image_index,
                    file,
                    paths[annotation["image_id"]],
                    names[annotation["category_id"]],
                    Box.from_values(list(map(float, values)), "corner") if values else None,
                    {"track": annotation.get("track_id")}
                    | (attributes if isinstance(attributes, dict) else {}),
                )
