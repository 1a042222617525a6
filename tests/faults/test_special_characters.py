"""Names of classes and files stay text in pages, CSV files and paths."""

import csv
import io

import pytest
from support.commands import edit_params, run_command, run_stages
from support.images import write_colour_dataset

CLASSES = {"Audi": "<script>", "BMW": "=1+1", "Ford": "../x", "Kia": "[a](b)|$c^$"}
FILE_NAMES = ["<script>.png", "=1+1.png", "..x.png"]


@pytest.fixture(scope="module")
def project_root(tmp_path_factory, tiny_backbone):
    directory = tmp_path_factory.mktemp("special")
    dataset = write_colour_dataset(directory / "photos", CLASSES, images_per_class=20)
    rows = [(file.relative_to(dataset), CLASSES[file.parent.name]) for file in dataset.glob("*/*")]
    # Mislabel three test images, so that their classes are also listed as weak and as confused.
    for name, (path, true_label), label in zip(
        FILE_NAMES, sorted(rows), [*CLASSES.values()][:0:-1], strict=False
    ):
        (dataset / path).rename(dataset / name)
        rows[rows.index((path, true_label))] = (name, label)
    (dataset / "=2+2.png").touch()
    with (dataset / "labels.csv").open("w", newline="") as stream:
        split_rows = [(*row, "test" if row[0] in FILE_NAMES else "") for row in rows]
        csv.writer(stream).writerows(
            [("path", "class", "split"), *split_rows, ("=2+2.png", "=1+1", "")]
        )
    run_command(directory, "vmmr", "init", "project")
    run_command(directory / "project", "vmmr", "data", "add", "web", dataset)
    with edit_params(directory / "project") as params:
        params["fusion"]["level"] = "class"
        params["experiments"] = {"web": {"backbone": tiny_backbone}}
    run_stages(directory / "project")
    return directory / "project"


def test_html_and_model_card_escape_class_names(project_root):
    pages = [
        project_root / "reports/report.html",
        *project_root.glob("mlruns/*/*/artifacts/gallery.html"),
    ]
    assert len(pages) == 2
    for text in (page.read_text(encoding="utf-8") for page in pages):
        assert "&lt;script&gt;" in text and "<script" not in text
    model_card = run_command(project_root, "vmmr", "card", "1").stdout
    assert r"\[a\](b)\|" in model_card and "<script" not in model_card


def test_csv_outputs_contain_no_formula(project_root):
    command = ("vmmr", "predict", "--model", "web", "--format", "csv", "--", *FILE_NAMES)
    texts = [run_command(project_root / "data/raw/web", *command).stdout]
    files = [*project_root.glob("build/**/*.csv"), *project_root.glob("mlruns/**/per_class/*.csv")]
    texts += [file.read_text(encoding="utf-8") for file in files]
    cells = {cell for text in texts for row in csv.reader(io.StringIO(text)) for cell in row}
    assert {"'=1+1", "'=1+1.png", "../x"} <= cells
    assert not [cell for cell in cells if cell.startswith("=")]


def test_class_names_never_become_paths(project_root):
    assert sorted(path.name for path in project_root.parent.iterdir()) == ["photos", "project"]
    assert not [path for path in project_root.rglob("*") if path.stem in ("x", "a")]


@pytest.mark.parametrize("name", CLASSES.values())
def test_data_add_rejects_special_characters_in_name(project_root, name):
    command = ("vmmr", "data", "add", name, project_root.parent / "photos")
    assert "is not a valid name" in run_command(project_root, *command, fails=True).stderr
