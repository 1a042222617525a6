import shutil
from pathlib import Path

import pytest
from support.datasets import (
    read_annotations,
    scan_path,
    write_boxcars,
    write_compcars,
    write_devkit,
    write_file,
    write_joint_annotations,
    write_matlab,
    write_numbered,
    write_surveillance,
)
from support.images import create_empty_files, write_image

from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.parser import VehicleLabel
from vmmr.data.boxes import Box
from vmmr.data.readers.factory import DatasetLocation
from vmmr.data.scan import filter_skipped_rows, filter_valid_rows


@pytest.mark.parametrize("subdirectory", ["", "data", "CompCars/data"])
def test_compcars_is_detected_and_read(tmp_path, subdirectory):
    write_compcars(tmp_path / subdirectory)
    assert DatasetLocation.from_path(tmp_path).format == "compcars"
    complete, invalid_year, empty_box, misspelt_make = read_annotations(tmp_path)
    assert (tmp_path / complete.path).is_file()
    assert (complete.name, complete.box) == ("BMW 3 Series convertible", Box(4, 2, 60, 40))
    assert complete.vehicle == VehicleLabel("BMW", "BMW 3 Series", "2012", "convertible", "front")
    assert (invalid_year.vehicle.year, invalid_year.vehicle.view) == ("", "rear-side")
    assert (empty_box.vehicle.view, empty_box.box, empty_box.error_message) == ("", None, "")
    assert misspelt_make.vehicle.make == "Chery"


@pytest.mark.parametrize(
    ("subset", "expected_splits"),
    [
        (None, dict.fromkeys("abce", "")),
        ("official", {"a": "train", "b": "test", "e": "train"}),
        ("all", dict.fromkeys("abcde", "")),
    ],
)
def test_compcars_subset_selects_images_and_splits(tmp_path, subset, expected_splits):
    annotations = read_annotations(write_compcars(tmp_path), subset=subset)
    assert {
        Path(annotation.path).stem: annotation.split for annotation in annotations
    } == expected_splits


@pytest.mark.parametrize(
    ("removed_directory", "message"),
    [
        ("misc", "make_model_name.mat is missing, so the numbered directories of CompCars"),
        (
            "train_test_split",
            "train.txt, which lists .* is missing. Extract it, or use --subset all",
        ),
        ("image", "image is missing. Extract every part"),
    ],
)
def test_compcars_error_names_missing_part(tmp_path, removed_directory, message):
    shutil.rmtree(write_compcars(tmp_path) / removed_directory)
    with pytest.raises(VmmrError, match=message):
        read_annotations(tmp_path)


@pytest.mark.parametrize("file", ["misc/make_model_name.mat", "label/1/1/2012/a.txt"])
def test_compcars_error_names_corrupt_file(tmp_path, file):
    write_file(write_compcars(tmp_path) / file, "<html>Quota exceeded</html>")
    with pytest.raises(VmmrError, match=f"{file} is corrupt or has been modified"):
        read_annotations(tmp_path)


def test_compcars_reports_missing_listed_image(tmp_path):
    (write_compcars(tmp_path) / "image/2/3/2014/e.jpg").unlink()
    (row,) = filter_skipped_rows(scan_path(tmp_path)).itertuples()
    assert row.path == "image/2/3/2014/e.jpg"
    assert "no such image" in row.problem


def test_compcars_drops_boxes_of_resized_images(tmp_path, capsys):
    images = filter_valid_rows(scan_path(write_compcars(tmp_path, size=(32, 24))))
    assert images["box"].tolist() == [""] * 4
    assert "is 32 × 24, and its box is 4 2 60 40. The images must have" in capsys.readouterr().err


def test_compcars_surveillance_has_front_views_and_published_splits(tmp_path):
    annotations = read_annotations(write_surveillance(tmp_path / "sv_data").parent)
    assert [
        (annotation.vehicle.model, annotation.vehicle.view, annotation.split)
        for annotation in annotations
    ] == [
        ("Mercedes-Benz C-Class", "front", "train"),
        ("Buick Regal", "front", "test"),
    ]


def test_compcars_web_takes_precedence_over_surveillance(tmp_path, capsys):
    write_compcars(tmp_path / "data")
    write_surveillance(tmp_path / "sv_data")
    assert len(read_annotations(tmp_path)) == 4
    assert "--format compcars-surveillance" in capsys.readouterr().err
    assert len(read_annotations(tmp_path, format="compcars-surveillance")) == 2


def test_format_detection_rejects_image_directory_of_published_dataset(tmp_path):
    with pytest.raises(VmmrError, match="images without its labels"):
        read_annotations(write_compcars(tmp_path) / "image")


@pytest.mark.parametrize("directory_template", ["{}", "{0}/{0}"])
def test_stanford_reads_devkit_release(tmp_path, directory_template):
    write_devkit(tmp_path / "car_devkit/devkit")
    for directory_name in ("cars_train", "cars_test"):
        write_numbered(tmp_path / directory_template.format(directory_name))
    annotations = read_annotations(tmp_path)
    assert [(annotation.vehicle.make, annotation.split) for annotation in annotations] == [
        ("Ram", "train"),
        ("AM General", "train"),
        ("Ram", "test"),
        ("AM General", "test"),
    ]
    assert {annotation.box for annotation in annotations} == {Box(2, 4, 60, 40)}
    assert {annotation.box for annotation in read_annotations(tmp_path, boxes=False)} == {None}


def test_stanford_car_ims_release_ignores_devkit(tmp_path):
    write_joint_annotations(tmp_path)
    write_devkit(tmp_path / "devkit")
    write_numbered(tmp_path / "car_ims", digits=6)
    annotations = read_annotations(tmp_path)
    assert [(annotation.vehicle.make, annotation.split) for annotation in annotations] == [
        ("AM General", "train"),
        ("Ram", "test"),
    ]


@pytest.mark.parametrize("parent", ["car_data/car_data/train", "cars_train"])
def test_stanford_reads_class_directories(tmp_path, parent):
    create_empty_files(tmp_path, f"{parent}/Audi TTS Coupe 2012/00001.jpg")
    write_joint_annotations(tmp_path / "annotations")
    (annotation,) = read_annotations(tmp_path)
    assert DatasetLocation.from_path(tmp_path).format == "stanford"
    assert annotation.vehicle.model == "Audi TTS"


def test_stanford_skips_and_reports_unlabelled_test_images(tmp_path, capsys):
    write_devkit(tmp_path / "devkit", test_classes=False)
    write_numbered(tmp_path / "cars_train")
    write_numbered(tmp_path / "cars_test")
    assert set(filter_valid_rows(scan_path(tmp_path))["split"]) == {"train"}
    assert "has no classes: put cars_test_annos_withlabels.mat" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("write_annotations", "image_directory", "options"),
    [
        (write_joint_annotations, "cars_train", {}),
        (write_joint_annotations, "car_ims", {"digits": 5}),
        (write_devkit, "car_ims", {"digits": 6}),
        (write_devkit, "cars_train", {"digits": 6}),
        (write_devkit, "cars_train", {"size": (30, 20)}),
    ],
)
def test_stanford_rejects_annotations_of_another_release(
    tmp_path, write_annotations, image_directory, options
):
    write_annotations(tmp_path)
    write_numbered(tmp_path / image_directory, **options)
    with pytest.raises(VmmrError, match="numbered for another release"):
        scan_path(tmp_path)


def test_stanford_rejects_annotations_without_records(tmp_path):
    write_matlab(tmp_path / "cars_annos.mat", annotations=[], class_names=["Audi TT 2012"])
    write_numbered(tmp_path / "car_ims", digits=6)
    with pytest.raises(VmmrError, match=r"cars_annos\.mat .*no records"):
        read_annotations(tmp_path)


def test_stanford_rejects_annotations_without_images(tmp_path):
    write_devkit(tmp_path / "devkit")
    with pytest.raises(VmmrError, match="no Stanford Cars image directory"):
        read_annotations(tmp_path)


def test_boxcars_groups_by_vehicle_and_ignores_masks(tmp_path):
    annotations = read_annotations(write_boxcars(tmp_path))
    assert [annotation.group for annotation in annotations] == ["vehicle 70"] * 2 + [
        "vehicle 71"
    ] * 2
    assert annotations[0].vehicle == VehicleLabel("Skoda", "Skoda Octavia", "Mk2", "wagon", "front")
    assert annotations[2].vehicle == VehicleLabel(
        "Land Rover", "Land Rover Discovery", "Mk3", "suv", "rear"
    )
    hard_subset = read_annotations(tmp_path, subset="hard")
    groups_and_splits = [(annotation.group, annotation.split) for annotation in hard_subset]
    assert groups_and_splits == [("vehicle 71", "test")] * 2


def test_boxcars_never_loads_pickle_files(tmp_path):
    with pytest.raises(VmmrError, match=r"dataset.json is missing.*never loads a pickle"):
        read_annotations(create_empty_files(tmp_path, "dataset.pkl", "images/a.png"))


def test_vmmrdb_paper_subset_keeps_classes_with_over_20_images(tmp_path):
    for class_name, image_count in {"bmw_325i_2004": 21, "mercedes benz_c230_2002": 20}.items():
        filenames = [f"{index}.jpg" for index in range(image_count)]
        create_empty_files(tmp_path / "VMMRdb" / class_name, *filenames)
    assert DatasetLocation.from_path(tmp_path).format == "vmmrdb"
    assert len(read_annotations(tmp_path)) == 41
    paper_subset = read_annotations(tmp_path, subset="paper")
    assert {annotation.vehicle.model for annotation in paper_subset} == {"BMW 3 Series"}


def test_frontal_103_labels_images_as_front_views(tmp_path):
    (annotation,) = read_annotations(
        create_empty_files(tmp_path / "Frontal-103", "别克/君威/2014/1.jpg")
    )
    assert annotation.vehicle == VehicleLabel("Buick", "Buick Regal", "2014", view="front")


def test_dataset_location_rejects_unknown_subset(tmp_path):
    with pytest.raises(VmmrError, match="class folders, which has no subset 'paper'"):
        read_annotations(create_empty_files(tmp_path, "Audi/1.jpg"), subset="paper")


def test_dataset_location_accepts_label_table_path(tmp_path):
    write_image(tmp_path / "1.jpg")
    write_file(tmp_path / "cars.csv", "path,make\n1.jpg,Audi")
    assert [annotation.name for annotation in read_annotations(tmp_path / "cars.csv")] == ["Audi"]


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("labels.xlsx", "not a readable Excel workbook"),
        ("labels.xls", "Save it as .xlsx"),
        ("export/labels.csv", "has a label table in a subdirectory"),
        ("RECORD1/DRIVE1/video_camera1.mp4", "vmmr data prevention"),
    ],
)
def test_format_detection_rejects_directory_that_resembles_class_folders(tmp_path, file, message):
    with pytest.raises(VmmrError, match=message):
        read_annotations(create_empty_files(tmp_path, file, "export/1.jpg"))
