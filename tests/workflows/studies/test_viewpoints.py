"""The recipe `boosting` in the pipeline, and the study `views`."""

import pandas as pd
import pytest
from support.commands import edit_params, run_command, run_predict, run_repro
from support.images import write_images

from vmmr.core.config.params import validate_dataset_name
from vmmr.core.utils.files import read_json
from vmmr.training.boosting.samme_r import SammeRClassifier
from vmmr.workflows.studies.viewpoints.experiments import (
    DATASET_SIZES,
    DatasetSize,
    ViewpointRunner,
)

TINY_SIZE = DatasetSize(
    training_vehicles=1,
    validation_vehicles=1,
    test_vehicles=1,
    boosting_samples=200,
    backbone_training_vehicles=1,
)


def test_boosting_experiment_is_reported_promoted_and_used(sample_copy):
    with edit_params(sample_copy) as params:
        params["experiments"]["hog"] = {"recipe": "boosting", "level": "view", "copies": 3}
    assert "train@hog" in run_repro(sample_copy)
    assert "hog" in (sample_copy / "reports/report.html").read_text(encoding="utf-8")
    run_command(sample_copy, "vmmr", "promote", "hog")
    dataset_directory = sample_copy / "data/sample/studio"
    predictions = run_predict(sample_copy, dataset_directory, "--level", "view")
    expected_views = pd.read_csv(dataset_directory / "labels.csv")["view"]
    assert (expected_views == [prediction["label"] for prediction in predictions]).mean() > 0.8


def test_views_study_writes_every_table_and_figure(cli, sample_copy, tiny_backbone, monkeypatch):
    monkeypatch.chdir(sample_copy)
    monkeypatch.setitem(DATASET_SIZES, "quick", TINY_SIZE)
    monkeypatch.setattr(SammeRClassifier.__init__, "__defaults__", (3,))  # boosting rounds
    cli("study", "use", "views")
    with edit_params(sample_copy) as params:
        params["experiments"]["frozen"] = {"backbone": tiny_backbone}
    cli("stage", "study", "views")

    study_directory = sample_copy / "reports/studies/views"
    *paper_tables, families_table = read_json(study_directory / "tables.json")["tables"]
    numbers = [table["title"].split()[1].rstrip(":") for table in paper_tables]
    assert numbers == ["IV", "V", "VI", "VIII", "IX", "XI", "XII", "XIII", "XIV", "XV"]
    for table in paper_tables:
        for _, *values, published_result in table["rows"]:
            assert len(values) == len(published_result.split(" / "))
    assert {"GentleBoost.C", "robust"} < {row[0] for row in families_table["rows"]}
    assert len(list(study_directory.glob("*.png"))) == 6
    assert "simulated" in (study_directory / "study.html").read_text(encoding="utf-8")
    assert len(read_json(study_directory / "model/bundle.json")["classes"]) == 30


def test_rendered_images_cannot_share_source_name_with_dataset(tmp_path):
    write_images(tmp_path / "vehicles", "car/1.jpg")  # stands for the cached renders
    runner = ViewpointRunner(tmp_path, "quick", seed=0, backbone=None)
    with pytest.raises(ValueError, match="not a valid name"):  # predictions are cached by source
        validate_dataset_name(runner.render_dataset("vehicles", [])["source"][0])
