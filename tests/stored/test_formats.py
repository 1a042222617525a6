"""Files that earlier releases wrote still load."""

import shutil
from pathlib import Path

import pytest
from support.images import write_colour_dataset

import vmmr
from vmmr.core import bundle
from vmmr.core.config import params
from vmmr.data import manifest
from vmmr.data.fusion import select_shared_classes

STORED = Path(__file__).parent
# By bundle: its labels, its confidences, and how far a CPU's precision may move those.
EXPECTED_PREDICTIONS = {
    "bundle-1": (["Audi", "BMW", "Ford"], [0.986, 0.978, 0.622], 0.03),
    "bundle-2": (["BMW", "Ford", "Audi"], [0.3485, 0.3339, 0.3400], 0.0003),
    "bundle-3": (["Audi", "BMW", "Ford"], [0.995, 0.989, 0.780], 0.03),
    "bundle-4": (["Audi", "BMW", "Ford"], [0.996, 0.982, 0.291], 0.03),
    "bundle-3-trees": (["BMW", "Audi", "BMW"], [0.3432, 0.4227, 0.3404], 0.0003),
    "bundle-3-kernel": (["Audi", "Audi", "Audi"], [0.3370, 0.3350, 0.3374], 0.0003),
}


def test_every_bundle_format_has_a_fixture():
    versions = {bundle.read_metadata(STORED / name).format_version for name in EXPECTED_PREDICTIONS}
    assert versions == {*range(1, bundle.FORMAT_VERSION + 1)}


@pytest.mark.parametrize("name", EXPECTED_PREDICTIONS)
def test_stored_bundle_predictions_are_unchanged(tmp_path, name):
    labels, confidences, tolerance = EXPECTED_PREDICTIONS[name]
    image_files = sorted(write_colour_dataset(tmp_path, images_per_class=1, seed=1).glob("*/*"))
    rows = vmmr.load(STORED / name).predict(image_files)
    assert [row["label"] for row in rows] == labels
    assert [row["confidence"] for row in rows] == pytest.approx(confidences, abs=tolerance)
    assert len(bundle.read_held_out(STORED / name)) == {"bundle-3": 6, "bundle-4": 4}.get(name, 0)


def test_feature_cache_key_is_unchanged(tmp_path, monkeypatch):
    """Another key would recompute every user's cached features."""
    monkeypatch.setenv("VMMR_PRECISION", "float32")
    monkeypatch.setenv("VMMR_CACHE", str(tmp_path))
    vmmr.load(STORED / "bundle-3").classifier.backbone.has_cached_features([])
    assert [file.stem for file in tmp_path.glob("features/*")] == [
        "98a03494df1226c8d1b768b21fcd87b4"
    ]


@pytest.mark.parametrize("version", range(1, manifest.FORMAT_VERSION + 1))
def test_stored_manifest_loads_and_round_trips(tmp_path, version):
    images = manifest.read_manifest(STORED / f"manifest-{version}.parquet")
    assert images["split"].value_counts().to_dict() == {"train": 12, "test": 5, "validation": 1}
    assert select_shared_classes(images, params.FusionConfig())[1] == ["Audi", "BMW", "Ford"]
    manifest.write_manifest(tmp_path / "again", images)
    assert manifest.read_manifest(tmp_path / "again").equals(images)


@pytest.mark.parametrize("version", range(1, params.FORMAT_VERSION + 1))
def test_stored_params_load(version):
    loaded = params.load_params(STORED / f"params-{version}.yaml")
    assert (loaded.sources, [*loaded.experiments]) == (["web"], ["zero-shot", "web"])
    assert not loaded.tracking.remote_galleries


def test_newer_format_is_rejected_before_its_keys_are_validated(tmp_path, monkeypatch):
    bundle_directory = shutil.copytree(STORED / "bundle-1", tmp_path / "bundle")
    (bundle_directory / "bundle.json").write_text('{"format_version": 99, "novelty": 1}')
    (tmp_path / "params.yaml").write_text("novelty: 1\nformat_version: 99\n")
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "FORMAT_VERSION", 99)
        images = manifest.read_manifest(STORED / "manifest-1.parquet")
        manifest.write_manifest(tmp_path / "manifest", images)
    readers = {"bundle": vmmr.load, "params.yaml": params.load_params}
    for name, read in (readers | {"manifest": manifest.read_manifest}).items():
        with pytest.raises(vmmr.VmmrError, match=f"{name}.* has format 99, .* Upgrade vmmr"):
            read(tmp_path / name)
