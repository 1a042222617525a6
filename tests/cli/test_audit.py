"""`vmmr data audit` outside a project."""

import json
import shutil

from support.datasets import write_file
from support.images import write_colour_dataset, write_scene


def test_audit_classifies_and_reports_duplicates(cli, tmp_path):
    seeds_by_path = {"Audi/1.png": 1, "Audi/2.png": 2, "Audi/3.png": 3, "BMW/<script>.png": 3}
    for path, seed in seeds_by_path.items():
        write_scene(tmp_path / "web" / path, seed)
    write_scene(tmp_path / "road/a.jpg", 1, (120, 90))
    write_file(tmp_path / "road/labels.csv", "path,make,model,year,view\na.jpg,Audi,A4,2012,rear")
    command = ["data", "audit", "web", "road", "--no-check-labels"]
    findings = json.loads(cli(*command, "--json", "--out", "audit.html"))

    exact_cluster, near_cluster = findings["duplicates"]
    flags = ["conflicting", "exact", "across_sources"]
    assert [exact_cluster[flag] for flag in flags] == [True, True, False]
    assert [near_cluster[flag] for flag in flags] == [False, False, True]
    assert {image["path"] for image in near_cluster["images"]} == {"web/Audi/1.png", "road/a.jpg"}

    assert findings["datasets"]["web"]["imbalance"] == 3
    assert findings["datasets"]["road"]["years"] == {"2012": 1}
    assert findings["datasets"]["road"]["views"] == {"rear": 1}
    small_classes = {(entry["source"], entry["class"]) for entry in findings["too_small"]}
    assert {("web", "BMW"), ("road", "Audi")} <= small_classes

    page = (tmp_path / "audit.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") == 4
    assert "<script" not in page
    assert "2 clusters (1 exact, 1 near), 1 across sources" in cli(*command)


def test_audit_detects_label_error(cli, tmp_path, monkeypatch, tiny_backbone):
    monkeypatch.setattr("vmmr.workflows.audit.DEFAULT_BACKBONE", tiny_backbone)
    write_colour_dataset(tmp_path / "web", images_per_class=40)
    shutil.move("web/Ford/0.png", "web/Audi/mislabelled.png")
    findings = json.loads(cli("data", "audit", "web", "--json"))
    assert findings["labels_checked"] == 120
    label_errors = [(error["path"], error["guess"]) for error in findings["wrong_labels"]]
    assert label_errors == [("web/Audi/mislabelled.png", "Ford")]
