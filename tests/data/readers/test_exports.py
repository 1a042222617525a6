"""The exports of annotation tools, each describing the same two vehicles in one frame."""

import json
from datetime import datetime

import pytest
from openpyxl import Workbook
from support.datasets import read_annotations, scan_path, write_file
from support.images import write_image, write_images

from vmmr.core.errors import VmmrError
from vmmr.core.project import Project
from vmmr.data.box_table import read_box_table
from vmmr.data.boxes import Box
from vmmr.data.readers.factory import DatasetLocation
from vmmr.workflows.stages.scan import scan_project_dataset

SIZE = (200, 100)
VEHICLES = [("Audi", Box(20, 10, 80, 60)), ("Ford", Box(100, 40, 180, 90))]
YOLO_LABELS = "0 0.25 0.35 0.3 0.5\n1 0.5 0.4 0.9 0.4 0.9 0.9 0.5 0.9\n2 0.5 0.5 0.1 0.1\n"
COCO = {
    "images": [{"id": 5, "file_name": "a.jpg"}],
    "categories": [{"id": 1, "name": "Audi"}, {"id": 2, "name": "car"}],
    "annotations": [
        {"image_id": 5, "category_id": 1, "bbox": [20, 10, 60, 50]},
        {
            "image_id": 5,
            "category_id": 2,
            "bbox": [100, 40, 80, 50],
            "attributes": {"Make": "Ford"},
        },
        {"image_id": 5, "category_id": 2, "bbox": [0, 0, 200, 100], "iscrowd": 1},
    ],
}
VOC = """<annotation><filename>renamed.jpg</filename>
<object><name>Audi</name>
<bndbox><xmin>21</xmin><ymin>11</ymin><xmax>80</xmax><ymax>60</ymax></bndbox></object>
<object><name>Ford</name>
<bndbox><xmin>101</xmin><ymin>41</ymin><xmax>180.0</xmax><ymax>90</ymax></bndbox></object>
</annotation>"""
CVAT_IMAGES = """<annotations><image name="a.jpg">
<box label="car" xtl="20.2" ytl="10" xbr="80" ybr="60"><attribute name="make">Audi</attribute></box>
<polygon label="Ford" points="100,40;180,40;150,90"/></image></annotations>"""
CVAT_VIDEO = """<annotations>
<track id="0" label="Audi"><box frame="0" outside="0" xtl="20" ytl="10" xbr="80" ybr="60"/>
<box frame="1" outside="1" xtl="20" ytl="10" xbr="80" ybr="60"/></track>
<track id="1" label="Ford"><box frame="0" outside="0" xtl="100" ytl="40" xbr="180" ybr="90"/>
</track>
</annotations>"""
RECTANGLES = [
    {"x": 10, "y": 10, "width": 30, "height": 50, "rectanglelabels": ["Audi"]},
    {"x": 90, "y": 40, "width": 25, "height": 80, "rotation": 90, "rectanglelabels": ["Ford"]},
]
LABEL_STUDIO = {
    "data": {"image": "/data/upload/1/0a1b2c3d-a.jpg"},
    "annotations": [{"result": [{"from_name": "tag", "value": value} for value in RECTANGLES]}],
}
LABEL_STUDIO_MIN = {
    "image": "/data/local-files/?d=my%20cars/a.jpg",
    "annotation_id": 1,
    "label": RECTANGLES,
}
QUOTED_RECTANGLES = json.dumps(RECTANGLES).replace('"', '""')
# By name: the detected format, the frame's path, and the annotation files.
EXPORTS = {
    "ultralytics": (
        "yolo",
        "images/val/a.jpg",
        {"labels/val/a.txt": YOLO_LABELS, "data.yaml": "names: {0: Audi, 1: Ford, 2: person}"},
    ),
    "darknet": (
        "yolo",
        "obj_train_data/a.jpg",
        {"obj_train_data/a.txt": YOLO_LABELS, "obj.names": "Audi\nFord\nlicense plate\n"},
    ),
    "coco": ("coco", "train2017/a.jpg", {"annotations/instances_train2017.json": json.dumps(COCO)}),
    "roboflow-coco": ("coco", "valid/a.jpg", {"valid/_annotations.coco.json": json.dumps(COCO)}),
    "voc": ("voc", "JPEGImages/a.jpg", {"Annotations/a.xml": VOC, "ImageSets/Main/val.txt": "a"}),
    "cvat-images": ("cvat", "images/a.jpg", {"annotations.xml": CVAT_IMAGES}),
    "cvat-video": ("cvat", "images/frame_000000.PNG", {"annotations.xml": CVAT_VIDEO}),
    "mot": (
        "mot",
        "img1/000001.jpg",
        {
            "gt/gt.txt": "1,1,20,10,60,50,1,1,1\n1,2,100,40,80,50,1,2,1\n1,3,0,0,9,9,0,1,1\n",
            "gt/labels.txt": "Audi\nFord\n",
        },
    ),
    "label-studio": ("label-studio", "a.jpg", {"project.json": json.dumps([LABEL_STUDIO])}),
    "label-studio-min": (
        "label-studio",
        "my cars/a.jpg",
        {"project.json": json.dumps([LABEL_STUDIO_MIN])},
    ),
    "label-studio-csv": (
        "label-studio",
        "a.jpg",
        {
            "project.csv": f"annotation_id,annotator,image,label\n"
            f'1,1,/data/a.jpg,"{QUOTED_RECTANGLES}"\n'
        },
    ),
    "tensorflow": (
        "roboflow",
        "test/a.jpg",
        {
            "test/_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
            "a.jpg,200,100,Audi,20,10,80,60\na.jpg,200,100,Ford,100,40,180,90\n"
        },
    ),
    "retinanet": (
        "roboflow",
        "test/a.jpg",
        {"test/_annotations.csv": "a.jpg,20,10,80,60,Audi\na.jpg,100,40,180,90,Ford\n"},
    ),
    "other-table": (
        "table",
        "a.jpg",
        {
            "metadata.csv": "file_name,manufacturer,x,y,w,h\n"
            "a.jpg,Audi,50,35,60,50\na.jpg,Ford,140,65,80,50\n"
        },
    ),
}


def write_export(directory, name):
    _, frame_path, texts = EXPORTS[name]
    write_image(directory / frame_path, size=SIZE)
    for path, text in texts.items():
        write_file(directory / path, text)
    return directory


def list_vehicles(annotations):
    return [(annotation.vehicle.make, annotation.box) for annotation in annotations]


@pytest.mark.parametrize("name", EXPORTS)
def test_export_is_detected_and_read(tmp_path, name):
    format_name, frame_path, _ = EXPORTS[name]
    assert DatasetLocation.from_path(write_export(tmp_path, name)).format == format_name
    assert list_vehicles(read_annotations(tmp_path)) == VEHICLES
    crops, _ = read_box_table(tmp_path, [], None)
    assert [(crop.image, crop.box) for crop in crops] == [
        (tmp_path / frame_path, box) for _, box in VEHICLES
    ]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("ultralytics", "validation"),
        ("coco", "train"),
        ("voc", "validation"),
        ("tensorflow", "test"),
    ],
)
def test_export_keeps_its_split(tmp_path, name, split):
    assert {entry.split for entry in read_annotations(write_export(tmp_path, name))} == {split}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("mot", "gt/gt.txt"),
        ("coco", "annotations/instances_train2017.json"),
        ("ultralytics", "data.yaml"),
    ],
)
def test_annotation_file_can_name_the_dataset(tmp_path, name, path):
    assert list_vehicles(read_annotations(write_export(tmp_path, name) / path)) == VEHICLES


def test_tracks_are_groups(tmp_path):
    write_export(tmp_path, "mot")
    assert read_box_table(tmp_path / "gt/gt.txt", [], "track")[1] == ["1", "2"]
    assert scan_path(tmp_path)["group"].nunique() == 2


@pytest.mark.parametrize("name", ["mot", "other-table"])
@pytest.mark.parametrize("options", [(), ("--in-place",)])
def test_project_reads_same_boxes_as_data_add(cli, tmp_path, name, options):
    directory = write_export(tmp_path / "export", name)
    cli("init", ".")
    cli("data", "add", "street", directory, *options)
    scan = scan_project_dataset(Project(tmp_path), "street")
    columns = ["make", "box", "group"]
    assert scan[columns].equals(scan_path(directory)[columns])


@pytest.mark.parametrize(
    ("name", "path", "text", "message"),
    [
        ("ultralytics", "data.yaml", "nc: 3", "YOLO labels, but no class names"),
        ("ultralytics", "data.yaml", "names: [Audi]", r"a.txt, line 2 .*class index 1 has no name"),
        ("coco", "annotations/instances_train2017.json", '{"categories": [', "not valid COCO"),
        ("voc", "Annotations/a.xml", "<annotation><object>", "a.xml is not valid Pascal VOC"),
        ("mot", "gt/gt.txt", "1,1,20,10,60,50\n2,x", "gt.txt, line 2 is not valid MOT"),
        ("other-table", "metadata.csv", "photo,kind\na.jpg,Audi", r"columns \['photo', 'kind'\]"),
    ],
)
def test_faulty_export_is_refused_with_cause(tmp_path, name, path, text, message):
    write_file(write_export(tmp_path, name) / path, text)
    with pytest.raises(VmmrError, match=message):
        read_annotations(tmp_path)


def test_one_hot_table_gives_class_attribute_and_split(tmp_path):
    write_image(tmp_path / "valid/a.jpg")
    write_file(tmp_path / "valid/_classes.csv", "filename, Audi, Ford, red\na.jpg, 0, 1, 1\n")
    (annotation,) = read_annotations(tmp_path)
    assert (annotation.name, annotation.vehicle.colour, annotation.split) == (
        "Ford",
        "red",
        "validation",
    )


def test_workbook_is_read_like_csv(tmp_path):
    workbook = Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in (
        ["Fleet"],
        [],
        ["File", "Make", "Model"],
        ["a.jpg", "Peugeot", 208.0],
        ["b.jpg", "Saab", datetime(2020, 3, 9)],
    ):
        sheet.append(row)
    workbook.save(tmp_path / "fleet.xlsx")
    models = [
        entry.vehicle.model for entry in read_annotations(write_images(tmp_path, "a.jpg", "b.jpg"))
    ]
    assert models == ["Peugeot 208", "Saab 9-3"]
    (tmp_path / "fleet.xlsx").write_text("not a workbook")
    with pytest.raises(VmmrError, match="not a readable Excel workbook"):
        read_annotations(tmp_path / "fleet.xlsx")


def test_labels_in_file_names(tmp_path):
    names = {
        "Land Rover_Discovery_2019_30_17_FWD_aaA.jpg": "Land Rover Discovery 2019",
        "audi-a4-0017.jpg": "audi a4",
        "Ford_0042.jpg": "Ford",
        "bus (3).jpg": "bus",
    }
    annotations = read_annotations(write_images(tmp_path, *names))
    assert {entry.path: entry.name for entry in annotations} == names
