"""The pipeline on CompCars and an in-place dataset, with boxes, duplicates and corrections."""

import csv

import pandas as pd
import pytest
from support.commands import edit_params, run_command, run_repro, run_vmmr_json
from support.datasets import write_compcars, write_file
from support.images import write_scene

from vmmr.core.utils.files import read_json


@pytest.fixture(scope="module")
def project_root(tmp_path_factory, tiny_backbone):
    directory = tmp_path_factory.mktemp("published")
    class_names = ["Toyta", "BMW X1", "Kia"]
    for seed in range(60):
        write_scene(directory / f"web/{class_names[seed % 3]}/{seed}.png", seed)
    for seed in range(50, 70):  # seeds 50 to 59 are duplicates of images in `web`
        write_scene(directory / f"gate/BMW X1/{seed}.jpg", seed, (160, 120))
    run_command(directory, "vmmr", "init", "project")
    project_root = directory / "project"
    run_command(project_root, "vmmr", "data", "add", "web", "../web", "--in-place")
    run_command(project_root, "vmmr", "data", "add", "compcars", write_compcars(directory / "data"))
    run_command(project_root, "vmmr", "data", "add", "gate", "../gate", "--external")
    write_file(project_root / "taxonomy/corrections.csv", "source,name,class\nweb,Toyta,Toyota")
    with edit_params(project_root) as params:
        params["fusion"]["preset"] = "Fusion-Makers"
        params["experiments"] = {"fusion": {"backbone": tiny_backbone}}
    run_repro(project_root)
    return project_root


def read_dataset_summary(project_root, dataset):
    return read_json(project_root / "build/prepare/datasets.json")["datasets"][dataset]


def test_data_add_copies_only_the_subset_and_no_in_place_dataset(project_root):
    assert len(list(project_root.glob("data/raw/compcars/image/*/*/*/*"))) == 4
    assert [path.name for path in project_root.glob("data/raw/web/*")] == ["README.txt"]
    manifest = pd.read_parquet(project_root / "build/prepare/manifest.parquet")
    assert "4 2 60 40" in set(manifest["box"])


def test_name_mapping_lists_corrections_and_preset_classes(project_root):
    with (project_root / "build/fusion/names.csv").open(encoding="utf-8") as file:
        rows = {row["name_in_source"]: row for row in csv.DictReader(file)}
    assert rows["Toyta"]["class"] == "Toyota"
    assert rows["Toyta"]["matched"] == "correction"
    assert rows["Kia"]["in_fusion"] == "True"
    assert rows["Chery Tiggo 5"]["in_fusion"] == "False"
    composition = read_json(project_root / "build/fusion/tables.json")["fusions"]["In use, by make"]
    assert composition == {"classes": 3, "images": 63, "sources": {"web": 60, "compcars": 3}}


def test_leaked_external_images_are_excluded_and_reported(project_root):
    manifest = pd.read_parquet(project_root / "build/prepare/manifest.parquet")
    duplicated_rows = manifest[manifest["path"].str.contains(r"/5\d\.png")]
    leaked_count = int((duplicated_rows["split"] != "test").sum())
    assert leaked_count > 0
    assert read_dataset_summary(project_root, "gate")["leaked"] == leaked_count
    scores = read_json(project_root / "build/evaluation/fusion/scores.json")
    assert scores["tests"]["gate"]["n"] == 20 - leaked_count
    page = (project_root / "reports/report.html").read_text(encoding="utf-8")
    assert "10 images occur more than once" in page
    assert "gate, excluded" in page
    assert len(run_vmmr_json(project_root, "data", "audit")["duplicates"]) == 10


def test_scan_reruns_when_in_place_dataset_changes(project_root):
    assert run_repro(project_root) == set()
    write_scene(project_root.parent / "web/Kia/new.png", 99)
    stages = run_repro(project_root, "prepare")
    assert "scan@web" in stages
    assert "scan@gate" not in stages
    assert read_dataset_summary(project_root, "web")["images"] == 61


def test_scan_rejects_copy_of_different_subset(project_root):
    with edit_params(project_root) as params:
        params["datasets"]["compcars"]["subset"] = "all"
    error = run_command(project_root, "vmmr", "stage", "scan", "compcars", fails=True).stderr
    assert "contains only the subset 'paper'" in error
