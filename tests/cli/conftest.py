"""Fixtures that the CLI tests share."""

import pytest
from support.images import write_colour_dataset


@pytest.fixture
def trained_bundle(cli, tmp_path, tiny_backbone):
    """The closed-set bundle `model`, and its training set `photos`, in the working directory."""
    write_colour_dataset(tmp_path / "photos")
    options = ["-S", f"backbone={tiny_backbone}", "-S", "open_set=false"]
    cli("train", "--data", "photos", "--out", "model", *options)
    return tmp_path / "model"
