"""Tests on real datasets, which are skipped unless VMMR_TEST_DATA names their directory."""

import io
import json
import random
import shutil
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from support.commands import edit_params, run_command
from support.datasets import read_annotations, scan_path, write_file

from vmmr.core.config.params import FusionConfig, SplitConfig
from vmmr.core.errors import VmmrError
from vmmr.core.taxonomy.normalisation import normalise_name
from vmmr.core.taxonomy.parser import is_make, parse_name
from vmmr.core.taxonomy.presets import load_builtin_presets
from vmmr.data.duplicates import cluster_duplicates
from vmmr.data.fusion import select_shared_classes
from vmmr.data.readers.marker_files import read_matlab
from vmmr.data.scan import filter_valid_rows, prefix_paths
from vmmr.data.splits import assign_splits

SOURCES = ("stanford", "vmmrdb", "frontal")
EXTERNAL_DATASET = "commons"
RESAMPLING_FILTERS = (Image.Resampling.LANCZOS, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def annotations(real_photos):
    """One row per annotation of all four datasets. No image is decoded, so none is a duplicate."""
    table = pd.DataFrame(
        {"source": name, "class": annotation.name, **asdict(annotation), **vars(annotation.vehicle)}
        for name in (*SOURCES, EXTERNAL_DATASET)
        for annotation in read_annotations(real_photos / name)
    )
    table.loc[table["source"] == EXTERNAL_DATASET, "split"] = "external"
    return table.assign(picture=table.index)


def scan_valid_rows(directory, source):
    """Return the valid rows of the dataset in `directory`, with absolute paths."""
    return filter_valid_rows(prefix_paths(directory, scan_path(directory, source)))


def write_full_compcars(layout_directory, output_directory):
    """Recreate CompCars from its published annotations, with one placeholder for every image."""
    for name in ("misc", "train_test_split"):
        shutil.copytree(
            layout_directory / "data" / name, output_directory / name, copy_function=shutil.copyfile
        )
    placeholder = io.BytesIO()
    Image.new("1", (1130, 1010)).save(placeholder, "PNG")
    labels = pd.read_csv(layout_directory / "labels.csv.gz", dtype=str).fillna("unknown")
    for make, model, year, filename, view, *box in labels.itertuples(index=False):
        path = f"{make}/{model}/{year.removesuffix('.0')}/{filename}"
        label_file = (output_directory / "label" / path).with_suffix(".txt")
        write_file(label_file, f"{view}\n1\n{' '.join(box)}\n")
        image_file = output_directory / "image" / path
        image_file.parent.mkdir(parents=True, exist_ok=True)
        image_file.write_bytes(placeholder.getvalue())


def test_annotations_have_known_make_and_model(annotations):
    expected_counts = {"stanford": 4029, "vmmrdb": 1770, "frontal": 625, "commons": 462}
    assert annotations["source"].value_counts().to_dict() == expected_counts
    assert set(annotations["error_message"]) == {""}
    assert all(map(is_make, annotations["make"].unique()))
    assert "" not in set(annotations["model"])


def test_shared_makes_match_expected_list(annotations):
    _, classes = select_shared_classes(annotations, FusionConfig())
    assert classes == [
        "Audi",
        "BMW",
        "Chevrolet",
        "Dodge",
        "Ford",
        "GMC",
        "Honda",
        "Hyundai",
        "Land Rover",
        "Mercedes-Benz",
        "Nissan",
        "Toyota",
        "Volkswagen",
    ]


def test_shared_makes_of_all_sources_are_too_few(annotations):
    with pytest.raises(VmmrError, match=r"Only one class \(Ford\) is shared by 3"):
        select_shared_classes(annotations, FusionConfig(min_sources=3))


def test_shared_models_match_across_spellings(annotations):
    _, classes = select_shared_classes(annotations, FusionConfig(level="model"))
    assert set(classes) >= {
        "BMW 3 Series",
        "Chevrolet Silverado",
        "Dodge Ram",
        "Ford F-150",
        "Honda Accord",
        "Mercedes-Benz C-Class",
        "Volkswagen Golf",
    }


def test_vmmrdb_splits_keep_adverts_together(annotations):
    images = assign_splits(annotations[annotations["source"] == "vmmrdb"], SplitConfig())
    advert_titles = images["path"].str.extract(r"/(listing \d+)_", expand=False)
    assert images["group"].tolist() == advert_titles.tolist()
    assert advert_titles.nunique() < len(images) / 2
    assert set(images.groupby(advert_titles)["split"].nunique()) == {1}


def test_vmmrdb_class_names_parse_to_make_model_and_year(real_photos):
    names = json.loads((real_photos / "layouts/vmmrdb/classes.json").read_bytes())
    assert len(names) == 9169
    for name in names:
        make, *_, year = name.split("_")
        vehicle = parse_name(name)
        assert normalise_name(vehicle.make) == normalise_name(make), name
        assert (vehicle.year or "1900") == year, name  # VMMRdb writes 1900 for an unknown year
        assert vehicle.model, name
    models = {parse_name(name).model for name in names}
    assert models >= set(load_builtin_presets()["fusion-models"].classes)


def test_stanford_class_names_parse_to_known_make(real_photos):
    (names,) = read_matlab(real_photos / "layouts/stanford/devkit/cars_meta.mat", "class_names")
    make_by_name = {name: parse_name(name).make for name in names}
    assert len(make_by_name) == 196
    assert len(set(make_by_name.values())) == 49
    for name, make in make_by_name.items():
        assert name.lower().startswith(f"{make.lower()} ")
        assert is_make(make)


def test_compcars_counts_match_paper(real_photos, cli, tmp_path, monkeypatch):
    dataset_directory = tmp_path / "data"
    write_full_compcars(real_photos / "layouts/compcars", dataset_directory)

    description = json.loads(cli("data", "inspect", dataset_directory, "--json"))
    assert description["images"] == 52_083
    assert len(description["classes"]["class"]) == 431
    assert description["presets"] == {
        "fusion-makers": {"classes": 27, "images": 28_960},
        "fusion-models": {"classes": 75, "images": 13_211},
    }

    cli("init", "project")
    monkeypatch.chdir("project")
    cli("data", "add", "compcars", dataset_directory, "--in-place")
    cli("data", "import-fusion", *real_photos.glob("layouts/fusion/Fusion*.txt"))
    with edit_params(tmp_path / "project") as params:
        params["fusion"]["preset"] = "fusion-models"
    run_command(".", "dvc", "repro", "fusion")
    compositions = json.loads(Path("build/fusion/tables.json").read_bytes())["fusions"]
    assert compositions["In use, by model"]["images"] == 13_211


def test_cluster_duplicates_finds_copies_and_separates_same_pose(real_photos, tmp_path):
    images = pd.concat(
        [scan_valid_rows(real_photos / source, source) for source in SOURCES], ignore_index=True
    )
    rng = random.Random(1)
    (tmp_path / "copies").mkdir()
    for index, path in images["path"].sample(1000, random_state=1).items():
        image = Image.open(path).convert("RGB")
        scale = rng.uniform(0.3, 1.5)
        size = [round(side * scale) for side in image.size]
        copy_file = tmp_path / f"copies/{index}.{rng.choice(['jpg', 'jpg', 'webp'])}"
        resized_image = image.resize(size, rng.choice(RESAMPLING_FILTERS))
        resized_image.save(copy_file, quality=rng.randrange(30, 96))
    copies = scan_valid_rows(tmp_path, "copies")

    cluster_ids = cluster_duplicates(pd.concat([images, copies], ignore_index=True), tmp_path)
    original_indices = copies["path"].str.extract(r"(\d+)\.\w+$", expand=False).astype(int)
    recall = (cluster_ids[len(images) :] == cluster_ids[original_indices]).mean()
    print(f"Duplicate recall: {recall:.1%}")
    assert recall >= 0.95
    # The frontal images show different cars in the same pose.
    frontal_indices = images.index[images["source"] == "frontal"]
    assert len(set(cluster_ids[frontal_indices])) == 625
