import pytest
from support.images import write_colour_dataset

TINY_NETWORK = {"backbone": "test_resnet", "pretrained": "false", "image_size": 32}


@pytest.fixture
def train_bundle(cli, tmp_path):
    """A function that trains a tiny network with the recipe `quick`, into the directory `name`.

    Each of `overrides` becomes a `-S` option. With `fails=True`, it returns the error message.
    """
    write_colour_dataset(tmp_path / "images")

    def run_training(name="model", *, dataset="images", options=(), fails=False, **overrides):
        arguments = ["train", "--recipe", "quick", "--data", dataset, "--out", name]
        for key, value in (TINY_NETWORK | overrides).items():
            arguments += ["-S", f"{key}={value}"]
        return cli(*arguments, *options, fails=fails)

    return run_training
