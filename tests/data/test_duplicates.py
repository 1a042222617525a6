"""Near-duplicate detection, and the cache of image signatures."""

import random

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from support.datasets import scan_path, write_file
from support.images import create_scene, write_scene

from vmmr.data import duplicates, image_signature
from vmmr.data.duplicates import (
    LSH_NEIGHBOUR_COUNT,
    LSH_TABLE_COUNT,
    cluster_duplicates,
    find_connected_components,
    find_similar_pairs,
)
from vmmr.data.image_signature import SIGNATURE_DTYPE
from vmmr.data.scan import filter_valid_rows


def compute_cluster_ids(directory):
    """Scan the dataset in `directory`, and return its duplicate cluster ids indexed by path."""
    images = filter_valid_rows(scan_path(directory))
    return pd.Series(cluster_duplicates(images, directory), images["path"])


@pytest.fixture
def decoded_paths(monkeypatch):
    """The path of each image whose signature was computed instead of read from the cache."""
    paths = []
    compute_signature = image_signature._compute_signature

    def record_call(record):
        paths.append(record.path)
        return compute_signature(record)

    monkeypatch.setattr(image_signature, "_compute_signature", record_call)
    return paths


def test_cluster_duplicates_matches_only_resized_and_reencoded_copies(tmp_path):
    rng = random.Random(0)
    for seed in range(60):
        write_scene(tmp_path / f"Audi/{seed}.png", seed)
        size = rng.choice([(80, 60), (120, 90), (224, 224), (480, 360)])
        copy_file = tmp_path / f"BMW/{seed}.{rng.choice(['jpg', 'webp'])}"
        write_scene(copy_file, seed, size, quality=rng.randrange(50, 95))

    cluster_ids = compute_cluster_ids(tmp_path)
    seeds = cluster_ids.index.str.extract(r"(\d+)", expand=False)
    assert cluster_ids.nunique() == 60
    assert set(cluster_ids.groupby(seeds).nunique()) == {1}


def test_cluster_duplicates_separates_cars_with_same_pose_and_background(tmp_path):
    (tmp_path / "Audi").mkdir()
    for index, colour in enumerate(["red", "green", "white", "black", "gray"]):
        image = create_scene(0)
        ImageDraw.Draw(image).rounded_rectangle((70, 70, 170, 130), 12, colour)
        image.save(tmp_path / f"Audi/{index}.jpg")
    assert compute_cluster_ids(tmp_path).is_unique


def test_cluster_duplicates_matches_flat_images_only_if_identical(tmp_path):
    (tmp_path / "Audi").mkdir()
    for index, grey_level in enumerate([100, 100, 101]):
        Image.new("L", (40, 40), grey_level).save(tmp_path / f"Audi/{index}.png")
    original_id, identical_id, brighter_id = compute_cluster_ids(tmp_path)
    assert original_id == identical_id != brighter_id


def test_cluster_duplicates_matches_dominant_box_to_whole_image_and_crop(tmp_path):
    write_scene(tmp_path / "boxed.png", 1)
    write_scene(tmp_path / "whole.jpg", 1, (120, 90))
    create_scene(1).crop((20, 20, 200, 160)).save(tmp_path / "crop.jpg")
    rows = "boxed.png,Audi,20 20 200 160\nwhole.jpg,Audi,\ncrop.jpg,Audi,"
    write_file(tmp_path / "labels.csv", f"path,make,box\n{rows}")
    assert compute_cluster_ids(tmp_path).nunique() == 1


def test_cluster_duplicates_separates_boxes_in_one_frame(tmp_path):
    write_scene(tmp_path / "frame.png", 1)
    rows = "frame.png,Audi,0 0 120 180\nframe.png,BMW,120 0 240 180"
    write_file(tmp_path / "labels.csv", f"path,make,box\n{rows}")
    assert compute_cluster_ids(tmp_path).is_unique


def test_find_similar_pairs_stays_linear_when_all_images_match(monkeypatch):
    image_count = 3000
    rng = np.random.default_rng(0)
    thumbnail = rng.integers(200, size=(16, 16))
    signatures = np.zeros(image_count, SIGNATURE_DTYPE)
    signatures["grey"] = thumbnail + rng.integers(3, size=(image_count, 16, 16))
    pair_counts = []
    verify_pairs = duplicates._verify_pairs

    def record_call(signatures, pair_ids):
        pair_counts.append(len(pair_ids))
        return verify_pairs(signatures, pair_ids)

    monkeypatch.setattr(duplicates, "_verify_pairs", record_call)
    assert set(find_connected_components(image_count, *find_similar_pairs(signatures))) == {0}
    assert sum(pair_counts) <= image_count * LSH_TABLE_COUNT * LSH_NEIGHBOUR_COUNT


def test_signature_cache_decodes_only_new_and_changed_images(tmp_path, decoded_paths):
    for seed in range(1000, 1005):
        write_scene(tmp_path / f"Audi/{seed}.jpg", seed)
    compute_cluster_ids(tmp_path)
    decoded_paths.clear()

    write_scene(tmp_path / "Audi/new.jpg", 1006)
    write_scene(tmp_path / "Audi/1000.jpg", 1007)
    (tmp_path / "Audi/1001.jpg").rename(tmp_path / "Audi/renamed.jpg")
    compute_cluster_ids(tmp_path)
    assert sorted(decoded_paths) == ["Audi/1000.jpg", "Audi/new.jpg"]
