"""Generate tiny datasets in the formats of the published ones."""

import json

import av
import numpy as np
from scipy.io import savemat

from support.images import COLOURS, write_image
from vmmr.core.taxonomy.parser import get_builtin_taxonomy
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.scan import scan_dataset

SIZE = (64, 48)
STANFORD_CLASSES = ["AM General Hummer SUV 2000", "Ram C-V Cargo Van Minivan 2012"]


def read_annotations(path, **options):
    location = DatasetLocation.from_path(path, **options)
    return location.read_annotations(get_builtin_taxonomy()).annotations


def scan_path(path, source="web", **options):
    location = DatasetLocation.from_path(path, **options)
    return scan_dataset(location, location.read_annotations(get_builtin_taxonomy()), source)


def write_file(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")


def write_matlab(file, **variables):
    file.parent.mkdir(parents=True, exist_ok=True)
    savemat(file, variables)


def to_matlab_cells(*values):
    array = np.empty((len(values), 1), object)
    for row, value in enumerate(values):
        array[row, 0] = np.empty((0, 0)) if value is None else value
    return array


def write_compcars(directory, size=SIZE):
    """Write CompCars web data. Models 1 and 3 are in the official lists, and model 4 is not."""
    write_matlab(
        directory / "misc/make_model_name.mat",
        make_names=to_matlab_cells("BWM", "Chrey "),
        model_names=to_matlab_cells("BWM 3 Series convertible", None, "Tiggo 5", "BWM X1"),
    )
    labels = {
        "1/1/2012/a": "1\n1\n5 3 60 40\n",
        "1/1/5008/b": "5\n1\n1 1 64 48\n",
        "1/1/unknown/c": "-1\n1\n9 30 9 30\n",
        "1/4/2014/d": "3\n1\n1 1 50 40\n",
        "2/3/2014/e": "2\n1\n1 1 50 40\n",
    }
    for stem, label in labels.items():
        write_image(directory / f"image/{stem}.jpg", size=size)
        write_file(directory / f"label/{stem}.txt", label)
    write_file(
        directory / "train_test_split/classification/train.txt", "1/1/2012/a.jpg\r\n2/3/2014/e.jpg"
    )
    write_file(directory / "train_test_split/classification/test.txt", "1/1/5008/b.jpg\n")
    return directory


def write_surveillance(directory):
    names = np.array([["Benz", "Benz C Class", 127], ["Buck", "Regal", 179]], object)
    write_matlab(directory / "sv_make_model_name.mat", sv_make_model_name=names)
    for split, path in {"train": "1/a.jpg", "test": "2/b.jpg"}.items():
        write_image(directory / "image" / path)
        write_file(directory / f"{split}_surveillance.txt", f"{path}\n")
    return directory


def build_matlab_annotations(*records):
    box = {"bbox_x1": 3, "bbox_y1": 5, "bbox_x2": 60, "bbox_y2": 40}
    rows = [box | record for record in records]
    return np.array([tuple(row.values()) for row in rows], [(key, object) for key in rows[0]])


def write_devkit(directory, test_classes=True):
    write_matlab(directory / "cars_meta.mat", class_names=to_matlab_cells(*STANFORD_CLASSES))
    unlabelled = [{"fname": f"0000{number}.jpg"} for number in (1, 2)]
    labelled = build_matlab_annotations(unlabelled[0] | {"class": 2}, unlabelled[1] | {"class": 1})
    write_matlab(directory / "cars_train_annos.mat", annotations=labelled)
    write_matlab(
        directory / "cars_test_annos.mat", annotations=build_matlab_annotations(*unlabelled)
    )
    if test_classes:
        write_matlab(directory / "cars_test_annos_withlabels.mat", annotations=labelled)


def write_joint_annotations(directory):
    records = (
        {"relative_im_path": f"car_ims/00000{number}.jpg", "class": number, "test": number - 1}
        for number in (1, 2)
    )
    names = to_matlab_cells(*STANFORD_CLASSES)
    write_matlab(
        directory / "cars_annos.mat",
        annotations=build_matlab_annotations(*records),
        class_names=names,
    )


def write_numbered(directory, digits=5, size=SIZE):
    for number in (1, 2):
        write_image(directory / f"{number:0{digits}}.jpg", size=size)


def write_boxcars(directory):
    samples = []
    for number, name in enumerate(["skoda octavia combi mk2", "land-rover discovery suv mk3"]):
        paths = [f"uvoz/0/00{number}_00{view}.png" for view in range(2)]
        for path in paths:
            write_image(directory / "images" / path)
            write_image(directory / "images" / path.replace(".png", "_mask.png"))
        instances = [{"path": path, "2DBB": [1, 1, 20, 20]} for path in paths]
        sample = {"id": 70 + number, "annotation": name, "to_camera": number == 0}
        samples.append(sample | {"instances": instances})
    write_file(
        directory / "json_data/dataset.json", json.dumps({"cameras": {}, "samples": samples})
    )
    splits = {"hard": {"train": [], "validation": [], "test": [[1, 0]], "types_mapping": {"a": 0}}}
    write_file(directory / "json_data/classification_splits.json", json.dumps(splits))
    return directory


def write_drive(directory, camera=1, frames=12):
    """Write a PREVENTION drive. Track 7 is a moving Audi, 8 a parked BMW, and 9 is too small."""
    directory.mkdir(parents=True, exist_ok=True)
    lines = []
    with av.open(str(directory / f"video_camera{camera}.mp4"), "w") as video:
        stream = video.add_stream("mpeg4", rate=10, width=320, height=96, bit_rate=4_000_000)
        for frame in range(frames):
            pixels = np.zeros((96, 320, 3), np.uint8)
            for track, make, left, side in [(7, "Audi", 8 + 8 * frame, 48), (8, "BMW", 240, 64)]:
                pixels[16 : 16 + side, left : left + side] = COLOURS[make]
                signed_id = track * (-1) ** frame
                lines.append(f"{frame} {signed_id} 3 {left} 16 {left + side} {16 + side} 0.9 1 5 5")
            lines += [f"{frame} 9 3 200 2 210 12 0.9 0"]
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        video.mux(stream.encode())
    detections = f"processed_data/detection_camera{camera}/detections_tracked.txt"
    write_file(directory / detections, "\n".join(lines))
    return directory
