"""Read the XML formats: Pascal VOC, and CVAT's formats for images and for video."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from vmmr.data.boxes import Box
from vmmr.data.readers.base import SPLIT_NAMES, ReadOptions
from vmmr.data.readers.exports import common
from vmmr.data.readers.image_index import ImageIndex
from vmmr.data.readers.label_rows import LabelRow

VOC_EDGES = ("xmin", "ymin", "xmax", "ymax")
CVAT_EDGES = ("xtl", "ytl", "xbr", "ybr")


def is_voc_file(file: Path) -> bool:
    """Return whether the XML `file` is a Pascal VOC annotation."""
    preview = common.read_preview(file)
    return b"<annotation>" in preview or b"<annotation " in preview


def is_cvat_file(file: Path) -> bool:
    """Return whether the XML `file` is in one of CVAT's own formats."""
    return b"<annotations>" in common.read_preview(file)


def read_voc_rows(options: ReadOptions, image_index: ImageIndex) -> Iterator[LabelRow]:
    """Yield a row for each `object`, with the split that `ImageSets/Main` gives its image."""
    splits = {
        stem: file.stem
        for file in sorted(options.directory.glob("**/ImageSets/Main/*.txt"))
        if file.stem in SPLIT_NAMES
        for stem in common.read_names(file)
    }
    for file in filter(is_voc_file, common.list_annotation_files(options, ".xml")):
        with common.translate_parse_errors(file, "Pascal VOC"):
            root = common.load_xml(file)
            # `filename` is often outdated, since renaming the files does not change it.
            path = image_index.resolve_name(file.name, file) or root.findtext("filename", file.name)
            for element in root.findall("object"):
                edges = [round(float(element.findtext(f"bndbox/{name}", ""))) for name in VOC_EDGES]
                attributes = {
                    entry.findtext("name", ""): entry.findtext("value")
                    for entry in element.findall("attributes/attribute")
                }
                attributes["split"] = splits.get(file.stem)
                rows = common.build_rows(
                    image_index,
                    file,
                    path,
                    element.findtext("name", "").strip(),
                    Box.from_one_based(*edges),
                    attributes,
                )
                for row in rows:  # each file is one frame, so tracks continue in its directory
                    if "sequence" in row.cells:
                        row.cells["sequence"] = row.cells["sequence"].rpartition("/")[0]
                    yield row


def read_cvat_rows(options: ReadOptions, image_index: ImageIndex) -> Iterator[LabelRow]:
    """Yield a row for each box, polygon and tag of an image, and each visible box of a track."""
    for file in filter(is_cvat_file, common.list_annotation_files(options, ".xml")):
        with common.translate_parse_errors(file, "CVAT XML"):
            root = common.load_xml(file)
            for image in root.findall("image"):
                shapes = [*image.findall("box"), *image.findall("polygon")] or image.findall("tag")
                subset = image.get("subset", "").lower()
                for shape in shapes:
                    attributes = _read_cvat_attributes(shape) | {"split": SPLIT_NAMES.get(subset)}
                    yield from common.build_rows(
                        image_index,
                        file,
                        image.attrib["name"],
                        shape.attrib["label"],
                        _read_cvat_box(shape),
                        attributes,
                    )
            for track in root.findall("track"):
                for shape in track:
                    if shape.tag in ("box", "polygon") and shape.get("outside") != "1":
                        path = f"frame_{int(shape.attrib['frame']):06}.png"
                        attributes = _read_cvat_attributes(shape) | {"track": track.get("id")}
                        yield from common.build_rows(
                            image_index,
                            file,
                            path,
                            track.attrib["label"],
                            _read_cvat_box(shape),
                            attributes,
                        )


def _read_cvat_attributes(shape: Element) -> dict[str, str | None]:
    return {entry.attrib["name"]: entry.text for entry in shape.findall("attribute")}


def _read_cvat_box(shape: Element) -> Box | None:
    if shape.tag == "box":
        return Box.from_floats(*(float(shape.attrib[name]) for name in CVAT_EDGES))
    if shape.tag == "polygon":
        points = (map(float, point.split(",")) for point in shape.attrib["points"].split(";"))
        x_values, y_values = zip(*points, strict=True)
        return Box.from_points(x_values, y_values)
    return None
