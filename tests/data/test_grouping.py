"""Images of one vehicle share a group, by identifier, file name or content."""

import numpy as np
import pandas as pd
import pytest
from PIL import ImageOps
from support.datasets import scan_path, write_file
from support.images import create_scene, write_image, write_images

from vmmr.core.config.params import SplitConfig
from vmmr.data.grouping import count_grouped_images
from vmmr.data.manifest import build_manifest
from vmmr.data.scan import filter_valid_rows
from vmmr.data.splits import find_leaked_rows
from vmmr.data.vehicle_ids import find_plate

SCENE_COUNT = 20
TRANSFORMS = {
    "mirrored": ImageOps.mirror,
    "shifted": lambda image: image.transform(image.size, 0, (1, 0, 14, 0, 1, -8)),
    "rotated": lambda image: image.rotate(8),
    "cropped": lambda image: image.crop((20, 10, 225, 165)),
}


def scan_identifiers(directory, heading, values):
    paths = [f"{index}.png" for index in range(len(values))]
    lines = [f"{path};Audi;{value}" for path, value in zip(paths, values, strict=True)]
    write_file(
        write_images(directory, *paths) / "labels.csv", "\n".join([f"path;make;{heading}", *lines])
    )
    return scan_path(directory)


@pytest.mark.parametrize(
    ("heading", "values", "group_count"),
    [
        ("group", ["AB12CDE", "ab12 cde", "AB12-CDE", "AB12CDF"], 2),
        ("Licence Plate", ["51A-123.45", "51a12345", "unknown", "unknown"], 3),
        ("track_id", ["7", "7.0", "007", "7,0", "-1", "-1"], 3),
        ("Vehicle ID", ["1_23", "12_3"], 2),
    ],
)
def test_spellings_of_identifier_are_one_group(tmp_path, heading, values, group_count):
    assert scan_identifiers(tmp_path, heading, values)["group"].nunique() == group_count


@pytest.mark.parametrize("identifier", ["7", "000123", "car001", "track 12", "t0012", "cam1_017"])
def test_track_number_is_not_a_plate(identifier):
    assert find_plate(identifier) == ""


def test_plate_links_datasets_but_track_number_does_not(tmp_path):
    source = scan_identifiers(tmp_path / "a", "group", ["AB01 CDE", "7"]).assign(split="train")
    external = scan_identifiers(tmp_path / "b", "group", ["ab01cde", "7"])
    images = pd.concat(
        [source, external.assign(source="camera", split="external")], ignore_index=True
    )
    assert find_leaked_rows(images.assign(picture=range(4))).tolist() == [False, False, True, False]


def test_roboflow_copies_are_grouped_by_name(tmp_path):
    for index, stem in enumerate(["1", "1", "2"]):
        write_image(tmp_path / f"Audi/{stem}_jpg.rf.{index:032x}.jpg")
    assert count_grouped_images(scan_path(tmp_path)) == {"file name": 2}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transformed_copies_are_grouped_by_content(tmp_path, transform):
    (tmp_path / "Audi").mkdir()
    for seed in range(SCENE_COUNT):
        create_scene(seed).save(tmp_path / f"Audi/a{seed}.jpg")
        TRANSFORMS[transform](create_scene(seed)).save(tmp_path / f"Audi/b{seed}.jpg")
    scan = scan_path(tmp_path)
    seeds = scan["path"].str.extract(r"(\d+)", expand=False)
    assert seeds.groupby(scan["group"]).nunique().max() == 1
    assert scan["group"].nunique() <= SCENE_COUNT + 1
    assert set(count_grouped_images(scan)) == {"similar content"}


def test_frames_stay_in_one_split_and_reach_test_split(tmp_path):
    (tmp_path / "Audi").mkdir()
    for seed, frame in np.ndindex(SCENE_COUNT, 6):
        image = create_scene(seed).crop((6 * frame, 0, 200 + 6 * frame, 180))
        image.save(tmp_path / f"Audi/{seed:02}-{frame}.jpg")
    manifest = build_manifest(
        filter_valid_rows(scan_path(tmp_path)), tmp_path, SplitConfig(test=0.4)
    )
    assert manifest.groupby(manifest["path"].str[:7])["split"].nunique().max() == 1
    assert "test" in set(manifest["split"])
